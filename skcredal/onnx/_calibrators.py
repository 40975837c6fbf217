"""A whole calibrator, from its input to its probabilities."""

from typing import Any

import numpy as np

from ..calibration._core.base import BaseCalibrator
from ..calibration._core.fold_models import AFTER_MEAN, BEFORE_MEAN
from ._classifiers import both_columns, from_proba
from ._dispatch import converts, trace
from ._graph import Tensor
from ._inputs import Rows
from ._steps import StepWriter


@converts(BaseCalibrator)
def _calibrator(model: BaseCalibrator, method: str, rows: Rows) -> Any:
    if method not in ("predict", "predict_proba"):
        return NotImplemented
    source = model._stages()[0]
    reader, n_classes = source._reader_, len(model.classes_)
    classifiers = source._fitted_models()
    if reader.method is None:
        parts = [rows.numbers()]
    else:
        parts = [trace(c, reader.method, rows) for c in classifiers]
    # The fold models' rows pass through the map together.
    scores = np.concatenate([_all_columns(p, reader.is_logits) for p in parts])
    write = StepWriter(n_classes, has_noisy_ties=not rows.graph.is_exact)
    proba = write(model._score_steps(), scores)
    # A graph cannot raise an error, and a table would turn NaN into a number.
    total = write(reader.as_step(), scores).proba.sum(1, keepdims=True)
    is_valid = (total > 0.5) & ~np.isnan(scores).any(1, keepdims=True)
    proba = np.where(is_valid, proba, np.nan)
    if len(parts) > 1:
        logs = write(BEFORE_MEAN, proba).reshape(len(parts), -1, n_classes)
        proba = write(AFTER_MEAN, logs.mean(axis=0))
    return from_proba(proba, method)


def _all_columns(scores: Tensor, is_logits: bool) -> Tensor:
    scores = scores if scores.ndim > 1 else scores[:, None]
    if scores.shape[1] > 1:
        return scores
    return scores * np.array([-0.5, 0.5]) if is_logits else both_columns(scores)
