"""Credal and plain deep ensembles, and their parts for use in any torch loop."""

from ._classifier import CreNetClassifier
from ._deep_ensemble import DeepEnsembleClassifier
from ._heads import IntervalHead
from ._loss import CreNetLoss, interval_softmax

__all__ = [
    "CreNetClassifier",
    "CreNetLoss",
    "DeepEnsembleClassifier",
    "IntervalHead",
    "interval_softmax",
]
