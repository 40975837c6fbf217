"""Dividing the arguments of a wrapper's `fit` between its classifier and splitter."""

from typing import Any, NamedTuple

from numpy.typing import NDArray
from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing

from .._utils.sklearn_compat import BaseSearchCV
from .._utils.warnings import warn
from .arguments import (
    ROW_ARGUMENTS,
    argument_names,
    ignores_groups,
    resamples,
    routing_of,
)
from .unwrap import is_sampler, nested_estimators
from .wrapper import WrapperMixin, is_fixed, route_name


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
