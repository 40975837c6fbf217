"""Free functions that reach a credal estimator through scikit-learn's wrappers."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

if TYPE_CHECKING:
    from .credal import CredalSet, Uncertainty


def is_search(model: Any) -> bool:
    """Recognise a hyper-parameter search, also one from another package."""
    return hasattr(model, "best_estimator_") or (
        hasattr(model, "refit")
        and hasattr(model, "n_jobs")
        and hasattr(model, "scoring")
    )


def _inner(model: Any) -> Any:
    """Return what a pipeline, search or frozen estimator predicts with, else None."""
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if is_search(model):
        return getattr(model, "best_estimator_", getattr(model, "estimator", None))
    return None


def final_estimator(model: Any) -> Any:
    """Return the estimator inside all the wrappers, fitted or not."""
    while (inner := _inner(model)) is not None:
        model = inner
    return model


def has_method(model: Any, method: str) -> bool:
    """Say whether the estimator inside all the wrappers offers `method`."""
    return hasattr(final_estimator(model), method)


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the fitted estimator inside all the wrappers, and `X` as it sees it."""
    while (inner := _inner(model)) is not None:
        if isinstance(model, Pipeline):
            for _, step in model.steps[:-1]:
                # The samplers of imbalanced-learn act in fit only.
                is_sampler = hasattr(step, "fit_resample")
                if step not in (None, "passthrough") and not is_sampler:
                    X = step.transform(X)
        elif not isinstance(model, FrozenEstimator):
            check_is_fitted(model)
            if not hasattr(model, "best_estimator_"):
                raise ValueError(
                    f"This {type(model).__name__} kept no best estimator to predict "
                    "with. Fit it with refit=True."
                )
        model = inner
    return model, X


def _call(model: Any, method: str, X: Any, **options: Any) -> Any:
    if not has_method(model, method):
        remedy = (
            "Wrap it in AbstainingClassifier."
            if method == "predict_abstain"
            else "Use a credal classifier such as CreNetClassifier, or wrap it in "
            "CredalEnsembleClassifier."
        )
        name = type(final_estimator(model)).__name__
        raise TypeError(f"{name} has no {method}. {remedy}")
    model, X = unwrap(model, X)
    return getattr(model, method)(X, **options)


def predict_credal_set(model: Any, X: Any) -> "CredalSet":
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


def predict_uncertainty(
    model: Any, X: Any, measure: str | None = None
) -> "Uncertainty":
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
        A fitted credal classifier, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        A boolean mask of the classes that no other class beats.
    """
    return _call(model, "predict_set", X)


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
    return _call(model, "predict_abstain", X)
