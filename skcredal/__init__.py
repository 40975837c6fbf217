"""Calibrated probabilities and credal prediction for scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._unwrap import (
    predict_abstain,
    predict_credal_set,
    predict_interval,
    predict_set,
    predict_uncertainty,
)
from .calibration import (
    BayesianBinning,
    BetaCalibration,
    BinwiseTemperatureScaling,
    EnsembleTemperatureScaling,
    GaussianProcessCalibration,
    HistogramBinning,
    IMaxBinning,
    IsotonicCalibration,
    MatrixScaling,
    PlattScaling,
    SplineCalibration,
    TemperatureScaling,
    VectorScaling,
    VennAbers,
)
from .credal import CredalSet

if TYPE_CHECKING:
    from .crenet import CreNetClassifier

__version__ = "0.1.0"

__all__ = [
    "BayesianBinning",
    "BetaCalibration",
    "BinwiseTemperatureScaling",
    "CreNetClassifier",
    "CredalSet",
    "EnsembleTemperatureScaling",
    "GaussianProcessCalibration",
    "HistogramBinning",
    "IMaxBinning",
    "IsotonicCalibration",
    "MatrixScaling",
    "PlattScaling",
    "SplineCalibration",
    "TemperatureScaling",
    "VectorScaling",
    "VennAbers",
    "predict_abstain",
    "predict_credal_set",
    "predict_interval",
    "predict_set",
    "predict_uncertainty",
]

# These load torch, cvxpy or matplotlib, so they are imported on first use.
_LAZY = {
    "CreNetClassifier": ".crenet",
    "DeepEnsembleClassifier": ".crenet",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
