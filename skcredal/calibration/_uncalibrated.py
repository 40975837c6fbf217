"""The candidate that leaves the scores alone."""

from numpy.typing import NDArray

from .._numerics import inside
from ._base import BaseCalibrator
from ._scores import Scores


class Uncalibrated(BaseCalibrator):
    """Return the probabilities as given. It stands behind ``"passthrough"``."""

    def _apply_map(self, scores: Scores) -> NDArray:
        return inside(scores.proba())
