"""Credal predictions and actions through pipelines, searches and frozen estimators."""

from functools import partial
from typing import Any

from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from .._meta.responses import classifier_proba
from .._meta.unwrap import call_inner, final_estimator, has_method
from .._meta.wrapper import check_order_of_columns
from .._utils.chunks import input_chunks, stack_chunks
from .._utils.probabilities import normalize_rows
from .._utils.validation import num_rows
from ._decision import cheapest_on_average, check_costs
from ._set import CredalSet, Uncertainty

RULES = ("expected", "maximin", "maximax")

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


def cheapest_actions(model: Any, X: Any, costs: ArrayLike, rule: str) -> NDArray:
    """Return the index of the action that one of the `RULES` takes in each row."""
    name = type(final_estimator(model)).__name__
    if rule != "expected" and not has_method(model, "predict_credal_set"):
        raise TypeError(
            f"rule={rule!r} needs a credal classifier, but {name} gives no sets. Use "
            'rule="expected", or wrap it in DistanceAwareClassifier.'
        )
    if rule == "expected" and not hasattr(model, "predict_proba"):
        raise TypeError(
            f"{name} has no predict_proba to weigh the costs by. Wrap it in a "
            "calibrator, such as CalibratorCV."
        )
    check_is_fitted(model)
    check_order_of_columns(model, X)
    table = check_costs(costs, len(model.classes_), model.classes_)

    def choose(rows: Any) -> NDArray:
        if rule != "expected":
            return getattr(predict_credal_set(model, rows), rule)(table)
        return cheapest_on_average(normalize_rows(classifier_proba(model, rows)), table)

    chunks = input_chunks(X, 64 * sum(table.shape))
    return stack_chunks(map(choose, chunks), num_rows(X))


def explain_novelty(model: Any, X: Any) -> NDArray:
    """Explain novelty through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted distance-aware classifier, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        Each column's share in why the row is unfamiliar. The columns are those that
        reach the distance-aware classifier, so put a pipeline's transformers inside it
        to get the columns of `X`.
    """
    remedy = "Wrap it in DistanceAwareClassifier, or use a distance-aware CreNet."
    return call_inner(model, "explain_novelty", X, remedy=remedy)
