"""Testing whether scores have moved, and whether new class frequencies explain it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import fdtrc
from scipy.stats import rankdata
from sklearn.utils import check_random_state

from .._utils.mixture import mixture_weights
from .._utils.numerics import round_off_noise
from .._utils.probabilities import check_probabilities
from .._utils.validation import (
    check_labels,
    check_same_length,
    describe_classes,
    label_codes,
)
from .._utils.warnings import warn
from ..metrics._inputs import column_classes

_N_PERMUTATIONS = 1999
# The rows that favour one class are binned by confidence. A bin should hold about so
# many rows of the smaller sample.
_ROWS_PER_BIN = 15
_MOST_BINS = 5
_MOST_CLASSES = 2000
_N_EM_STEPS = 50


class ShiftTest(NamedTuple):
    """The outcome of :func:`shift_test`."""

    pvalue: float
    """Small if the scores have moved."""
    pvalue_beyond_prior: float
    """Small if new class frequencies alone do not explain that."""
    prior: NDArray
    """The class frequencies that explain the new scores best."""


def shift_test(
    y_reference: ArrayLike,
    proba_reference: ArrayLike,
    proba_new: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    random_state: Any = None,
) -> ShiftTest:
    """Test whether new rows score differently, and whether adjusting would be right.

    The new rows need no labels, and the probabilities need not be calibrated.

    Parameters
    ----------
    y_reference : array-like of shape (n_reference,)
        The labels of rows from before, which the model was not trained on.
    proba_reference : array-like of shape (n_reference, n_classes) or (n_reference,)
        Their probabilities; one column is the second of two classes.
    proba_new : array-like of shape (n_new, n_classes) or (n_new,)
        The same model's probabilities for the new rows.
    labels : array-like of shape (n_classes,), default=None
        The class of each column, in the order given. By default, the sorted labels of
        `y_reference`, which must then hold every class.
    random_state : int, RandomState instance or None, default=None
        The seed of the permutations.

    Returns
    -------
    ShiftTest
        The named tuple ``(pvalue, pvalue_beyond_prior, prior)``. A small `pvalue` says
        that the scores have moved. If `pvalue_beyond_prior` is small too, new class
        frequencies alone do not explain that, so do not adjust to them. Otherwise
        `prior` estimates them, in the order of the columns.

    Notes
    -----
    Rows are binned by the class that they favour and by their confidence in it.
    `pvalue` is that of a permutation test on these bins, which is exact for independent
    rows, and at least 0.0005. `pvalue_beyond_prior` is that of an approximate
    chi-squared test of whether the new counts are a mixture of the reference classes'.

    Only the scores are seen. A change in the labels alone goes unnoticed, and so does
    one in features that the model ignores. A drift that makes one class score like
    another passes for a new prior.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.special import expit
    >>> from skcredal.shift import shift_test
    >>> rng = np.random.default_rng(0)
    >>> y, y_new = rng.random(2000) < 0.5, rng.random(2000) < 0.8
    >>> proba, proba_new = (expit(rng.normal(4 * rows - 2, 2)) for rows in (y, y_new))
    >>> result = shift_test(y, proba, proba_new, random_state=0)
    >>> result.pvalue < 0.05 < result.pvalue_beyond_prior, result.prior.round(1)
    (True, array([0.2, 0.8]))
    """
    old = check_probabilities(proba_reference, "proba_reference")
    new = check_probabilities(proba_new, "proba_new")
    n_classes = old.shape[1]
    if new.shape[1] != n_classes:
        raise ValueError(
            f"proba_reference is for {n_classes} classes, but proba_new for "
            f"{new.shape[1]}. Score both with the same model."
        )
    if n_classes > _MOST_CLASSES:
        raise ValueError(
            f"shift_test takes at most {_MOST_CLASSES} classes, got {n_classes}. Merge "
            "related classes by adding their probabilities."
        )
    truth = check_labels(y_reference, "y_reference", warn_on_column=False)
    check_same_length(len(old), truth, "y_reference", of="proba_reference")
    classes = column_classes(truth, n_classes, labels)
    y = label_codes(truth, classes, "y_reference")
    is_known = np.bincount(y, minlength=n_classes) > 0
    if not is_known.all():
        warn(
            "y_reference lacks the classes "
            f"{describe_classes(classes[~is_known])}, so their prior is 0, "
            "and new rows of theirs count as a shift beyond the prior. Add rows."
        )

    pooled = np.vstack([old, new])
    bins, confidence = _bin_rows(pooled, min(len(old), len(new)))
    new_counts = np.bincount(bins[len(old) :], minlength=len(confidence))
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    members = sparse.csr_array((np.ones(len(bins)), (bins, np.arange(len(bins)))))
    mass = members @ pooled
    pvalue = _permutation_pvalue(np.bincount(bins), mass, confidence, new_counts, rng)

    table = np.zeros((n_classes, len(confidence)))
    np.add.at(table, (y, bins[: len(old)]), 1)
    if len(confidence) <= is_known.sum():
        warn(
            "These probabilities take so few values that a new prior explains almost "
            "any change, so pvalue_beyond_prior says little. Use finer scores."
        )
    prior = np.zeros(n_classes)
    table = table[is_known]
    prior[is_known], shares = _fit_mixture(table, mass.T[is_known] + 1e-9, new_counts)
    beyond = _mixture_pvalue(table, new_counts, prior[is_known], shares, confidence)
    # Scores that have not moved cannot have moved beyond the prior.
    return ShiftTest(pvalue, max(pvalue, beyond), prior)


def _bin_rows(proba: NDArray, n_smaller: int) -> tuple[NDArray, NDArray]:
    """Return each row's bin, and the mean rank of confidence in each, from -1/2 to 1/2.

    Neither the labels nor the sample that a row is from play a part.
    """
    # Relative to its mean, a rare class is some rows' favourite too.
    lift = proba / np.maximum(proba.mean(axis=0), 1e-300)
    favourite = lift.argmax(axis=1)
    strength = round_off_noise(lift.max(axis=1) / lift.sum(axis=1))
    rank, keys = np.empty(len(proba)), np.empty(len(proba))
    order = np.argsort(favourite, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(favourite[order])) + 1):
        expected = len(rows) * n_smaller / len(proba)
        n_bins = np.clip(expected // _ROWS_PER_BIN, 2, _MOST_BINS)
        rank[rows] = (rankdata(strength[rows]) - 0.5) / len(rows)
        keys[rows] = favourite[rows] * _MOST_BINS + np.floor(rank[rows] * n_bins)
    bins = np.unique(keys, return_inverse=True)[1]
    return bins, np.bincount(bins, rank - 0.5) / np.bincount(bins)


def _permutation_pvalue(
    sizes: NDArray,
    mass: NDArray,
    confidence: NDArray,
    new_counts: NDArray,
    rng: np.random.Generator,
) -> float:
    """Test for a change in any bin, in the mean probabilities, or in confidence.

    `mass` holds the sum of the probabilities in each bin.
    """
    n_new = new_counts.sum()
    # These are the counts that shuffling the rows between the samples would give.
    drawn = rng.multivariate_hypergeometric(sizes, n_new, size=_N_PERMUTATIONS)
    excess = np.vstack([new_counts, drawn]) - sizes * n_new / sizes.sum()
    means = mass / sizes[:, None] - mass.sum(axis=0) / sizes.sum()
    means /= np.sqrt(sizes @ means**2) + 1e-9
    statistics = np.sqrt(
        [
            excess**2 @ (1 / sizes),
            ((excess @ means) ** 2).sum(axis=1),
            (excess @ confidence) ** 2,
        ]
    )
    statistics -= statistics.mean(axis=1, keepdims=True)
    largest = (statistics / (statistics.std(axis=1, keepdims=True) + 1e-6)).max(axis=0)
    return float(np.mean(largest >= largest[0] - 1e-6))


def _fit_mixture(
    table: NDArray, implied: NDArray, new_counts: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the new prior, and each class's bin shares given both samples.

    The prior is fitted first. Fitted together with the shares, a class of few reference
    rows would take over all new rows that are unexplained.
    """
    # One pseudo-row a class, spread as its probability is, leaves no bin impossible.
    shares = table + implied / implied.sum(axis=1, keepdims=True)
    shares /= shares.sum(axis=1, keepdims=True)
    source = table.sum(axis=1) / table.sum()
    prior = mixture_weights(shares.T, new_counts / new_counts.sum(), 1e-8 * source)[0]
    for _ in range(_N_EM_STEPS):
        imputed = shares * prior[:, None]
        shares = table + imputed * (new_counts / (imputed.sum(axis=0) + 1e-300))
        shares /= shares.sum(axis=1, keepdims=True)
    return prior, shares


def _mixture_pvalue(
    table: NDArray,
    new_counts: NDArray,
    prior: NDArray,
    shares: NDArray,
    confidence: NDArray,
) -> float:
    """Test whether the new counts are a mixture of the rows of the reference's table.

    The variance allows for the noise of both samples. Taking it from the pooled shares,
    as Pearson's test does, keeps the test's size when a class has few reference rows.
    """
    class_sizes, n_new = table.sum(axis=1), new_counts.sum()
    noise = prior**2 / class_sizes
    scale = np.sqrt((prior / n_new + noise) @ shares + 1e-30)
    components = (table / class_sizes[:, None] / scale).T
    target = new_counts / n_new / scale
    weights = nnls(components, target, maxiter=30 * len(table))[0]
    residual = target - components @ weights

    # A class that the fit holds at 0 uses up no degree of freedom.
    basis = np.linalg.qr(components[:, weights > 0])[0]
    n_free = len(target) - basis.shape[1]
    if n_free == 0:
        return 1.0
    # As in Welch's test, a variance that rests on few rows widens the tails.
    n_rows = (noise.sum() + 1 / n_new) ** 2 / (noise**2 / class_sizes).sum()
    pvalue = fdtrc(n_free, n_rows, residual @ residual / n_free)
    # A fall in confidence is spread over all classes, and the sum would dilute it.
    direction = confidence * scale
    direction -= basis @ (basis.T @ direction)
    if n_free > 1 and (length := np.linalg.norm(direction)) > 1e-12:
        along = (direction @ residual / length) ** 2
        pvalue = 2 * min(pvalue, fdtrc(1, n_rows, along))
    return float(min(pvalue, 1))
