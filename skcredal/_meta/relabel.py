"""A fold's model for classifiers that insist on the labels 0, 1, 2, ..."""

from typing import Any

from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if


class RelabelledClassifier(ClassifierMixin, BaseEstimator):
    """Show a classifier that was fitted on positions in `classes` with those labels.

    Pickles of fold ensembles name this class and module.
    """

    def __init__(self, estimator: Any, classes: NDArray) -> None:
        self.estimator = estimator
        self.classes = classes

    @property
    def classes_(self) -> NDArray:
        return self.classes

    def predict(self, X: Any) -> NDArray:
        return self.classes[self.estimator.predict(X).astype(int)]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> NDArray:
        return self.estimator.predict_proba(X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray:
        return self.estimator.decision_function(X)
