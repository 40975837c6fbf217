"""Decisions through pipelines, searches and frozen estimators."""

from typing import Any

from numpy.typing import NDArray

from .._meta.unwrap import call_inner


def predict_abstain(model: Any, X: Any) -> NDArray:
    """Predict abstention through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted :class:`AbstainingClassifier`, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    ndarray of shape (n_samples,)
        True where the classifier declines to answer.
    """
    remedy = "Wrap it in AbstainingClassifier."
    return call_inner(model, "predict_abstain", X, remedy=remedy)
