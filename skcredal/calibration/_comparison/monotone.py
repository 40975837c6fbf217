"""Two-class maps that never fall."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from ..._utils.numerics import weighted_quantile
from .._core.inner import InnerData
from .._core.reader import RawLogits
from .._core.scores import LARGEST_LOGIT, Scores
from .._core.steps import Affine, Chain, Clip, Step

# A table that is flat between two scores rises by this share, to keep their order.
_TIE_BREAK = 1e-6


def log_odds_limit(scores: Scores) -> float:
    """Return the log-odds beyond which scores are read alike, exact zeros included.

    A zero is otherwise put just below the least score of `fit`, which is above any
    smaller score that comes later.
    """
    depth = -scores.log_floor
    if scores.add_floor:
        return depth + 40
    # Logits are seldom infinite. Probabilities are often 0, and that must not be taken
    # for a certainty.
    return 1000 * depth if scores.is_logits else depth + 6


def read_log_odds(limit: float) -> Step:
    """Return the steps from two classes' `Scores` to one column of finite log-odds."""
    difference = Affine(np.array([[-1.0], [1.0]]))
    finite = Clip(-LARGEST_LOGIT, LARGEST_LOGIT)
    return Chain(RawLogits(), finite, difference, Clip(-limit, limit))


class ScoreGrid:
    """Sorted log-odds at which maps are examined, from one limit to the other.

    They are dense where the calibration scores are, and even across their range.
    """

    def __init__(self, data: InnerData, limit: float, n_points: int) -> None:
        seen = np.clip(data.logits[:, 1] - data.logits[:, 0], -limit, limit)
        levels = np.linspace(0, 1, n_points)
        quantiles = weighted_quantile(seen, data.weight, levels)
        finite = seen[np.abs(seen) < limit]
        reach = min(np.abs(finite).max(initial=0) or 1.0, limit)
        tail = np.geomspace(reach, limit, n_points // 8)
        points = np.r_[quantiles, reach * (2 * levels - 1), tail, -tail]
        self.points, counts = np.unique(points, return_counts=True)
        is_seen = np.isin(self.points, quantiles)
        self.weight = np.where(is_seen, counts, 1e-6)

    def falls(self, steps: Step) -> bool:
        """Say whether a map of one column of log-odds falls, beyond rounding."""
        proba = steps(self.points[:, None])[:, 1]
        return bool((proba < np.maximum.accumulate(proba) * (1 - 1e-12)).any())

    def nearest_rising(self, steps: Step) -> NDArray:
        """Return the points, and the rising values that are nearest to the map's."""
        proba = steps(self.points[:, None])[:, 1]
        proba = isotonic_regression(proba, weights=self.weight).x
        ramp = np.linspace(0, 1, len(proba) + 2)[1:-1]
        return np.array([self.points, proba + _TIE_BREAK * (ramp - proba)])
