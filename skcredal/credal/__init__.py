"""Credal sets, and the estimators that need no neural network."""

from ._set import CredalSet, Uncertainty

__all__ = ["CredalSet", "Uncertainty"]
