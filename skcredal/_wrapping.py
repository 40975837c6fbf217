"""What every estimator that wraps a classifier needs: tags, routing and fitting."""

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from ._sklearn_compat import check_method_params, safe_indexing
from ._unwrap import is_search
from ._validation import num_rows
from ._warnings import warn


def inherit_input_tags(tags: Tags, estimator: Any) -> Tags:
    """Accept whatever input the wrapped estimator accepts."""
    if hasattr(estimator, "__sklearn_tags__"):
        inner = get_tags(estimator)
        tags.input_tags = deepcopy(inner.input_tags)
        tags.non_deterministic = inner.non_deterministic
        if inner.classifier_tags is not None:
            tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
    return tags


def inherit_features(wrapper: Any, estimator: Any) -> None:
    """Copy what a fitted estimator knows of its input columns."""
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(estimator, name):
            setattr(wrapper, name, getattr(estimator, name))


def is_pairwise(estimator: Any) -> bool:
    """Say whether the columns of X are rows too, as in a precomputed kernel."""
    return hasattr(estimator, "__sklearn_tags__") and (
        get_tags(estimator).input_tags.pairwise
    )


def _route_name(index: int) -> str:
    return f"estimator_{index}" if index else "estimator"


def make_router(wrapper: Any, *estimators: Any, splitter: Any = None) -> MetadataRouter:
    """Route the metadata of `fit` to the wrapper, its estimator and its splitter."""
    router = MetadataRouter(owner=type(wrapper).__name__).add_self_request(wrapper)
    for index, estimator in enumerate(estimators):
        if not isinstance(estimator, str | FrozenEstimator):
            fit = MethodMapping().add(caller="fit", callee="fit")
            router.add(**{_route_name(index): estimator}, method_mapping=fit)
    if splitter is not None:
        split = MethodMapping().add(caller="fit", callee="split")
        router.add(splitter=splitter, method_mapping=split)
    return router


def _weight_arguments(estimator: Any) -> list[str]:
    """Name the arguments of `fit` that carry weights to every part that takes them.

    The list is empty if the classifier at the end takes none.
    """
    if isinstance(estimator, Pipeline):
        found = [
            [f"{name}__{argument}" for argument in _weight_arguments(step)]
            for name, step in estimator.steps
        ]
        return [name for names in found for name in names] if found[-1] else []
    if hasattr(estimator, "fit") and has_fit_parameter(estimator, "sample_weight"):
        return ["sample_weight"]
    if is_search(estimator):
        return _weight_arguments(estimator.estimator)
    # Voting and stacking ensembles take weights through **fit_params.
    members = getattr(estimator, "estimators", None)
    if members and all(
        member == "drop" or _weight_arguments(member) == ["sample_weight"]
        for _, member in members
    ):
        return ["sample_weight"]
    return []


def route_fit_params(
    wrapper: Any,
    estimator: Any,
    weight: NDArray | None,
    params: dict[str, Any],
    index: int = 0,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Divide the arguments of `fit` between the estimator and the splitter."""
    is_fixed = isinstance(estimator, str | FrozenEstimator)
    if get_config()["enable_metadata_routing"]:
        weights = {} if weight is None else {"sample_weight": weight}
        routed = process_routing(wrapper, "fit", **weights, **params)
        fit_params = {} if is_fixed else dict(routed[_route_name(index)].fit)
        split_params = dict(routed.splitter.split) if hasattr(wrapper, "cv") else {}
        is_weighted = any(value is weight for value in fit_params.values())
    else:
        fit_params, split_params = dict(params), {}
        if hasattr(wrapper, "cv") and "groups" in params:
            split_params["groups"] = fit_params.pop("groups")
            if not is_fixed and _takes_groups(estimator):
                fit_params["groups"] = params["groups"]
        if is_fixed and fit_params:
            raise TypeError(
                f"fit got the arguments {sorted(fit_params)}, but no classifier is "
                "fitted here to pass them to. Remove them."
            )
        names = [] if is_fixed or weight is None else _weight_arguments(estimator)
        fit_params = dict.fromkeys(names, weight) | fit_params
        is_weighted = bool(names)
    if weight is not None and not is_fixed and not is_weighted:
        warn(
            f"{type(estimator).__name__} takes no sample_weight, so it is fitted "
            f"without, and only {type(wrapper).__name__}'s own part of the fit is "
            "weighted. Repeat rows instead if the classifier should see the weights."
        )
    return fit_params, split_params


def _takes_groups(estimator: Any) -> bool:
    """Say whether an estimator splits the rows again, and keeps groups if told."""
    return is_search(estimator) or getattr(estimator, "_splits_by_groups", False)


def rows_that_count(estimator: Any, weight: NDArray | None) -> NDArray | None:
    """Return the rows of positive weight for a final fit, or None for all rows."""
    # A kernel keeps its columns, or the final model would refuse new rows.
    if weight is None or weight.all() or is_pairwise(estimator):
        return None
    return np.flatnonzero(weight)


def take_rows(estimator: Any, X: Any, rows: NDArray, train: NDArray) -> Any:
    """Select rows of X for an estimator that is fitted on the rows `train`."""
    if is_pairwise(estimator):
        X = np.asarray(X) if isinstance(X, list) else X
        X = safe_indexing(X, train, axis=1)
    return safe_indexing(X, rows)


def fit_on_rows(
    estimator: Any, X: Any, y: NDArray, rows: NDArray | None, params: dict[str, Any]
) -> Any:
    """Fit a clone of the estimator on some rows, or on all if `rows` is None."""
    if rows is not None:
        if is_pairwise(estimator) and np.shape(X)[1] != num_rows(X):
            raise ValueError(
                f"A precomputed kernel or distance must be square, got {np.shape(X)}."
            )
        params = check_method_params(X, params, rows)
        X, y = take_rows(estimator, X, rows, rows), y[rows]
    model = clone(estimator)
    model.fit(X, y, **params)
    return model
