"""The default folds, and the splits of any splitter, checked for what they lack."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.model_selection import check_cv

from .._utils.validation import describe_classes
from .._utils.warnings import warn
from .hashing import hash_columns
from .units import (
    check_groups,
    find_repeats,
    find_units,
    is_sorted_by_label,
    number_in_order,
)

Split = tuple[NDArray, NDArray]

# The file is cut into about this many runs. Fewer would hold out whole ranges of a
# sorted column, and more would part related neighbours.
_N_RUNS = 40


def is_default(cv: Any) -> bool:
    """Say whether `cv` asks for a number of default folds, and is no splitter."""
    return cv is None or isinstance(cv, Integral)


def deal_folds(units: NDArray, y: NDArray, n_folds: int) -> NDArray[np.intp]:
    """Cut the file into runs of consecutive units, and deal those to the folds.

    Every fold then spans the whole file, as shuffled folds do, so a sorted file does no
    harm. And nearly every row stays with its neighbours, as in unshuffled folds, so
    rows in time order do not leak. Each round of runs is dealt so as to even out the
    classes. A class that is still uneven, as in a file sorted by label, is cut into
    runs of its own.

    Parameters
    ----------
    units : ndarray of shape (n_samples,)
        The unit of each row. No unit is parted.
    y : ndarray of shape (n_samples,)
        The labels.
    n_folds : int
        The number of folds; there are fewer if there are fewer units.

    Returns
    -------
    ndarray of shape (n_samples,)
        The fold of each row, from 0.
    """
    units = number_in_order(units)
    _, y, counts = np.unique(y, return_inverse=True, return_counts=True)
    n_units = units.max() + 1
    n_folds = min(n_folds, n_units)
    n_rounds = max(1, round(_N_RUNS / n_folds))
    n_runs = min(n_units, n_rounds * n_folds)
    run = np.arange(n_units) * n_runs // n_units

    shares = np.zeros((n_runs, len(counts)))
    np.add.at(shares, (run[units], y), 1 / counts[y])
    held = np.zeros((n_folds, len(counts)))
    fold_of_run = np.empty(n_runs, dtype=np.intp)
    for start in range(0, n_runs, n_folds):
        dealt = shares[start : start + n_folds]
        # This assignment minimises the sum of the folds' squared shares of the classes.
        folds = linear_sum_assignment((dealt @ held.T).round(12))[1]
        fold_of_run[start : start + n_folds] = folds
        held[folds] += dealt
    fold = fold_of_run[run]

    is_uneven = 1 - held.max(axis=0) < 0.8 * (1 - 1 / n_folds)
    is_uneven |= is_sorted_by_label(y)
    rarest = np.zeros(n_units, dtype=np.intp)
    order = np.argsort(-counts[y], kind="stable")
    rarest[units[order]] = y[order]
    n_dealt = 0
    for label in np.flatnonzero(is_uneven):
        own = np.flatnonzero(rarest == label)
        rounds = max(n_rounds // 2, n_rounds * len(own) // n_units, 1)
        n_own = min(len(own), n_folds * rounds)
        fold[own] = (
            n_dealt + np.arange(len(own)) * n_own // max(len(own), 1)
        ) % n_folds
        n_dealt += n_own
    # With very few units, those of the uneven classes can land in one fold.
    fold = fold if len(np.unique(fold)) == n_folds else fold_of_run[run]
    return fold[units]


def _second_sort_key(X: Any, y: NDArray) -> NDArray | None:
    """Return a column that a file sorted by label is sorted by within each class.

    Runs of such a file would hold out a range of that column for one class only, where
    a model would then expect the others. So the runs follow that column instead.
    """
    if X is None or not is_sorted_by_label(y):
        return None
    is_same_class = np.diff(y) == 0
    # The hash of a number is its own bits.
    for column in hash_columns(X).view(np.float64):
        with np.errstate(all="ignore"):
            steps = np.diff(column)[is_same_class]
        if steps.any() and ((steps >= 0).all() or (steps <= 0).all()):
            return column
    return None


def _default_splits(
    cv: Any, X: Any, y: NDArray, units: NDArray, rows: NDArray
) -> list[Split]:
    """Split the `rows` that count into `cv` folds, given the labels' codes."""
    if cv is not None and cv < 2:
        raise ValueError(f"cv must be at least 2 folds, got {cv}.")
    if np.ptp(units[rows]) == 0:
        raise ValueError("groups holds one group; holding one out needs two.")
    if (key := _second_sort_key(X, y)) is not None:
        rows = rows[np.lexsort([np.random.default_rng(0).random(len(rows)), key[rows]])]
    fold = deal_folds(units[rows], y[rows], 5 if cv is None else int(cv))
    return [
        (np.sort(rows[fold != k]), np.sort(rows[fold == k]))
        for k in range(fold.max() + 1)
    ]


def _splitter_splits(
    cv: Any, X: Any, y: NDArray, params: dict[str, Any]
) -> list[Split]:
    """Return the splits of the user's splitter, and warn if they part repeated rows."""
    with warnings.catch_warnings():
        # `resolve_splits` names such classes.
        warnings.filterwarnings("ignore", "The least populated class")
        drawn = list(check_cv(cv, y, classifier=True).split(X, y, **params))
    index, repeats = np.arange(len(y)), find_repeats(X, y)
    splits = [(index[train], index[test]) for train, test in drawn]
    leaked = [np.isin(repeats[test], repeats[train]) for train, test in splits]
    if repeats.max() + 1 < len(y) and (share := np.concatenate(leaked).mean()) > 1 / 3:
        warn(
            f"{share:.0%} of the held-out rows are repeats of training rows, or share "
            "their fine-grained values, so the model looks better than it is. Pass a "
            "number as cv, which keeps such rows in one fold, or pass groups and a "
            "splitter that uses them."
        )
    return splits


def resolve_splits(
    cv: Any,
    X: Any,
    y: NDArray,
    weight: NDArray | None,
    split_params: dict[str, Any],
    units: NDArray | None = None,
) -> list[Split]:
    """Return the training and test rows of each split, without those of weight zero.

    Splits that are left with nothing to test, or with one class to train on, are
    skipped. Classes that are too rare for the folds get one warning.

    Parameters
    ----------
    cv : int, None, splitter or iterable of splits
        A number means the folds of `deal_folds`.
    X, y, weight : the rows, their checked labels, and their weights if any.
    split_params : dict
        The arguments of the splitter, such as ``groups``.
    units : ndarray of shape (n_samples,), default=None
        The result of `find_units`, if the caller has it already.
    """
    params = {k: v for k, v in split_params.items() if v is not None}
    if "groups" in params:
        params["groups"] = check_groups(params["groups"], len(y))
    classes, codes = np.unique(y, return_inverse=True)
    is_kept = np.full(len(y), True) if weight is None else weight > 0
    counts = np.bincount(codes[is_kept], minlength=len(classes))
    if is_default(cv):
        units = find_units(X, y, params.get("groups")) if units is None else units
        drawn = _default_splits(cv, X, codes, units, np.flatnonzero(is_kept))
        is_rare = counts < len(drawn)
    else:
        drawn = _splitter_splits(cv, X, y, params)
        is_rare = np.full(len(classes), False)

    splits = []
    for split in drawn:
        train, test = (rows[is_kept[rows]] for rows in split)
        is_trained = np.bincount(codes[train], minlength=len(classes)) > 0
        if len(test):
            is_rare |= ~is_trained
            if is_trained.sum() >= 2:
                splits.append((train, test))
    if not splits:
        raise ValueError(
            "No split of cv has two classes to train on and a row to test. Pass more "
            "rows of each class, or a stratified splitter."
        )
    if (is_rare := is_rare & (counts > 0)).any():
        warn(
            f"The classes {describe_classes(classes[is_rare])} have too few rows to "
            "appear in every fold, so what is learnt about them is uncertain. Use "
            "fewer or stratified folds, or add rows."
        )
    return splits
