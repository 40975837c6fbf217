"""The members of a built-in network ensemble, from a table to their outputs.

Tensors have the shape (n_members, n_rows, n_units).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..crenet._architecture import Architecture
from ..crenet._base import BaseNetworkEnsemble
from ..crenet._heads import EPSILON
from ..crenet._tabular.layout import Layout
from ._graph import Tensor, concatenate, log1p, sigmoid, softplus
from ._table import GraphTable


class Outputs(NamedTuple):
    """The last hidden layer, the logits, and for CreNet their radii."""

    features: Tensor
    logits: Tensor
    radius: Tensor | None


class Members:
    """Writes the layers of a fitted ensemble."""

    def __init__(self, model: BaseNetworkEnsemble, table: GraphTable) -> None:
        self.design: Architecture = model._architecture
        assert self.design.layout and self.design.layers
        self.layout, self.layers = self.design.layout, self.design.layers
        self.weights = model.nets_[0].module_.get_weights()
        self.graph = table.numeric.graph
        self.inputs = self._embed(table)

    def run(self, draw: int | None = None) -> Outputs:
        """Compute the outputs, under the dropout masks of `draw` if one is given."""
        units, weights = self.inputs, self.weights
        for index in range(len(self.design.widths)):
            name = f"backbone.hidden.{index}"
            units = units @ self._stored(weights[f"{name}.weight"].swapaxes(1, 2))
            units = units + self._stored(weights[f"{name}.bias"].swapaxes(1, 2))
            is_smooth = self.layers["activation"] == "silu"
            units = units * sigmoid(units) if is_smooth else units.maximum(0.0)
            if draw is not None:
                mask = weights[f"backbone.dropouts.{index}.masks"][draw]
                units = units * self._stored(mask.swapaxes(1, 2))
        output, n_classes = self._head(units), self.design.n_classes
        logits = output.take(np.arange(n_classes)) * self.design.logit_factor
        logits = logits + self.design.logit_offsets
        if not self.design.interval:
            return Outputs(units, logits, None)
        radius = softplus(output.take(n_classes + np.arange(n_classes)))
        return Outputs(units, logits, radius)

    def _stored(self, array: NDArray) -> Tensor:
        """Keep weights in their own precision, and compute in float64."""
        return self.graph.constant(np.ascontiguousarray(array)).astype(np.float64)

    def _embed(self, table: GraphTable) -> Tensor:
        layout, weights, n_members = self.layout, self.weights, self.design.n_members
        numbers, dense = _dense_inputs(table, layout)
        parts = [dense * np.ones((n_members, 1, 1))]
        if "backbone.numbers.weight" in weights:
            frequency, phase, mixture = (
                self._stored(weights[f"backbone.numbers.{name}"].swapaxes(2, 3))
                for name in ("frequency", "phase", "weight")
            )
            columns = numbers.transpose(1, 0).reshape(0, 0, 1)
            # Older releases of ONNX Runtime have no float64 cosine.
            cosines = (columns * frequency + phase + np.pi / 2).apply("Sin")
            width = len(layout["numbers"]) * self.layers["number_width"]
            parts.append((cosines @ mixture).transpose(0, 2, 1, 3).reshape(0, 0, width))
        if len(layout["embedded"]):
            vectors = weights["backbone.levels.vectors"]
            vectors = self._stored(vectors) * layout["shrinkage"][:, None]
            for column, start in zip(layout["embedded"], layout["starts"], strict=True):
                parts.append(vectors.take(table.codes[column] + int(start), axis=1))
        if len(layout["terms"]):
            entries = table.numeric.take(layout["terms"]).nan_to_zero()
            size = log1p(abs(entries) / layout["term_unit"]) / layout["term_norm"]
            vectors = self._stored(weights["backbone.terms.vectors"])
            parts.append((entries.apply("Sign") * size) @ vectors)
        return concatenate(parts) * self._stored(weights["backbone.scale"])

    def _head(self, features: Tensor) -> Tensor:
        weights = self.weights
        output = features @ self._stored(weights["head.weight"].swapaxes(1, 2))

        def row(name: str) -> Any:
            return weights[f"head.{name}"][:, None].astype(np.float64)

        if self.design.batch_norm:
            factor = row("gain") / np.sqrt(row("variance") + EPSILON)
            output = (output - row("mean")) * factor
        return output + row("bias")


def _dense_inputs(table: GraphTable, layout: Layout) -> tuple[Tensor, Tensor]:
    """Return the scaled numbers, and those followed by all the indicators."""
    values = table.numeric.take(layout["numbers"])
    z = (values - layout["centre"]) / layout["scale"]
    z = z.clip(layout["low"], layout["high"])
    squashed = z / (1.0 + z * z / layout["limit"] ** 2).sqrt() - layout["offset"]
    numbers = values.is_nan().where(0.0, squashed)
    indicators = [values.take(layout["flagged"]).is_nan()]
    for column in np.unique(layout["hot_columns"]):
        codes = layout["hot_codes"][layout["hot_columns"] == column]
        indicators.append(table.codes[column].reshape(-1, 1).apply("Equal", codes))
    if not len(layout["numbers"]) + len(layout["hot_codes"]):
        return numbers, numbers.sum()
    return numbers, concatenate([numbers, *(i.astype(np.float64) for i in indicators)])
