"""Post-hoc calibration of a classifier's scores."""

from ._bbq import BayesianBinning
from ._beta import BetaCalibration
from ._binwise_temperature import BinwiseTemperatureScaling
from ._centered import CenteredScaling
from ._ensemble_temperature import EnsembleTemperatureScaling
from ._from_json import from_json
from ._gaussian_process import GaussianProcessCalibration
from ._histogram import HistogramBinning
from ._imax import IMaxBinning
from ._isotonic import IsotonicCalibration
from ._linear import MatrixScaling, VectorScaling
from ._multicalibration import Multicalibration
from ._online import OnlineCalibration
from ._platt import PlattScaling
from ._selection import CalibratorCV
from ._spline import SplineCalibration
from ._temperature import TemperatureScaling
from ._venn_abers import VennAbers

__all__ = [
    "BayesianBinning",
    "BetaCalibration",
    "BinwiseTemperatureScaling",
    "CalibratorCV",
    "CenteredScaling",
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
    "from_json",
]
