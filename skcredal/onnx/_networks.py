"""The built-in networks.

torch's layers cannot be traced, so they are restated here, on tensors of the shape
(n_members, n_rows, n_units). What comes before and after them is the estimators' code.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from .._utils.numerics import softmax, softplus
from .._utils.table import Table
from ..credal._bounds import intersection_probability, tighten
from ..crenet import CreNetClassifier, DeepEnsembleClassifier
from ..crenet._base import BaseNetworkEnsemble
from ..crenet._bounds import ensemble_bounds
from ..crenet._heads import EPSILON
from ..crenet._layout import transform
from ..novelty._model import Views
from ._classifiers import from_proba
from ._credal import as_interval
from ._dispatch import converts
from ._graph import cannot_export
from ._inputs import Rows
from ._novelty import from_views, refuse_training_rows
from ._numpy import stored
from ._table import encode_table


class _Activations(NamedTuple):
    """The encoded rows, the last hidden layer, the logits, and CreNet's radii."""

    table: Table
    features: Any
    logits: Any
    radius: Any


@converts(CreNetClassifier)
def _crenet(model: CreNetClassifier, method: str, rows: Rows) -> Any:
    if method == "predict_set":
        return NotImplemented
    table, features, logits, radius = _forward(model, rows)
    rule = model.credal_set if method == "predict_interval" else "mean"
    spread = model._architecture.spread
    lower, upper = tighten(*ensemble_bounds(logits, radius, rule, spread))
    if method == "predict" and model.decision != "probability":
        return (lower if model.decision == "maximin" else upper).argmax(axis=1)
    if method in ("predict", "predict_proba"):
        return from_proba(intersection_probability(lower, upper), method)
    if not model.distance_aware or model._novelty is None:
        return np.stack([lower, upper], axis=2)
    refuse_training_rows(model, "call its set_params(distance_aware=False)")
    members = range(model._architecture.n_members)
    views = Views([table], [features[m] for m in members], [logits[m] for m in members])
    return from_views(model, method, views, lower, upper)


@converts(DeepEnsembleClassifier)
def _deep_ensemble(model: DeepEnsembleClassifier, method: str, rows: Rows) -> Any:
    if method == "predict_set":
        return NotImplemented
    members = member_probabilities(model, rows)
    proba = members.mean(axis=0)
    if model.combine == "product":
        proba = softmax(_member_logits(model, rows).mean(axis=0))
    if method != "predict_interval":
        return from_proba(proba, method)
    points = np.concatenate([members, proba[None]])
    return as_interval(points.min(axis=0), points.max(axis=0))


def member_probabilities(model: DeepEnsembleClassifier, rows: Rows) -> Any:
    """Return the probabilities of every member under every dropout mask."""
    return softmax(_member_logits(model, rows))


def _member_logits(model: DeepEnsembleClassifier, rows: Rows) -> Any:
    draws = range(model._architecture.n_draws) or [None]
    return np.concatenate([_forward(model, rows, draw).logits for draw in draws])


def _forward(
    model: BaseNetworkEnsemble, rows: Rows, draw: int | None = None
) -> _Activations:
    """Run all members in their own precision, under the dropout masks `draw`."""
    design = model._architecture
    if design.schema is None or design.layers is None:
        raise cannot_export(
            model,
            "it has a module of your own. Export the module with torch.onnx, and fit "
            "the built-in network on its features.",
        )
    weights = model.nets_[0].module_.get_weights()
    rows.graph.is_exact &= weights["head.weight"].dtype == np.float64
    table = encode_table(rows, design.schema)
    units = _embed(table, design, weights) * weights["backbone.scale"]
    for index in range(len(design.widths)):
        name = f"backbone.hidden.{index}"
        units = units @ weights[f"{name}.weight"].mT + weights[f"{name}.bias"].mT
        is_smooth = design.layers["activation"] == "silu"
        units = units * expit(units) if is_smooth else np.maximum(units, 0)
        if draw is not None:
            units = units * weights[f"backbone.dropouts.{index}.masks"][draw].mT

    output = units @ weights["head.weight"].mT
    if design.batch_norm:
        factor = weights["head.gain"] / np.sqrt(weights["head.variance"] + EPSILON)
        output = (output - weights["head.mean"][:, None]) * factor[:, None]
    output = (output + weights["head.bias"][:, None]).astype(np.float64)
    logits = output[..., : design.n_classes] * design.logit_factor
    radius = softplus(output[..., design.n_classes :]) if design.interval else None
    features = units.astype(np.float64)
    return _Activations(table, features, logits + design.logit_offsets, radius)


def _embed(table: Table, design: Any, weights: dict[str, Any]) -> Any:
    """Return the inputs of the first hidden layer, as `TableNetwork` lays them out."""
    layout, dtype = design.layout, weights["head.weight"].dtype
    inputs: Any = transform(table, stored(layout | {"terms": []}))
    dense = inputs["dense"].astype(dtype)
    parts = [dense * np.ones((design.n_members, 1, 1), dtype)]

    def side_by_side(vectors: Any) -> Any:
        return vectors.reshape(design.n_members, -1, np.prod(vectors.shape[2:]))

    if "backbone.numbers.weight" in weights:
        frequency, phase, mixture = (
            weights[f"backbone.numbers.{name}"].mT
            for name in ("frequency", "phase", "weight")
        )
        numbers = dense[:, : len(layout["numbers"])].T[:, :, None]
        mixed = np.cos(numbers * frequency + phase) @ mixture
        parts.append(side_by_side(mixed.transpose(0, 2, 1, 3)))
    if "levels" in inputs:
        vectors = stored(weights["backbone.levels.vectors"]).take(inputs["levels"], 1)
        parts.append(
            side_by_side(vectors * inputs["level_weights"][..., None].astype(dtype))
        )
    if len(layout["terms"]):
        entries = table.numeric[:, layout["terms"]]
        size = np.log1p(np.abs(entries) / layout["term_unit"]) / layout["term_norm"]
        size = np.where(np.isnan(entries), 0.0, np.sign(entries) * size)
        parts.append(size.astype(dtype) @ weights["backbone.terms.vectors"])
    return np.concatenate(parts, axis=2)
