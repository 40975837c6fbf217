"""Choosing the rows that each member holds out."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

# A row is a common value of discrete columns, rather than a copy, if it has this
# much weight and this share of all weight, and its labels differ or few rows differ.
_COMMON_WEIGHT = 10
_COMMON_SHARE = 0.01
_FEW_DISTINCT_ROWS = 30


class Sample(NamedTuple):
    """Validated rows, their class indices and their weights."""

    X: Any
    y: np.ndarray
    weight: np.ndarray | None

    @property
    def rows(self) -> np.ndarray:
        """The indices of the rows that have weight."""
        if self.weight is None:
            return np.arange(len(self.y))
        return np.flatnonzero(self.weight)


class Split(NamedTuple):
    """Which rows each member trains on, and which it holds out."""

    # The weights to train with, after any merging of copies.
    weight: np.ndarray | None
    train: list[np.ndarray]
    valid: list[np.ndarray]
    # For each row, copies included: the number that it shares with the rows that it
    # is tied to, and its fold, or -1. Member `m` holds out the fold `m % n_folds`.
    groups: np.ndarray
    fold: np.ndarray

    @property
    def held_out(self) -> list[np.ndarray]:
        """For each member, the rows that it did not train on, copies included."""
        n_folds = max(self.fold.max() + 1, 1)
        members = range(len(self.train))
        return [np.flatnonzero(self.fold == m % n_folds) for m in members]


def split_rows(
    sample: Sample,
    identity: np.ndarray,
    groups: np.ndarray | None,
    *,
    share: float,
    n_members: int,
    merge: bool,
    rng: np.random.Generator,
) -> Split:
    """Hold out a `share` of each class, and another part of it for each member.

    So every row trains most of the ensemble. Rows of one `identity` or of one of the
    `groups` stay on one side. With `merge`, copies become one row with their weight.
    """
    y, rows, weight = sample.y, sample.rows, sample.weight
    is_common = _is_common(sample, identity)
    ties = np.where(is_common, len(y) + np.arange(len(y)), identity)
    if groups is not None:
        ties = _connect(ties, groups)
    fold = np.full(len(y), -1)
    if merge:
        rows, weight = _merge_copies(sample, identity, groups)
    if share:
        # A member that held out a merged common row would know nothing of its value.
        free = rows[~is_common[rows]] if merge and groups is None else rows
        fold_of_tie = np.full(ties.max() + 1, -1)
        fold_of_tie[ties[free]] = _deal(ties[free], y[free], round(1 / share), rng)
        fold[sample.rows] = fold_of_tie[ties[sample.rows]]
    n_folds = max(fold.max() + 1, 1)
    is_held = [fold[rows] == member % n_folds for member in range(n_members)]
    train, valid = [rows[~h] for h in is_held], [rows[h] for h in is_held]
    return Split(weight, train, valid, np.unique(ties, return_inverse=True)[1], fold)


def _is_common(sample: Sample, identity: np.ndarray) -> np.ndarray:
    """Mark the rows that new rows will equal too, so that no copy flatters them."""
    rows = sample.rows
    totals = np.bincount(identity, sample.weight)
    is_heavy = totals >= max(_COMMON_WEIGHT, _COMMON_SHARE * totals.sum())
    if np.count_nonzero(totals) >= _FEW_DISTINCT_ROWS:
        label = np.zeros(len(totals), dtype=sample.y.dtype)
        label[identity[rows]] = sample.y[rows]
        differs = label[identity[rows]] != sample.y[rows]
        is_heavy &= np.bincount(identity[rows], differs, len(totals)) > 0
    return np.asarray(is_heavy[identity])


def _connect(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Give one number to the rows that are linked through either of two numberings."""
    second = second + first.max() + 1
    shape = (second.max() + 1,) * 2
    links = sparse.coo_matrix((np.ones(len(first)), (first, second)), shape)
    return np.asarray(connected_components(links, directed=False)[1][first])


def _deal(
    ties: np.ndarray, y: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Deal the sets of tied rows to the folds in turn, by class and by size.

    A set is never held out if it has most of the rows, or if a member would lose a
    whole class with it.
    """
    _, first, unit, sizes = np.unique(
        ties, return_index=True, return_inverse=True, return_counts=True
    )
    # The draws follow the order of the rows, and not that of the sets' numbers.
    order = np.lexsort((rng.random(len(ties))[first], -sizes, y[first]))
    order = order[2 * sizes[order] <= len(ties)]
    fold = np.full(len(first), -1)
    fold[order] = np.arange(len(order)) % n_folds
    labels, folds = np.unique(np.stack([y, fold[unit]]), axis=1)
    confined = labels[(np.bincount(labels)[labels] == 1) & (folds >= 0)]
    classes, example = np.unique(y, return_index=True)
    fold[unit[example[np.isin(classes, confined)]]] = -1
    is_held = fold >= 0
    fold[is_held] = np.unique(fold[is_held], return_inverse=True)[1]
    return np.asarray(fold[unit])


def _merge_copies(
    sample: Sample, identity: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Keep one of each set of equal rows, with the weight of the set.

    The rows of an array come back sorted by content, so repeating a row and doubling
    its weight lead to the very same split.
    """
    X, y, weight = sample
    rows = sample.rows
    keys = np.stack([identity, y] if groups is None else [identity, y, groups])
    _, first, copy_of = np.unique(
        keys[:, rows], axis=1, return_index=True, return_inverse=True
    )
    totals = np.bincount(copy_of.ravel(), None if weight is None else weight[rows])
    kept = rows[first]
    merged = None if np.all(totals == totals[0]) else np.bincount(kept, totals, len(y))
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        table = X[kept].reshape(len(kept), -1)
        table = table if sparse.issparse(X) else np.nan_to_num(table)
        direction = np.random.default_rng(0).random(table.shape[1])
        kept = kept[np.lexsort((y[kept], table @ direction))]
    return kept, merged
