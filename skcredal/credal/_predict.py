"""Credal predictions through pipelines, searches and frozen estimators."""

from functools import partial
from typing import Any

from numpy.typing import NDArray

from .._meta.unwrap import call_inner
from ._set import CredalSet, Uncertainty

_call = partial(
    call_inner,
    remedy="Use a credal classifier such as CreNetClassifier, or wrap it in "
    "DistanceAwareClassifier or CredalEnsembleClassifier.",
)


def predict_credal_set(model: Any, X: Any) -> CredalSet:
    """Predict credal sets through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted credal classifier, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    CredalSet
        A set of class distributions for each row.
    """
    return _call(model, "predict_credal_set", X)


def predict_interval(model: Any, X: Any) -> NDArray:
    """Predict intervals through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted credal classifier, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    ndarray of shape (n_samples, n_classes, 2)
        The lower and upper probability of each class.
    """
    return _call(model, "predict_interval", X)


def predict_uncertainty(model: Any, X: Any, measure: str | None = None) -> Uncertainty:
    """Split uncertainty through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted credal classifier, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.
    measure : str, default=None
        A measure that the classifier offers, such as ``"entropy"`` or
        ``"hartley"``. By default, the classifier's own default.

    Returns
    -------
    Uncertainty
        The named tuple ``(total, aleatoric, epistemic)`` of arrays, in bits.
    """
    options = {} if measure is None else {"measure": measure}
    return _call(model, "predict_uncertainty", X, **options)


def predict_set(model: Any, X: Any) -> NDArray:
    """Predict class sets through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted conformal or credal classifier, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        A boolean mask: the conformal set, or for a credal classifier the classes that
        no other class beats.
    """
    remedy = "Wrap it in ConformalClassifier, or use a credal classifier."
    return call_inner(model, "predict_set", X, remedy=remedy)


def predict_novelty(model: Any, X: Any) -> NDArray:
    """Predict novelty through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted distance-aware classifier, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    ndarray of shape (n_samples,)
        The share of familiar rows that are less novel than each row, so a cut at 0.95
        flags 5% of familiar rows.
    """
    remedy = "Wrap it in DistanceAwareClassifier, or use a distance-aware CreNet."
    return call_inner(model, "predict_novelty", X, remedy=remedy)
