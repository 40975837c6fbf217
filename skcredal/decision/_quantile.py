"""The cut-off of conformal sets: a quantile of held-out scores, with ties broken."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata


class HeldOutScores(NamedTuple):
    """What the cut-off needs to know of each held-out row."""

    proba: NDArray
    """The probability of its own label."""
    tie_key: NDArray
    weight: NDArray
    group: NDArray | None

    def take(self, rows: NDArray) -> "HeldOutScores":
        group = None if self.group is None else self.group[rows]
        proba, tie_key, weight = self.proba[rows], self.tie_key[rows], self.weight[rows]
        return HeldOutScores(proba, tie_key, weight, group)


def tie_keys(proba: NDArray, hashes: NDArray) -> NDArray:
    """Order rows that give a class the same probability; low keys get it first.

    Rows with a weak favourite come first, since they are the likelier to be wrong. A
    hash of the row settles the rest, so that neither a seed nor the batch plays a part.
    """
    return np.round(proba.max(axis=1) * 2**20) + (hashes >> 32) / 2**32


def _new_row_weight(held_out: HeldOutScores, are_counts: bool) -> float:
    """Return the weight that the next independent draw would add to these rows.

    That is 1 for counts. For other weights it is their mean in the population that
    they describe. Groups raise it by their design effect, up to the weight of a whole
    group if its rows score alike.
    """
    weight = held_out.weight
    mass = 1.0 if are_counts else weight @ weight / weight.sum()
    if held_out.group is not None and np.ptp(held_out.proba) > 0:
        rank = rankdata(held_out.proba)
        rank -= np.average(rank, weights=weight)
        totals = np.bincount(held_out.group, weight * rank)
        mass = max(mass, totals @ totals / (weight @ rank**2))
    return float(mass)


def _cut_off(
    held_out: HeldOutScores, coverage: float, are_counts: bool
) -> tuple[float, float]:
    """Return the lowest probability that enters a set, and the last key that does.

    For n rows of weight 1, it is the ``ceil((n + 1) * coverage)``-th highest, or
    ``-inf`` if the rows are too few for that.
    """
    if not len(held_out.proba):
        return -np.inf, np.inf
    order = np.lexsort((held_out.tie_key, -held_out.proba))
    cumulative = np.cumsum(held_out.weight[order])
    needed = coverage * (cumulative[-1] + _new_row_weight(held_out, are_counts))
    # The factor keeps a rank that is met exactly from depending on rounding.
    rank = np.searchsorted(cumulative, needed * (1 - 1e-12))
    if rank == len(order):
        return -np.inf, np.inf
    proba, key = held_out.proba[order[rank]], held_out.tie_key[order[rank]]
    splits_a_tie = ((held_out.proba == proba) & (held_out.tie_key > key)).any()
    return float(proba), float(key) if splits_a_tie else np.inf


def conformal_cut_offs(
    held_out: HeldOutScores,
    y: NDArray | None,
    n_classes: int,
    coverage: float,
    are_counts: bool,
) -> tuple[NDArray, NDArray]:
    """Return the cut-off and the last key of each class; without `y` they share one."""
    if y is None:
        cut_offs = [_cut_off(held_out, coverage, are_counts)] * n_classes
    else:
        ends = np.cumsum(np.bincount(y, minlength=n_classes))
        members = np.split(np.argsort(y, kind="stable"), ends[:-1])
        cut_offs = [_cut_off(held_out.take(r), coverage, are_counts) for r in members]
    thresholds, last_keys = np.array(cut_offs).T.copy()
    return thresholds, last_keys
