"""Post-hoc calibration of a classifier's scores."""

from ._temperature import TemperatureScaling

__all__ = ["TemperatureScaling"]
