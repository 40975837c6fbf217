"""The candidate that leaves the scores alone."""

from ._core.base import BaseCalibrator
from ._core.steps import Chain, Clip, Read, Step


class Uncalibrated(BaseCalibrator):
    """Return the probabilities as given. It stands behind ``"passthrough"``."""

    def _describe_map(self) -> Step:
        return Chain(Read("proba"), Clip())
