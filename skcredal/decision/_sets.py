"""Conformal sets from probabilities: scores, their cut-offs, and ties.

A class enters a set if its conformity score reaches the cut-off. A cut-off is a pair:
the lowest score that enters, and the last tie key with which exactly that score does.
A last key below 1 is a share of the tied rows, which their hash alone picks.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.numerics import round_off_noise

#: The cut-off that admits every class.
FULL_SET = (-np.inf, np.inf)


def conformity(proba: NDArray, kind: str) -> NDArray:
    """Score each class in [0, 1]; the higher, the sooner it enters a set.

    For ``"lac"`` that is its probability. For ``"aps"`` it is 1 less the probability of
    the classes that rank before it, where equal ones rank in the order of the columns.
    """
    if kind == "lac":
        return proba
    order = np.argsort(-proba, axis=1, kind="stable")
    ranked = np.take_along_axis(proba, order, axis=1)
    before = round_off_noise(np.cumsum(ranked, axis=1) - ranked)
    scores = np.maximum(1 - before, 0)
    return np.take_along_axis(scores, np.argsort(order, axis=1), axis=1)


def fill_sets(sets: NDArray, proba: NDArray, only_empty: bool) -> NDArray:
    """Add the most probable class to every set, or only to the empty ones."""
    is_best = np.argmax(proba, axis=1)[:, None] == np.arange(proba.shape[1])
    return sets | (is_best & ~np.any(sets, axis=1)[:, None] if only_empty else is_best)


def tie_keys(proba: NDArray, hashes: NDArray) -> NDArray:
    """Order rows that give a class the same score; low keys get it first.

    Rows with a low top probability come first, since they are the likelier to be wrong.
    A hash of the row settles the rest, so neither a seed nor the batch plays a part.
    """
    return np.round(proba.max(axis=1) * 2**20) + (hashes >> 32) / 2**32


class Calibration(NamedTuple):
    """What a cut-off needs to know of each held-out row."""

    score: NDArray
    """The conformity score of its own label."""
    tie_key: NDArray
    weight: NDArray
    """Its share of the weight of the input row, which a splitter may repeat."""
    row_weight: NDArray
    unit: NDArray

    def take(self, rows: NDArray) -> "Calibration":
        return Calibration(*(column[rows] for column in self))


def _new_row_weight(rows: Calibration) -> float:
    """Return the weight that the next independent draw would add to these rows.

    It is the mean weight of a row times the design effect (Kish 1965) of the scores'
    ranks: the factor by which unequal weights and related rows inflate their variance.
    A unit whose rows score alike thus counts as one row, and the scale of the weights
    cancels.
    """
    weight = rows.weight
    mean_weight = weight.sum() / (weight / rows.row_weight).sum()
    index = np.unique(rows.score, return_inverse=True)[1]
    if not index.any():
        return mean_weight
    masses = np.bincount(index, weight)
    rank = ((np.cumsum(masses) - masses / 2) / weight.sum() - 0.5)[index]
    totals = np.bincount(np.unique(rows.unit, return_inverse=True)[1], weight * rank)
    return max(mean_weight, totals @ totals / (weight @ rank**2))


def _cut_off(rows: Calibration, coverage: float) -> tuple[float, float]:
    """Return the cut-off of split conformal prediction.

    For n independent rows of equal weight, it is the ``ceil((n + 1) * coverage)``-th
    highest score, or the full set if the rows are too few for that.
    """
    if not len(rows.score):
        return FULL_SET
    order = np.lexsort((rows.tie_key, -rows.score))
    cumulative = np.cumsum(rows.weight[order])
    needed = coverage * (cumulative[-1] + _new_row_weight(rows))
    # The factor keeps a rank that is met exactly from depending on rounding.
    rank = np.searchsorted(cumulative, needed * (1 - 1e-12))
    if rank == len(order):
        return FULL_SET
    score, key = rows.score[order[rank]], rows.tie_key[order[rank]]
    splits_a_tie = ((rows.score == score) & (rows.tie_key > key)).any()
    return score, key if splits_a_tie else np.inf


def with_pooled_cells(cell: NDArray, n_columns: int) -> tuple[NDArray, NDArray]:
    """List every row in its own cell, and then in the pooled one if that is another.

    Cells are the flat positions in a table of `n_columns` columns, whose first row
    pools all segments. Returns the positions of the rows, and the cell of each.
    """
    again = np.flatnonzero(cell >= n_columns)
    return np.r_[np.arange(len(cell)), again], np.r_[cell, cell[again] % n_columns]


def fit_cut_offs(
    rows: Calibration, cell: NDArray, shape: tuple[int, int], coverage: float
) -> NDArray:
    """Return the cut-off of each cell, in an array of shape ``(*shape, 2)``."""
    order = np.argsort(cell, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(cell, None, np.prod(shape)))[:-1])
    return np.reshape([_cut_off(rows.take(m), coverage) for m in members], (*shape, 2))
