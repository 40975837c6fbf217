"""How weights, groups and fit parameters travel while metadata routing is off.

Without routing, a pipeline takes ``step__name``, a search passes on all but
``groups``, and scikit-learn's other wrappers pass on little or nothing. So an
argument goes by name where a name can reach everything that takes it. Otherwise that
one fit uses scikit-learn's routing, with every request switched on.
"""

from contextlib import suppress
from numbers import Integral
from typing import Any

from sklearn.base import is_classifier
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import BaseCrossValidator, BaseShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._utils.sklearn_compat import BaseSearchCV
from .unwrap import is_estimator, is_sampler, nested_estimators
from .wrapper import WrapperMixin

ROW_ARGUMENTS = ("sample_weight", "groups")


def argument_names(estimator: Any, name: str) -> list[str] | None:
    """List the arguments of `fit` that carry `name` to every part that takes it.

    The list is empty if nothing takes it, or for weights if the classifier does not.
    The result is None if only metadata routing can reach them all.
    """
    if not hasattr(estimator, "fit") or isinstance(estimator, FrozenEstimator):
        return []
    if isinstance(estimator, Pipeline):
        return _pipeline_names(estimator, name)
    if isinstance(estimator, BaseSearchCV):
        inner = argument_names(estimator.estimator, name)
        if name != "groups":
            return inner
        if inner is None or "groups" in inner:
            return None
        return inner if ignores_groups(estimator.cv) else ["groups", *inner]
    if has_fit_parameter(estimator, name):
        return [name]
    if isinstance(estimator, WrapperMixin):
        is_taken = (name == "groups" and estimator._splitter() is not None) or any(
            argument_names(model, name) != [] for model in estimator._wrapped()
        )
        return [name] if is_taken else []
    return _other_wrapper_names(estimator, name)


def _pipeline_names(pipeline: Pipeline, name: str) -> list[str] | None:
    names: list[str] = []
    inner: list[str] | None = []
    needs_routing = is_resampled = False
    for label, step in pipeline.steps:
        # After a resampler, there is no longer one value for each row.
        is_resampled |= is_sampler(step) and name in ROW_ARGUMENTS
        inner = [] if is_resampled else argument_names(step, name)
        needs_routing |= inner is None
        names += [f"{label}__{argument}" for argument in inner or ()]
    if name == "sample_weight" and inner == []:
        return []
    return None if needs_routing and not is_resampled else names


def _other_wrapper_names(estimator: Any, name: str) -> list[str] | None:
    _, *parts = (part for _, part in nested_estimators(estimator))
    if name == "sample_weight":
        found = [argument_names(p, name) for p in parts if _is_classifier(p)]
        if not found or [] in found:
            return []
        is_committee = isinstance(estimator, VotingClassifier | StackingClassifier)
        if is_committee and all(names == [name] for names in found):
            return [name]
    routing = routing_of(estimator)
    if not isinstance(routing, MetadataRouter):
        return []
    is_taken = routing.consumes("fit", [name]) or any(
        has_fit_parameter(part, name) for part in parts if hasattr(part, "fit")
    )
    return None if is_taken else []


def _is_classifier(part: Any) -> bool:
    return hasattr(part, "__sklearn_tags__") and is_classifier(part)


def routing_of(estimator: Any) -> Any:
    """Return an estimator's routing, or None if it, or a part, does not support it."""
    try:
        return get_routing_for_object(estimator)
    except NotImplementedError:
        return None


def ignores_groups(cv: Any) -> bool:
    """Say whether scikit-learn makes the splits of `cv` without regard to groups."""
    if cv is None or isinstance(cv, Integral):
        return True
    is_stock = isinstance(cv, BaseCrossValidator | BaseShuffleSplit) and (
        type(cv).__module__.startswith("sklearn.")
    )
    return is_stock and not get_routing_for_object(cv).consumes("split", ["groups"])


def resamples(estimator: Any) -> bool:
    """Say whether a pipeline anywhere in an estimator has a resampler."""
    return any(is_sampler(part) for _, part in nested_estimators(estimator))


def request_everywhere(model: Any, names: list[str]) -> None:
    """Make every part of an unfitted model request those of `names` that it takes.

    Routing must be on. A name such as ``step__marks`` goes to that step alone.
    """
    for path, part in nested_estimators(model):
        steps = [step for step in path.split("__") if step not in ("", "estimator")]
        requests = {}
        for name in names:
            *prefix, argument = name.split("__")
            is_addressed = prefix in ([], steps) and hasattr(part, "set_fit_request")
            if is_addressed and has_fit_parameter(part, argument):
                requests[argument] = name
        if requests:
            part.set_fit_request(**requests)
        if "sample_weight" in names:
            _request_weighted_scores(part)


def _request_weighted_scores(part: Any) -> None:
    def weighted(scoring: Any) -> Any:
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        if isinstance(scoring, dict):
            return {name: weighted(scorer) for name, scorer in scoring.items()}
        if isinstance(scoring, str) and scoring in get_scorer_names():
            scoring = get_scorer(scoring)
        if hasattr(scoring, "set_score_request"):
            # Some `score` methods take no weights, and refuse a request for them.
            with suppress(TypeError):
                scoring.set_score_request(sample_weight=True)
        return scoring

    if isinstance(part, FrozenEstimator) or not is_estimator(part):
        return
    weighted(part)
    if isinstance(part, LogisticRegressionCV) and part.scoring in (None, "warn"):
        # Its default scorer cannot take a request until it is named.
        part.set_params(scoring="accuracy")
    if not isinstance(part, WrapperMixin) and "scoring" in part.get_params(deep=False):
        part.set_params(scoring=weighted(part.scoring))
