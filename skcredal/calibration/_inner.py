"""Calibrators that another calibrator fits on its own scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context

from .._chunks import stack_chunks
from .._warnings import quiet
from ._base import BaseCalibrator
from ._scores import Scores
from ._sources import name_inner_columns


def check_on_logits(calibrator: Any, name: str) -> None:
    """Refuse anything but a calibrator, or chain of them, that takes logits."""
    source = calibrator
    while isinstance(source, BaseCalibrator) and source.classes is None:
        source = source.estimator
    if source is calibrator or not (isinstance(source, str) and source == "logits"):
        raise ValueError(
            f'{name} must be a calibrator built on "logits", without `classes`, such '
            f'as TemperatureScaling("logits"); got {calibrator!r}.'
        )


def finite_logits(scores: Scores) -> NDArray:
    """Return all the rows' finite logits, without a copy if they were given so."""
    if scores.is_logits and not (scores.has_zeros or scores.add_floor):
        return scores.values
    dtype = scores.values.dtype if scores.values.size > 2**21 else np.float64
    return stack_chunks((c.logits(dtype) for _, c in scores.chunks()), len(scores))


def fit_inner(
    calibrator: BaseCalibrator,
    logits: NDArray,
    y: NDArray,
    weight: NDArray,
    **params: Any,
) -> BaseCalibrator:
    """Fit a clone on rows whose labels and weights were already checked."""
    model = name_inner_columns(calibrator, np.arange(logits.shape[1]))
    # Weights have reached this point, so no request for them is needed.
    with quiet(), config_context(enable_metadata_routing=False):
        return model.fit(logits, y, weight, **params)
