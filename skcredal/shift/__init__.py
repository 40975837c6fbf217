"""Monitoring a deployed model, testing for shift, and adjusting to class shares."""

from ._detection import shift_test
from ._monitor import monitor
from ._prior import adjust_to_prior, estimate_prior

__all__ = ["adjust_to_prior", "estimate_prior", "monitor", "shift_test"]
