"""Displays in scikit-learn's style. Drawing needs the extra ``plot`` (matplotlib)."""

from ._calibration_map import CalibrationMapDisplay
from ._interval import CredalIntervalDisplay
from ._monitor import MonitorDisplay
from ._ranking import CalibratorRankingDisplay
from ._rejection import RejectionCurveDisplay
from ._reliability import ReliabilityDisplay
from ._segments import WorstSegmentsDisplay
from ._simplex import SimplexDisplay

__all__ = [
    "CalibrationMapDisplay",
    "CalibratorRankingDisplay",
    "CredalIntervalDisplay",
    "MonitorDisplay",
    "RejectionCurveDisplay",
    "ReliabilityDisplay",
    "SimplexDisplay",
    "WorstSegmentsDisplay",
]
