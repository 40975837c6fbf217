"""Combining the predictions of the folds' classifiers, and their credal sets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from ..._meta.responses import classifier_proba
from ..._utils.numerics import clip_proba
from ..._utils.state import VersionedMixin
from .steps import Chain, Clip, Elementwise, Softmax

# The fold models' probabilities are averaged between these two steps.
BEFORE_MEAN = Chain(Clip(), Elementwise("log"))
AFTER_MEAN = Chain(Softmax(), Clip())

# Closer to 1 than this, a float64 no longer holds a probability's log-odds.
_EDGE = 1e-15


class FoldAverage(VersionedMixin, ClassifierMixin, BaseEstimator):
    """The mean of the fold models, without calibration: a baseline to compare with.

    Parameters
    ----------
    estimators : list of classifiers
        The fitted classifiers, which all know the same classes.
    """

    def __init__(self, estimators: list[Any]) -> None:
        self.estimators = estimators

    def __sklearn_is_fitted__(self) -> bool:
        return True

    @property
    def classes_(self) -> NDArray:
        return self.estimators[0].classes_

    def fit(self, X: Any, y: Any) -> None:
        """Refuse, since the classifiers belong to a fitted calibrator."""
        raise TypeError("Fit the calibrator, or a clone of its `estimator`, instead.")

    @available_if(lambda self: hasattr(self.estimators[0], "predict_proba"))
    def predict_proba(self, X: Any) -> NDArray:
        """Return the mean of the classifiers' probabilities."""
        return np.mean([classifier_proba(m, X) for m in self.estimators], axis=0)

    @available_if(lambda self: hasattr(self.estimators[0], "decision_function"))
    def decision_function(self, X: Any) -> NDArray:
        """Return the mean of the classifiers' decision functions."""
        return np.mean([m.decision_function(X) for m in self.estimators], axis=0)

    def predict(self, X: Any) -> NDArray:
        """Return the class with the highest mean score."""
        has_proba = hasattr(self, "predict_proba")
        scores = self.predict_proba(X) if has_proba else self.decision_function(X)
        best = scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(int)
        return np.asarray(self.classes_)[best]


def pool_probabilities(proba: NDArray) -> NDArray:
    """Return the softmax of the mean log-probability over the first axis."""
    return AFTER_MEAN(BEFORE_MEAN(proba).mean(axis=0))


def pool_one_vs_rest(proba: NDArray) -> NDArray:
    """Pool each class against the rest, as `pool_probabilities` does two classes."""
    return clip_proba(expit(logit(clip_proba(proba)).mean(axis=0)))


def pool_bounds(
    lower: NDArray, upper: NDArray, proba: NDArray
) -> tuple[NDArray, NDArray]:
    """Move each fold model's bounds to the pooled prediction, and average them."""
    pooled = pool_probabilities(proba)
    lower, upper = (move_bound(b, proba, pooled).mean(axis=0) for b in (lower, upper))
    return np.minimum(lower, pooled), np.maximum(upper, pooled)


def move_bound(bound: NDArray, before: NDArray, after: NDArray) -> NDArray:
    """Keep a bound's log-odds distance to a prediction that has moved.

    A bound that equalled the prediction still does; otherwise 0 and 1 stay.
    """
    start, end = (logit(np.clip(p, _EDGE, 1 - _EDGE)) for p in (before, after))
    is_point = np.abs(bound - before) <= 1e-12 * before
    return np.where(is_point, after, expit(logit(bound) + (end - start)))
