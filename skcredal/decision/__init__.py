"""Decisions from the predictions of any classifier."""

from ._abstain import AbstainingClassifier
from ._conformal import ConformalClassifier
from ._predict import predict_abstain, predict_action

__all__ = [
    "AbstainingClassifier",
    "ConformalClassifier",
    "predict_abstain",
    "predict_action",
]
