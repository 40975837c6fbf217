"""Seeing through pipelines, searches and frozen estimators."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._utils.sklearn_compat import BaseSearchCV
from .relabel import RelabelledClassifier


def is_estimator(value: Any) -> bool:
    """Tell an estimator from a class, or from a placeholder such as "drop"."""
    return hasattr(value, "get_params") and not isinstance(value, type)


def clone_estimator(value: Any) -> Any:
    """Clone an estimator, also if it or a part copies its parameters, as CatBoost does.

    scikit-learn's `clone` takes such a copy for a change, and refuses.
    """
    try:
        return clone(value, safe=False)
    except RuntimeError:
        return rebuild(value)


def rebuild(value: Any) -> Any:
    """Make a new estimator, or list of them, from clones of its parts."""
    if isinstance(value, list | tuple):
        return type(value)(map(clone_estimator, value))
    params = value.get_params(deep=False)
    return type(value)(**{k: clone_estimator(v) for k, v in params.items()})


def is_sampler(step: Any) -> bool:
    """Say whether a step changes the rows during `fit`, as in imbalanced-learn."""
    return hasattr(step, "fit_resample")


def nested_estimators(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield an estimator and all that it would fit, each with its parameter name."""
    yield "", model
    if is_estimator(model):
        for name, value in model.get_params().items():
            if is_estimator(value) and not isinstance(model, FrozenEstimator):
                yield name, value


def _inner(model: Any) -> Any:
    """Return the one estimator whose scores a wrapper passes on, else None."""
    if isinstance(model, FrozenEstimator | RelabelledClassifier):
        return model.estimator
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return getattr(model, "estimator_", model.estimator)
    # The searches of some packages have no base class, but once fitted they hold the
    # model that predicts where scikit-learn's do.
    unfitted = model.estimator if isinstance(model, BaseSearchCV) else None
    return getattr(model, "best_estimator_", unfitted)


def final_estimator(model: Any) -> Any:
    """Return the estimator inside all the wrappers, fitted or not."""
    while (inner := _inner(model)) is not None:
        model = inner
    return model


def has_method(model: Any, method: str) -> bool:
    """Say whether the estimator inside all the wrappers offers `method`."""
    return hasattr(final_estimator(model), method)


def take_apart(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers that a fitted model applies, and its final estimator."""
    transformers = []
    while (inner := _inner(model)) is not None:
        if isinstance(model, Pipeline):
            transformers += [
                step
                for _, step in model.steps[:-1]
                if step not in (None, "passthrough") and not is_sampler(step)
            ]
        elif isinstance(model, BaseSearchCV):
            check_is_fitted(model)
            if not hasattr(model, "best_estimator_"):
                raise ValueError(
                    f"This {type(model).__name__} kept no best estimator to predict "
                    "with. Fit it with refit=True."
                )
        model = inner
    return transformers, model


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the fitted estimator inside all the wrappers, and `X` as it sees it."""
    transformers, model = take_apart(model)
    for step in transformers:
        X = step.transform(X)
    return model, X


def call_inner(model: Any, method: str, X: Any, *, remedy: str, **options: Any) -> Any:
    """Call a method of the estimator inside all the wrappers, or name the remedy."""
    if not has_method(model, method):
        name = type(final_estimator(model)).__name__
        raise TypeError(f"{name} has no {method}. {remedy}")
    model, X = unwrap(model, X)
    return getattr(model, method)(X, **options)
