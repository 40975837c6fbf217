"""How the arguments of a wrapper's `fit` reach its classifier and its splitter.

With metadata routing enabled, that is all scikit-learn's doing. Without it, an argument
goes by name where names reach everything that takes it, as ``step__name`` does in a
pipeline. Where they do not, that one fit uses scikit-learn's routing, with every
request switched on.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import BaseCrossValidator, BaseShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from .._utils.sklearn_compat import BaseSearchCV
from .._utils.warnings import warn
from .folds import is_default
from .unwrap import is_estimator, is_sampler, nested_estimators
from .wrapper import WrapperMixin, is_fixed, route_name

ROW_ARGUMENTS = ("sample_weight", "groups")


class FitArguments(NamedTuple):
    """The keyword arguments of a classifier's `fit`."""

    values: dict[str, Any]
    needs_routing: bool = False
    """Whether they arrive only if metadata routing is switched on for that fit."""


def route_fit_params(
    wrapper: WrapperMixin,
    estimator: Any,
    weight: NDArray | None,
    params: dict[str, Any],
    index: int = 0,
) -> tuple[FitArguments, dict[str, Any]]:
    """Return the arguments for one wrapped classifier, and those for the splitter."""
    given = params if weight is None else params | {"sample_weight": weight}
    splits_rows = wrapper._splitter() is not None
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(wrapper, "fit", **given)
        values = {} if is_fixed(estimator) else dict(routed[route_name(index)].fit)
        for name in set(ROW_ARGUMENTS) & set(values):
            if resamples(estimator) and argument_names(estimator, name) == []:
                del values[name]
        arguments = FitArguments(values)
        split_params = dict(routed.splitter.split) if splits_rows else {}
    else:
        arguments = _route_by_name(estimator, given)
        has_groups = splits_rows and "groups" in params
        split_params = {"groups": params["groups"]} if has_groups else {}

    if not is_fixed(estimator):
        names = {name.rpartition("__")[2] for name in arguments.values}
        is_weighted = "sample_weight" in names or any(
            value is weight for value in arguments.values.values()
        )
        if weight is not None and not is_weighted:
            _warn_unweighted(wrapper, estimator)
        if params.get("groups") is not None:
            _warn_if_groups_are_lost(estimator, arguments)
    return arguments, split_params


def _route_by_name(estimator: Any, given: dict[str, Any]) -> FitArguments:
    if is_fixed(estimator):
        if extra := sorted(set(given) - set(ROW_ARGUMENTS)):
            raise TypeError(
                f"fit got the arguments {extra}, but no classifier is fitted here to "
                "pass them to. Remove them."
            )
        return FitArguments({})
    routes = {}
    for name, value in given.items():
        if name not in ROW_ARGUMENTS:
            # An argument that nothing declares is left for the classifier to judge.
            names = [] if "__" in name else argument_names(estimator, name)
            routes[name] = [name] if names == [] else names
        elif value is not None and (names := argument_names(estimator, name)) != []:
            routes[name] = names
    if None in routes.values() and routing_of(estimator) is not None:
        return FitArguments({name: given[name] for name in routes}, needs_routing=True)
    values = {key: given[name] for name, keys in routes.items() for key in keys or ()}
    # What the user addressed to one step comes before what is meant for all.
    return FitArguments(values | {k: v for k, v in given.items() if "__" in k})


def _warn_unweighted(wrapper: WrapperMixin, estimator: Any) -> None:
    cause = "resamples the rows, so it " if resamples(estimator) else ""
    warn(
        f"{type(estimator).__name__} {cause}takes no sample_weight. It is fitted "
        f"without, and only {type(wrapper).__name__}'s own part of the fit is "
        "weighted. Repeat rows instead if the classifier should see the weights."
    )


def _warn_if_groups_are_lost(estimator: Any, arguments: FitArguments) -> None:
    """Warn once of a part that holds rows out without keeping groups together."""
    is_passed = any(name.endswith("groups") for name in arguments.values)
    for _, part in nested_estimators(estimator):
        if isinstance(part, BaseSearchCV) and ignores_groups(part.cv):
            warn(
                f"The cv of the wrapped {type(part).__name__} ignores groups, so it "
                "tunes on rows of groups that it trained on. Give it a splitter such "
                "as StratifiedGroupKFold."
            )
            return
        if (
            isinstance(part, Pipeline)
            and any(is_sampler(step) for _, step in part.steps)
            and argument_names(part.steps[-1][1], "groups") != []
        ):
            warn(
                "groups cannot pass a resampler, so the last step of the pipeline "
                "splits the rows without them. Move the resampler inside that step."
            )
            return
    if not is_passed and argument_names(estimator, "groups") is None:
        warn(
            f"groups cannot reach the inside of {type(estimator).__name__}, since one "
            "of its parts does not support metadata routing. Put the part that splits "
            "the rows in a Pipeline, or wrap it directly."
        )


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
    if is_default(cv):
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
