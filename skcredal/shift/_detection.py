"""Testing whether scores have moved, and whether new class frequencies explain it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.optimize import nnls
from scipy.special import fdtrc
from scipy.stats import rankdata
from sklearn.utils import check_random_state

from .._meta.hashing import hash_rows
from .._meta.units import find_units
from .._utils.mixture import mixture_weights
from .._utils.numerics import round_off_noise
from .._utils.probabilities import as_score_matrix, check_probabilities, normalize_rows
from .._utils.validation import describe_classes
from .._utils.warnings import warn
from ..metrics._inputs import (
    as_text,
    order_columns,
    read_columns,
    score_names,
)

_N_DRAWS = 1999
# A sample's units are dealt to at most so many blocks, which are independent too.
_MOST_BLOCKS = 250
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
    groups_reference: ArrayLike | None = None,
    groups_new: ArrayLike | None = None,
    random_state: Any = None,
) -> ShiftTest:
    """Test whether new rows score differently, and if new class shares could do it.

    The new rows need no labels, and the probabilities need not be calibrated. With many
    rows even a harmless change is significant; :func:`monitor` measures the harm.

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
        `y_reference`. Columns that are named after the classes are read by name.
    groups_reference, groups_new : array-like, default=None
        What related rows of each sample share, such as a customer or a day. The rows
        of one group count as one unit of evidence. By default, evident copies and
        related neighbours do.
    random_state : int, RandomState instance or None, default=None
        The seed of the draws.

    Returns
    -------
    ShiftTest
        The named tuple ``(pvalue, pvalue_beyond_prior, prior)``. A small `pvalue` says
        that the scores have moved. If `pvalue_beyond_prior` is small too, new class
        frequencies alone do not explain that. A large one is no proof that they do,
        and no reason to adjust. `prior` has the frequencies that come closest, in the
        order of `labels`, or else of the reference's columns.

    Notes
    -----
    Rows are binned by the class that they favour and by their confidence in it. If one
    sample was saved with fewer digits, the other is first rounded in the same way.
    `pvalue` is that of a permutation test on these bins, which is exact for independent
    rows, and at least 0.0005. `pvalue_beyond_prior` is that of an approximate
    chi-squared test of whether the new counts are a mixture of the reference classes'.
    For related rows both use a wild cluster bootstrap, which assumes independent units
    and needs six or more in each sample to reach 0.05.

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
    data = read_columns(
        y_reference,
        old,
        labels,
        None,
        proba_reference,
        "proba_reference",
        "y_reference",
    ).with_units(y_reference, groups_reference)
    y, classes = data.y, data.classes
    # New columns are matched to the reference's by name, and else by position.
    names, new_names = score_names(proba_reference), score_names(proba_new)
    column = order_columns(np.arange(n_classes)[None], names, classes)[0]
    old, new = _round_alike(proba_reference, proba_new)
    if set(new_names) & set(as_text(classes)):
        new = order_columns(new, new_names, classes)
    else:
        new = order_columns(new, new_names, names)[:, column]
    old = old[:, column]
    is_known = np.bincount(y, minlength=n_classes) > 0
    if not is_known.all():
        warn(
            "y_reference lacks the classes "
            f"{describe_classes(classes[~is_known])}, so their prior is 0, "
            "and new rows of theirs count as a shift beyond the prior. Add rows."
        )

    pooled = np.vstack([old, new])
    bins, confidence = _bin_rows(pooled, min(len(old), len(new)))
    n_bins, (old_bins, new_bins) = len(confidence), np.split(bins, [len(old)])
    if n_bins <= is_known.sum():
        warn(
            "These probabilities take so few values that a new prior explains almost "
            "any change, so pvalue_beyond_prior says little. Use finer scores."
        )
    prior, y = np.zeros(n_classes), (np.cumsum(is_known) - 1)[y]
    table, new_counts = _count(y, old_bins, n_bins), np.bincount(new_bins, None, n_bins)
    mass = sparse.csr_array((np.ones(len(bins)), (bins, np.arange(len(bins))))) @ pooled
    prior[is_known], shares = _fit_mixture(table, mass.T[is_known] + 1e-9, new_counts)
    mixture = _Mixture(table, new_counts, prior[is_known], shares, confidence)
    beyond = mixture.pvalue()

    rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    sizes, share = np.bincount(bins), len(new) / len(bins)
    in_scores = _find_units(old, new, old_bins, groups_reference)
    units = (
        min(data.unit, in_scores, key=np.max),
        _find_units(new, old, new_bins, groups_new),
    )
    if all(unit.max() + 1 == len(unit) for unit in units):
        # These are the counts that shuffling the rows between the samples would give.
        drawn = rng.multivariate_hypergeometric(sizes, len(new), size=_N_DRAWS)
        excess = np.vstack([new_counts, drawn]) - sizes * share
    else:
        old_block, new_block = (
            rng.permutation(u.max() + 1)[u] % _MOST_BLOCKS for u in units
        )
        new_blocks = _count(new_block, new_bins, n_bins)
        terms = np.vstack(
            [-share * _count(old_block, old_bins, n_bins), (1 - share) * new_blocks]
        )
        excess = _flip_signs(
            terms - np.outer(terms.sum(axis=1), sizes / len(bins)), rng
        )
        beyond = max(
            beyond, mixture.block_pvalue(y, old_bins, old_block, new_blocks, rng)
        )
    pvalue = _moved_pvalue(excess, sizes, mass, confidence)
    if labels is None and len(names) > 1:
        prior = prior[np.argsort(column)]
    # Scores that have not moved cannot have moved beyond the prior.
    return ShiftTest(pvalue, max(pvalue, beyond), prior)


def _count(rows: NDArray, columns: NDArray, width: int, weight: Any = None) -> NDArray:
    """Cross-tabulate two arrays of codes, the second of which stay below `width`."""
    size = (rows.max() + 1) * width
    return np.bincount(rows * width + columns, weight, size).reshape(-1, width)


def _to_digits(values: NDArray, digits: int, base: float) -> NDArray:
    """Round to so many significant digits."""
    exponent = np.floor(np.log(np.maximum(values, 1e-200)) / np.log(base))
    step = base ** (exponent + 1 - digits)
    return np.round(values / step) * step


def _round_alike(*samples: Any) -> list[NDArray]:
    """Return checked samples of probabilities, each rounded as the others were.

    Otherwise a value that many rows of one sample share would fall wholly on one side
    of a bin's edge, where the other sample's rows are divided.
    """
    saved = [as_score_matrix(sample, "proba").astype(np.float64) for sample in samples]
    width = min(table.shape[1] for table in saved)
    tables = saved = [table[:, -width:] for table in saved]
    # Some decimals or significant digits; bfloat16; float16.
    roundings: list[Callable] = [
        *(partial(np.round, decimals=n) for n in range(1, 6)),
        *(partial(_to_digits, digits=n, base=10.0) for n in range(1, 6)),
        partial(_to_digits, digits=8, base=2.0),
        np.float16,
    ]
    for table in saved:
        for rounding in roundings:
            if all(np.allclose(rounding(p), p, 2e-7, 0) for p in (table[:9], table)):
                tables = [rounding(each).astype(np.float64) for each in tables]
                break
    # The floor keeps a row that was rounded to all zeros.
    return [
        normalize_rows(np.maximum(t.astype(np.float32), 1e-38, dtype=float))
        for t in tables
    ]


def _find_units(own: NDArray, other: NDArray, bins: NDArray, groups: Any) -> NDArray:
    """Return the unit of each of a sample's `own` rows, whose `bins` serve as labels.

    Those cannot tell copies from rows that tie by chance. But chance ties are as common
    with the `other` sample as within this one.
    """
    hashes = hash_rows(np.vstack([own, other]))
    value = np.unique(hashes, return_inverse=True)[1]
    here, there = (
        np.bincount(v, None, len(value)) for v in np.split(value, [len(own)])
    )
    has_copies = here @ (here - 1) / len(own) > 2 * here @ there / len(other)
    # Sorted by their hashes, the next set of copies lies in a random bin.
    scores = hashes[: len(own), None] if has_copies else None
    return find_units(scores, bins, groups)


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


def _flip_signs(terms: NDArray, rng: np.random.Generator) -> NDArray:
    """Return the sum of the rows of `terms`, and below it sums under random signs."""
    signs = rng.choice([-1.0, 1.0], (_N_DRAWS + 1, len(terms)))
    signs[0] = 1
    return signs @ terms


def _joint_pvalue(*squares: NDArray) -> float:
    """Test by the largest of some statistics, each the real value and then draws."""
    statistics = np.sqrt(squares)
    statistics -= statistics.mean(axis=1, keepdims=True)
    largest = (statistics / (statistics.std(axis=1, keepdims=True) + 1e-6)).max(axis=0)
    return float(np.mean(largest >= largest[0] - 1e-6))


def _moved_pvalue(
    excess: NDArray, sizes: NDArray, mass: NDArray, confidence: NDArray
) -> float:
    """Test for a change in any bin, in the mean probabilities, or in confidence.

    `excess` is how many more new rows each bin holds than expected: first in fact, and
    then by chance. The others are each bin's rows, summed probabilities and mean rank.
    """
    means = mass / sizes[:, None] - mass.sum(axis=0) / sizes.sum()
    means /= np.sqrt(sizes @ means**2) + 1e-9
    in_means = ((excess @ means) ** 2).sum(axis=1)
    return _joint_pvalue(excess**2 @ (1 / sizes), in_means, (excess @ confidence) ** 2)


def _fit_mixture(
    table: NDArray, implied: NDArray, new_counts: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the new prior, and each class's bin shares given both samples.

    `table` counts the reference rows by class and bin, and `implied` is that table as
    the probabilities expect it. The prior is fitted first. Fitted together with the
    shares, a class of few reference rows would take over all unexplained new rows.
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


class _Mixture:
    """The mixture of the reference classes' bins that is closest to the new counts.

    The arguments are those of `_fit_mixture`, its results, and each bin's mean rank.
    The variance allows for the noise of both samples. Taking it from the pooled shares,
    as Pearson's test does, keeps the test's size when a class has few reference rows.
    """

    def __init__(
        self,
        table: NDArray,
        new_counts: NDArray,
        prior: NDArray,
        shares: NDArray,
        confidence: NDArray,
    ) -> None:
        self.sizes, self.shares, n_new = table.sum(axis=1), shares, new_counts.sum()
        noise = prior**2 / self.sizes
        self.scale = np.sqrt((prior / n_new + noise) @ shares + 1e-30)
        # As in Welch's test, a variance that rests on few rows widens the tails.
        self.n_rows = (noise.sum() + 1 / n_new) ** 2 / (noise**2 / self.sizes).sum()
        components = (table / self.sizes[:, None] / self.scale).T
        target = new_counts / n_new / self.scale
        self.weights = nnls(components, target, maxiter=30 * len(table))[0]
        self.residual = target - components @ self.weights
        # A class that the fit holds at 0 uses up no degree of freedom.
        self.basis = np.linalg.qr(components[:, self.weights > 0])[0]
        # A fall in confidence is spread over all classes, and a sum would dilute it.
        self.direction = self._unexplained(confidence * self.scale)

    def _unexplained(self, values: NDArray) -> NDArray:
        return values - values @ self.basis @ self.basis.T

    def pvalue(self) -> float:
        """Test the residual by its length and its direction, for independent rows."""
        n_free = len(self.residual) - self.basis.shape[1]
        if n_free == 0:
            return 1.0
        pvalue = fdtrc(n_free, self.n_rows, self.residual @ self.residual / n_free)
        if n_free > 1 and (length := np.linalg.norm(self.direction)) > 1e-12:
            along = (self.direction @ self.residual / length) ** 2
            pvalue = 2 * min(pvalue, fdtrc(1, self.n_rows, along))
        return float(min(pvalue, 1))

    def block_pvalue(
        self,
        y: NDArray,
        bins: NDArray,
        block: NDArray,
        new: NDArray,
        rng: np.random.Generator,
    ) -> float:
        """Test the residual as a sum of one term a block, whose signs are flipped.

        `y`, `bins` and `block` are those of each reference row, and `new` counts each
        new block's rows in each bin.
        """
        weight = (self.weights / self.sizes)[y]
        old = _count(block, y, len(self.sizes), weight) @ self.shares
        old -= _count(block, bins, len(self.scale), weight)
        new = (new - np.outer(new.sum(axis=1), self.weights @ self.shares)) / new.sum()
        drawn = _flip_signs(self._unexplained(np.vstack([old, new]) / self.scale), rng)
        return _joint_pvalue((drawn**2).sum(axis=1), (drawn @ self.direction) ** 2)
