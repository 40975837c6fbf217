"""Calibrated probabilities and credal prediction for scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _migrations as _migrations
from . import active, calibration, metrics, novelty, plot, shift
from .calibration import (
    BayesianBinning,
    BetaCalibration,
    BinwiseTemperatureScaling,
    CalibratorCV,
    CenteredScaling,
    EnsembleTemperatureScaling,
    GaussianProcessCalibration,
    HistogramBinning,
    IMaxBinning,
    IsotonicCalibration,
    MatrixScaling,
    Multicalibration,
    OnlineCalibration,
    PlattScaling,
    SplineCalibration,
    TemperatureScaling,
    VectorScaling,
    VennAbers,
)
from .credal import CredalEnsembleClassifier, CredalSet
from .credal._predict import (
    explain_novelty,
    predict_credal_set,
    predict_interval,
    predict_novelty,
    predict_set,
    predict_uncertainty,
)
from .decision import (
    AbstainingClassifier,
    ConformalClassifier,
    predict_abstain,
    predict_action,
)
from .novelty import DistanceAwareClassifier

if TYPE_CHECKING:
    from .credal._polytope import CredalPolytope
    from .crenet import CreNetClassifier, DeepEnsembleClassifier

__version__ = "0.3.0"

__all__ = [
    "AbstainingClassifier",
    "BayesianBinning",
    "BetaCalibration",
    "BinwiseTemperatureScaling",
    "CalibratorCV",
    "CenteredScaling",
    "ConformalClassifier",
    "CreNetClassifier",
    "CredalEnsembleClassifier",
    "CredalPolytope",
    "CredalSet",
    "DeepEnsembleClassifier",
    "DistanceAwareClassifier",
    "EnsembleTemperatureScaling",
    "GaussianProcessCalibration",
    "HistogramBinning",
    "IMaxBinning",
    "IsotonicCalibration",
    "MatrixScaling",
    "Multicalibration",
    "OnlineCalibration",
    "PlattScaling",
    "SplineCalibration",
    "TemperatureScaling",
    "VectorScaling",
    "VennAbers",
    "active",
    "calibration",
    "explain_novelty",
    "metrics",
    "novelty",
    "plot",
    "predict_abstain",
    "predict_action",
    "predict_credal_set",
    "predict_interval",
    "predict_novelty",
    "predict_set",
    "predict_uncertainty",
    "shift",
    "trusted_types",
]

# These load torch or cvxpy, so they are imported on first use.
_LAZY = {
    "CredalPolytope": ".credal._polytope",
    "CreNetClassifier": ".crenet",
    "DeepEnsembleClassifier": ".crenet",
}
# Saved models hold these too. They are names, so that listing them loads no torch.
_ALSO_SAVED = (
    "scipy.sparse._csr.csr_array",
    "skcredal._meta.relabel.RelabelledClassifier",
    "skcredal._meta.source.ScoreClassifier",
    "skcredal.calibration._centered.CentroidScaling",
    "skcredal.calibration._core.fold_models.FoldAverage",
    "skcredal.calibration._uncalibrated.Uncalibrated",
    "skcredal.crenet._classifier.CreNetClassifier",
    "skcredal.crenet._deep_ensemble.DeepEnsembleClassifier",
)


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name], __name__), name)
    if name == "onnx":
        return import_module(".onnx", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def trusted_types() -> list[str]:
    """List the classes that a saved skcredal model can hold, for skops to trust.

    They hold only data, so loading one runs none of the file's code. Pass the list as
    ``trusted`` to ``skops.io.load``, or as ``skops_trusted_types`` to MLflow.

    Returns
    -------
    list of str
        Full class names. Add those of any wrapped model that skops does not know.
    """
    members = [globals().get(name) for name in __all__]
    classes = [m for m in members if isinstance(m, type) and hasattr(m, "fit")]
    return sorted({*(f"{c.__module__}.{c.__name__}" for c in classes), *_ALSO_SAVED})


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
