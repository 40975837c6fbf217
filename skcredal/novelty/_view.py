"""The table that distances are taken on, given a classifier and its input."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from .._meta.unwrap import _inner, is_sampler
from .._meta.wrapper import WrapperMixin
from .._utils.validation import to_numpy


def preprocessing(model: Any) -> list[Any]:
    """List the transformers that a fitted model applies before its last step.

    Those of a frozen model come frozen. Of several fold models, the first counts.
    """
    steps, is_frozen = [], False
    while model is not None:
        is_frozen |= isinstance(model, FrozenEstimator)
        if isinstance(model, Pipeline):
            steps += [
                FrozenEstimator(step) if is_frozen and learns(step) else step
                for _, step in model.steps[:-1]
                if step not in (None, "passthrough") and not is_sampler(step)
            ]
        is_ours = isinstance(model, WrapperMixin)
        model = next(iter(model._fitted_models()), None) if is_ours else _inner(model)
    return steps


def learns(step: Any) -> bool:
    """Say whether a transformer's output depends on the rows that it is fitted to."""
    has_tags = hasattr(step, "__sklearn_tags__")
    return not isinstance(step, FrozenEstimator) and (
        not has_tags or get_tags(step).requires_fit
    )


def apply_steps(steps: list[Any], X: Any) -> Any:
    """Transform X by each fitted step in turn."""
    for step in steps:
        X = step.transform(X)
    return X


def as_table(X: Any) -> Any:
    """Flatten images and the like, and refuse what has no columns."""
    X = to_numpy(X)
    is_texts = isinstance(X, list | tuple) and len(X) and isinstance(X[0], str)
    if isinstance(X, dict) or is_texts or getattr(X, "ndim", 2) < 2:
        raise ValueError(
            "Distances need a table, but the classifier's last step gets rows without "
            "columns, such as texts. Pass a transformer as features, for example "
            "features=TfidfVectorizer(). Reshape your data if it is one row."
        )
    if isinstance(X, np.ndarray) and X.ndim > 2:
        return X.reshape(len(X), -1)
    return X
