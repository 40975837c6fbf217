"""The built-in CreNet and deep ensemble, from their inputs to their predictions."""

import numpy as np

from ..crenet import CreNetClassifier, DeepEnsembleClassifier
from ..crenet._base import BaseNetworkEnsemble
from ._graph import Prediction, Tensor, concatenate, sigmoid, softmax
from ._inputs import Input
from ._network import Members
from ._novelty import vacuous_share
from ._scores import log_sum_of_others
from ._table import GraphTable, encode_table

Bounds = tuple[Tensor, Tensor]


def deep_ensemble_prediction(
    model: DeepEnsembleClassifier, inputs: list[Input]
) -> Prediction:
    """Return the probabilities."""
    table = _read(model, inputs)
    members = Members(model, table)
    draws = range(model._architecture.n_draws) or [None]
    logits = concatenate([members.run(draw).logits for draw in draws], axis=0)
    if model.combine == "product":
        proba = softmax(logits.mean(axis=0, keepdims=False))
    else:
        proba = softmax(logits).mean(axis=0, keepdims=False)
    return Prediction(_nan_if_infinite(proba, table))


def crenet_prediction(model: CreNetClassifier, inputs: list[Input]) -> Prediction:
    """Return the probabilities, the intervals, and what the decision maximises."""
    table, design = _read(model, inputs), model._architecture
    features, logits, radius = Members(model, table).run()
    assert radius is not None
    odds = logits - log_sum_of_others(logits, design.n_classes)
    lowers, uppers = sigmoid(odds - radius), sigmoid(odds + radius)
    lower, upper = _tighten(
        lowers.mean(axis=0, keepdims=False), uppers.mean(axis=0, keepdims=False)
    )
    proba = _intersection_probability(lower, upper)
    merit = {"probability": proba, "maximin": lower, "maximax": upper}[model.decision]

    if model.credal_set == "envelope":
        lower, upper = _tighten(*_envelope(lowers, uppers, odds, model))
    if model.distance_aware and model._novelty is not None:
        share = vacuous_share(model._novelty, table, features, upper)
        lower, upper = _tighten((1.0 - share) * lower, upper + share * (1.0 - upper))
    bounds = (_nan_if_infinite(b, table).reshape(0, 0, 1) for b in (lower, upper))
    return Prediction(_nan_if_infinite(proba, table), concatenate([*bounds]), merit)


def _read(model: BaseNetworkEnsemble, inputs: list[Input]) -> GraphTable:
    design, name = model._architecture, type(model).__name__
    if design.module is not None:
        raise TypeError(
            f"{name} with a module of your own cannot be exported to ONNX. Export the "
            "module with torch.onnx, and fit the built-in network on its features."
        )
    if design.schema is None:
        raise TypeError(
            f"This {name} cannot be exported to ONNX, as its layers are those of "
            "network state format 1. Fit it again."
        )
    return encode_table(inputs, design.schema)


def _nan_if_infinite(values: Tensor, table: GraphTable) -> Tensor:
    """Mark the rows that Python refuses, since a graph cannot raise an error."""
    is_infinite = abs(table.numeric) > np.finfo(np.float64).max
    return values + is_infinite.where(np.nan, 0.0).sum()


def _envelope(
    lowers: Tensor, uppers: Tensor, odds: Tensor, model: CreNetClassifier
) -> Bounds:
    """Span the members' intervals, and the spread of their log-odds."""
    design, spread = model._architecture, model._architecture.spread
    lower = lowers.min(axis=0, keepdims=False)
    upper = uppers.max(axis=0, keepdims=False)
    if spread is None or design.n_members == 1:
        return lower, upper
    mean = odds.mean(axis=0, keepdims=False)
    squares = (odds - mean).square().sum(axis=0, keepdims=False)
    variance = squares / (design.n_members - 1.0)
    half = ((variance + spread["mean_variance"]) / 2.0).sqrt() * spread["n_deviations"]
    half = half.minimum(spread["widest"])
    low = mean - half - mean.minimum(0.0).square() * spread["outward"]
    high = mean + half + mean.maximum(0.0).square() * spread["outward"]
    return lower.minimum(sigmoid(low)), upper.maximum(sigmoid(high))


def _tighten(lower: Tensor, upper: Tensor) -> Bounds:
    floor = upper - (upper.sum() - 1.0).maximum(0.0)
    cap = lower + (1.0 - lower.sum()).maximum(0.0)
    lower = lower.maximum(floor)
    return lower, upper.minimum(cap).maximum(lower)


def _intersection_probability(lower: Tensor, upper: Tensor) -> Tensor:
    width = upper - lower
    share = (1.0 - lower.sum()) / width.sum().maximum(1e-300)
    return lower + share.clip(0.0, 1.0) * width
