"""The peers' calibrators behind one interface: ``fit(source, X, y) -> predict``."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metaestimators import available_if

from .data import as_proba

Predict = Callable[[np.ndarray], np.ndarray]
Fit = Callable[[str, np.ndarray, np.ndarray], Predict]


class Echo(ClassifierMixin, BaseEstimator):
    """A classifier whose scores are its input."""

    def __init__(self, source: str) -> None:
        self.source = source

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes_ = np.unique(y)
        return self

    @available_if(lambda self: self.source == "logits")
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X[:, 1] - X[:, 0] if X.shape[1] == 2 else X

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(axis=1)]


def scikit_learn(method: str) -> Fit:
    def fit(source: str, X: np.ndarray, y: np.ndarray) -> Predict:
        frozen = FrozenEstimator(Echo(source).fit(X, y))
        # A frozen model is only scored, so one split serves, and suits rare classes.
        cv = [(np.arange(len(y)), np.arange(len(y)))]
        model = CalibratedClassifierCV(frozen, method=method, cv=cv)
        return model.fit(X, y).predict_proba

    return fit


def _on_proba(
    build: Callable[[], Any], method: str, binary_column: bool = False
) -> Fit:
    """Adapt a calibrator of probabilities; those that are given pass untouched."""

    def fit(source: str, X: np.ndarray, y: np.ndarray) -> Predict:
        def prepare(scores: np.ndarray) -> np.ndarray:
            proba = as_proba(source, scores) if source == "logits" else scores
            return proba[:, 1] if binary_column and proba.shape[1] == 2 else proba

        model = build()
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            model.fit(prepare(X), y)

        def predict(scores: np.ndarray) -> np.ndarray:
            proba = getattr(model, method)(prepare(scores))
            return np.c_[1 - proba, proba] if proba.ndim == 1 else proba

        return predict

    return fit


def probmetrics(name: str) -> Fit:
    def build() -> Any:
        from probmetrics.calibrators import get_calibrator
        from probmetrics.calibrators.splines import MLISplineCalibrator
        from probmetrics.calibrators.temperature_scaling import ETSCalibrator

        unnamed = {"spline": MLISplineCalibrator, "ets": ETSCalibrator}
        return unnamed[name]() if name in unnamed else get_calibrator(name)

    return _on_proba(build, "predict_proba")


def netcal(name: str, **options: Any) -> Fit:
    def build() -> Any:
        from netcal import binning, scaling

        return getattr(binning if hasattr(binning, name) else scaling, name)(**options)

    return _on_proba(build, "transform", binary_column=True)
