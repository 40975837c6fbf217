"""How unfamiliar a row is, for any classifier."""

from ._classifier import DistanceAwareClassifier

__all__ = ["DistanceAwareClassifier"]
