"""Testing whether scores have moved, and whether new class frequencies explain it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.stats import rankdata
from sklearn.utils import check_random_state

from .._meta.hashing import hash_rows
from .._meta.units import find_units
from .._utils.numerics import round_off_noise
from .._utils.probabilities import as_score_matrix, check_probabilities, normalize_rows
from .._utils.validation import describe_classes
from .._utils.warnings import warn
from ..metrics._inputs import (
    Predictions,
    as_text,
    order_columns,
    read_columns,
    score_names,
)
from ._mixture import N_DRAWS, Mixture, count_pairs, flip_signs, joint_pvalue

# A sample's units are dealt to at most so many blocks, which are independent too.
_MOST_BLOCKS = 250
# The rows that favour one class are binned by confidence. A bin should hold about so
# many rows of the smaller sample.
_ROWS_PER_BIN = 15
_MOST_BINS = 5
_MOST_CLASSES = 2000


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
    data, new, shown = _read_samples(y_reference, proba_reference, proba_new, labels)
    old, n_classes = data.proba, len(data.classes)
    is_known = np.bincount(data.y, minlength=n_classes) > 0
    if not is_known.all():
        warn(
            "y_reference lacks the classes "
            f"{describe_classes(data.classes[~is_known])}, so their prior is 0, "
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
    mass = sparse.csr_array((np.ones(len(bins)), (bins, np.arange(len(bins))))) @ pooled
    y = np.unique(data.y, return_inverse=True)[1]
    mixture = Mixture(y, old_bins, new_bins, mass.T[is_known] + 1e-9, confidence)
    prior, beyond = np.zeros(n_classes), mixture.pvalue()
    prior[is_known] = mixture.prior

    in_labels = data.with_units(y_reference, groups_reference).unit
    in_scores = _find_units(old, new, old_bins, groups_reference)
    old_unit = min(in_labels, in_scores, key=np.max)
    units = old_unit, _find_units(new, old, new_bins, groups_new)
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    sizes, share = np.bincount(bins), len(new) / len(bins)
    if all(unit.max() + 1 == len(unit) for unit in units):
        # These are the counts that shuffling the rows between the samples would give.
        drawn = rng.multivariate_hypergeometric(sizes, len(new), size=N_DRAWS)
        excess = np.vstack([np.bincount(new_bins, None, n_bins), drawn]) - sizes * share
    else:
        blocks = [rng.permutation(u.max() + 1)[u] % _MOST_BLOCKS for u in units]
        before = count_pairs(blocks[0], old_bins, n_bins)
        after = count_pairs(blocks[1], new_bins, n_bins)
        terms = np.vstack([-share * before, (1 - share) * after])
        excess = flip_signs(terms - np.outer(terms.sum(axis=1), sizes / len(bins)), rng)
        beyond = max(beyond, mixture.block_pvalue(blocks[0], after, rng))
    pvalue = _moved_pvalue(excess, sizes, mass, confidence)
    # Scores that have not moved cannot have moved beyond the prior.
    return ShiftTest(pvalue, max(pvalue, beyond), prior[shown])


def _read_samples(
    y_reference: Any, proba_reference: Any, proba_new: Any, labels: Any
) -> tuple[Predictions, NDArray, Any]:
    """Return the reference and the new probabilities, with the same columns.

    The third result puts the classes in the order in which the user has them.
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
    called = "proba_reference", "y_reference"
    data = read_columns(y_reference, old, labels, None, proba_reference, *called)
    classes = data.classes
    # New columns are matched to the reference's by name, and else by position.
    names, new_names = score_names(proba_reference), score_names(proba_new)
    column = order_columns(np.arange(n_classes)[None], names, classes)[0]
    old, new = _round_alike(proba_reference, proba_new)
    if set(new_names) & set(as_text(classes)):
        new = order_columns(new, new_names, classes)
    else:
        new = order_columns(new, new_names, names)[:, column]
    shown = np.argsort(column) if labels is None and len(names) > 1 else slice(None)
    return data._replace(proba=old[:, column]), new, shown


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
    return joint_pvalue(excess**2 @ (1 / sizes), in_means, (excess @ confidence) ** 2)
