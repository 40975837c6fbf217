"""Metrics for calibration, uncertainty and set-valued predictions."""

from ._calibration import (
    binary_ece,
    brier_decomposition,
    classwise_ece,
    maximum_calibration_error,
    top_label_ece,
)
from ._credal import accuracy_rejection_curve, ood_scores, set_accuracy
from ._report import calibration_report
from ._resampling import bootstrap_interval, calibration_test
from ._scorers import get_scorer, get_scorer_names
from ._segments import worst_segments

__all__ = [
    "accuracy_rejection_curve",
    "binary_ece",
    "bootstrap_interval",
    "brier_decomposition",
    "calibration_report",
    "calibration_test",
    "classwise_ece",
    "get_scorer",
    "get_scorer_names",
    "maximum_calibration_error",
    "ood_scores",
    "set_accuracy",
    "top_label_ece",
    "worst_segments",
]
