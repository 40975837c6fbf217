"""What a fitted calibrator's map does to one class's probability."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ..calibration import BayesianBinning
from ..calibration._core.base import BaseCalibrator
from ..calibration._core.one_vs_rest import OneVsRestCalibrator


class Trace(NamedTuple):
    """The inputs and outputs of a map, and its bounds if it has any."""

    before: NDArray
    after: NDArray
    interval: tuple[NDArray, NDArray] | None


def trace_map(calibrator: BaseCalibrator, column: int) -> Trace:
    """Follow one class's probability from 0 to 1, with the rest shared equally."""
    n_classes, reader = len(calibrator.classes_), calibrator._reader_
    before = np.unique(
        np.r_[np.linspace(0, 1, 801)[1:-1], expit(np.linspace(-12, 12, 200))]
    )
    proba = np.outer(1 - before, np.ones(n_classes) / (n_classes - 1))
    proba[:, column] = before
    logits = np.log(proba)
    logits -= logits.mean(axis=1, keepdims=True)
    values = logits if reader.is_logits else proba
    scores = reader.read(values, columns=calibrator.classes_)
    if isinstance(calibrator, OneVsRestCalibrator):
        after = calibrator._one_vs_rest(scores)
    else:
        after = calibrator._apply_map(scores)
    if not calibrator._has_intervals:
        return Trace(before, after[:, column], None)
    lower, upper = calibrator._apply_intervals(scores, after)
    bounds = np.minimum(lower, after)[:, column], np.maximum(upper, after)[:, column]
    return Trace(before, after[:, column], bounds)


def map_bin_edges(calibrator: Any, column: int) -> NDArray:
    """Return the edges of a binning method as probabilities; BBQ has no one set."""
    if not hasattr(calibrator, "bin_edges_") or isinstance(calibrator, BayesianBinning):
        return np.empty(0)
    edges, n_classes = calibrator.bin_edges_, len(calibrator.classes_)
    if isinstance(calibrator, OneVsRestCalibrator):
        edges = edges[calibrator.map_index_[column if n_classes > 2 else 0]]
    if getattr(calibrator, "_on_log_odds", True):
        floor = np.exp(calibrator._reader_.log_floor) * calibrator._reader_.add_floor
        edges = expit(edges) * (1 + n_classes * floor) - floor
    if n_classes == 2 and not isinstance(calibrator, OneVsRestCalibrator):
        return np.r_[1 - edges, edges]
    return 1 - edges if n_classes == 2 and column == 0 else edges
