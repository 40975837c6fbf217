"""Noticing that the rows have changed, and adjusting to new class frequencies."""

from ._detection import shift_test
from ._prior import adjust_to_prior, estimate_prior

__all__ = ["adjust_to_prior", "estimate_prior", "shift_test"]
