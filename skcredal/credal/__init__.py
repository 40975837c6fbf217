"""Credal sets, and the credal outputs that estimators share."""

from ._ensemble import CredalEnsembleClassifier
from ._set import CredalSet, Uncertainty

__all__ = [
    "CredalEnsembleClassifier",
    "CredalSet",
    "Uncertainty",
]
