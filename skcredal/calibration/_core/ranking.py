"""How well held-out scores rank the labels, overall and within each fold."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._utils.numerics import at_labels
from .rows import CalibrationRows

# Each row is ranked among all rows, or among a sample of about this many scores.
_REFERENCE_SCORES = 2**17
_FEWEST_REFERENCE_ROWS = 500


class Ranking(NamedTuple):
    """Each class's AUC against the rest, less a half, with what it rests on.

    Attributes
    ----------
    lifts : the AUC less a half; 0 for a class that has no rows, or all of them.
    counts : the weight of each class.
    independent_share : the number of independent rows for each unit of weight. It is
        below 1 for large or uneven weights, and for rows that come in groups.
    """

    lifts: NDArray
    counts: NDArray
    independent_share: float

    @classmethod
    def of(cls, rows: CalibrationRows) -> Self:
        """Rank some rows."""
        counts = np.bincount(rows.y, rows.weight, rows.scores.n_classes)
        total = counts.sum()
        n_independent = min(total, total**2 / (rows.weight @ rows.weight))
        if rows.groups is not None:
            n_independent = min(n_independent, len(np.unique(rows.groups)))
        return cls(_lifts(rows, counts), counts, n_independent / total)

    @property
    def errors(self) -> NDArray:
        """The standard error of each lift if the scores were noise."""
        with np.errstate(divide="ignore"):
            rest = np.maximum(self.counts.sum() - self.counts, 0)
            return np.sqrt((1 / self.counts + 1 / rest) / 12)

    @property
    def lift(self) -> float:
        """The mean of the lifts, weighted by the classes' sizes."""
        return float(np.average(self.lifts, weights=self.counts))

    @property
    def error(self) -> float:
        """The standard error of `lift`, given the independent rows."""
        is_seen = self.counts > 0
        n_seen = np.count_nonzero(is_seen)
        if n_seen < 2:
            return np.inf
        terms = self.errors[is_seen] * self.counts[is_seen] / self.counts.sum()
        # The lifts share their rows; those of two classes are one and the same.
        variance = terms @ terms * n_seen / (n_seen - 1)
        return float(np.sqrt(variance / self.independent_share))

    @property
    def z(self) -> float:
        """The lift in standard errors."""
        return self.lift / self.error


def sample_rows(n_rows: int, size: int) -> NDArray:
    """Return the same sorted sample of positions on every call, or all if few."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))


def _lifts(rows: CalibrationRows, counts: NDArray) -> NDArray:
    scores, y, weight = rows[:3]
    own = np.concatenate([at_labels(c.log_odds(), y[r]) for r, c in scores.chunks()])
    size = max(_REFERENCE_SCORES // scores.n_classes, _FEWEST_REFERENCE_ROWS)
    reference = rows.take(sample_rows(len(y), size))
    log_odds = reference.scores.log_odds()
    lifts = np.zeros(scores.n_classes)
    for column in np.flatnonzero(counts):
        others = np.flatnonzero(reference.y != column)
        if not len(others):
            continue
        others = others[np.argsort(log_odds[others, column])]
        below = np.r_[0, np.cumsum(reference.weight[others])]
        members = y == column
        # A tie counts for a half.
        ranks = sum(
            below[np.searchsorted(log_odds[others, column], own[members], side)]
            for side in ("left", "right")
        )
        lifts[column] = weight[members] @ ranks / (2 * below[-1] * counts[column]) - 0.5
    return lifts


def rank_within_folds(rows: CalibrationRows) -> list[Ranking]:
    """Rank the rows of each fold that holds more than one class."""
    assert rows.fold is not None
    folds = np.split(np.arange(len(rows.y)), np.flatnonzero(np.diff(rows.fold)) + 1)
    return [Ranking.of(rows.take(fold)) for fold in folds if np.ptp(rows.y[fold])]
