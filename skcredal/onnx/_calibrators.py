"""A whole calibrator, from its input to its probabilities."""

import numpy as np

from ..calibration._core.base import BaseCalibrator
from ..calibration._core.fold_models import AFTER_MEAN, BEFORE_MEAN
from ..calibration._core.reader import check_width
from ._classifiers import classifier_scores
from ._graph import Prediction, Tensor, concatenate
from ._inputs import Input, as_matrix
from ._steps import StepWriter


def calibrator_prediction(model: BaseCalibrator, inputs: list[Input]) -> Prediction:
    """Return the probabilities; NaN for a row whose scores are no distribution."""
    source = model._stages()[0]
    reader, n_classes = source._reader_, len(model.classes_)
    classifiers = source._fitted_models()
    if reader.method is None:
        scores = _precomputed(inputs, n_classes, reader.is_logits)
    else:
        # The fold models' rows pass through the map together.
        parts = [classifier_scores(c, reader.method, inputs) for c in classifiers]
        scores = concatenate(parts, axis=0)
    write = StepWriter(n_classes, has_noisy_ties=reader.method == "predict_proba")
    proba = write(model._score_steps(), scores)
    # A graph cannot raise an error, and a table would turn NaN into a number.
    check = write(reader.as_step(), scores).proba.sum() + _nan_in(scores)
    proba = (check > 0.5).where(proba, np.nan)
    if len(classifiers) > 1:
        logs = write(BEFORE_MEAN, proba).reshape(len(classifiers), -1, n_classes)
        proba = write(AFTER_MEAN, logs.mean(axis=0, keepdims=False))
    return Prediction(proba)


def _nan_in(scores: Tensor) -> Tensor:
    return scores.is_nan().where(np.nan, 0.0).sum()


def _precomputed(inputs: list[Input], n_classes: int, is_logits: bool) -> Tensor:
    matrix = as_matrix(inputs, np.float64)
    check_width(np.empty((0, matrix.shape[1] or 0)), n_classes, "X")
    x = matrix.tensor
    if matrix.shape[1] == n_classes:
        return x
    return x * np.array([-0.5, 0.5]) if is_logits else concatenate([1.0 - x, x])
