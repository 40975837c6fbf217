"""Decisions from the predictions of any classifier."""

from ._abstain import AbstainingClassifier
from ._predict import predict_abstain

__all__ = ["AbstainingClassifier", "predict_abstain"]
