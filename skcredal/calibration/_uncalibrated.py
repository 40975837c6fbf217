"""The candidate that leaves the scores alone."""

from numpy.typing import NDArray

from .._utils.numerics import clip_proba
from ._core.base import BaseCalibrator
from ._core.scores import Scores


class Uncalibrated(BaseCalibrator):
    """Return the probabilities as given. It stands behind ``"passthrough"``."""

    def _apply_map(self, scores: Scores) -> NDArray:
        return clip_proba(scores.proba())
