"""Credal sets, and the estimators that need no neural network."""

from ._abstain import AbstainingClassifier
from ._ensemble import CredalEnsembleClassifier
from ._set import CredalSet, Uncertainty

__all__ = [
    "AbstainingClassifier",
    "CredalEnsembleClassifier",
    "CredalSet",
    "Uncertainty",
]
