"""The layers of the built-in networks. Each holds all the members."""

import math
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .._utils.table import TableSchema
from ._heads import uniform_parameter
from ._layout import Layout, dense_width, pack, transform, unpack
from ._network import Backbone, Dropout, Inputs


class Layers(TypedDict):
    """The sizes and kinds of the layers, besides their widths. Pickles store it."""

    # "relu" or "silu".
    activation: str
    # For each number: its cosines, the spread of their first frequencies in cycles a
    # unit, and the values that they are mapped to. Without an embedding, no cosines.
    n_cosines: int
    frequency: float
    number_width: int
    # The length of the vector of a level, and of that of a sparse column.
    level_width: int
    term_width: int
    # The share of the first hidden layer that training drops.
    dropout: float
    # Where the radii start, before the softplus.
    radius: float


def input_width(layout: Layout, layers: Layers) -> int:
    """Count the inputs of the first hidden layer."""
    return (
        dense_width(layout)
        + len(layout["numbers"]) * layers["number_width"] * bool(layers["n_cosines"])
        + len(layout["embedded"]) * layers["level_width"]
        + bool(len(layout["terms"])) * layers["term_width"]
    )


class PeriodicEmbedding(nn.Module):
    """A few learnt mixtures of cosines of each number (Gorishniy et al., 2022).

    They let the next layer form steps and bumps in one column cheaply.
    """

    def __init__(
        self, n_members: int, n_numbers: int, layers: Layers, generator: torch.Generator
    ) -> None:
        super().__init__()
        n_cosines, self.n_numbers = layers["n_cosines"], n_numbers
        shape = (n_members, n_numbers, n_cosines, 1)
        frequency = layers["frequency"] * torch.randn(shape, generator=generator)
        self.frequency = nn.Parameter(2 * math.pi * frequency)
        self.phase = nn.Parameter(2 * math.pi * torch.rand(shape, generator=generator))
        shape = (n_members, n_numbers, layers["number_width"], n_cosines)
        self.weight = uniform_parameter(shape, n_cosines, generator)

    def forward(self, dense: Tensor) -> Tensor:
        """Embed the leading inputs of (n_members or 1, n_inputs, n_rows)."""
        numbers = dense[:, : self.n_numbers, None].contiguous()
        cosines = torch.addcmul(self.phase, self.frequency, numbers).cos()
        return (self.weight @ cosines).flatten(1, 2)


class Vectors(nn.Module):
    """A learnt vector for each level of a category, or for each sparse column."""

    def __init__(self, shape: tuple[int, int, int], generator: torch.Generator) -> None:
        super().__init__()
        # A vector that training never reaches must say next to nothing.
        self.vectors = nn.Parameter(0.02 * torch.randn(shape, generator=generator))

    def look_up(self, inputs: Inputs, own: bool) -> Tensor:
        """Put the vectors of each row's levels side by side."""
        n_members, size, _ = self.vectors.shape
        shape = (n_members if own else 1, -1, inputs["levels"].shape[1])
        members = torch.arange(n_members, device=self.vectors.device)[:, None, None]
        index = inputs["levels"].view(shape) + size * members
        vectors = functional.embedding(index, self.vectors.flatten(0, 1))
        return (vectors * inputs["level_weights"].view(*shape, 1)).flatten(2).mT

    def add_up(self, inputs: Inputs, own: bool) -> Tensor:
        """Sum the vectors of each row's sparse entries, weighted by their values."""
        n_members, size, _ = self.vectors.shape
        terms, starts = inputs["terms"], inputs["term_starts"]

        def bag(index: Tensor, vectors: Tensor) -> Tensor:
            weights = inputs["term_weights"]
            return functional.embedding_bag(
                index, vectors, starts, mode="sum", per_sample_weights=weights
            )

        if not own:
            return torch.stack([bag(terms, vectors) for vectors in self.vectors]).mT
        members = inputs["term_rows"] // (len(starts) // n_members)
        sums = bag(terms + size * members, self.vectors.flatten(0, 1))
        return sums.unflatten(0, (n_members, -1)).mT


class TableNetwork(Backbone):
    """Embeddings of the columns, a learnt scale for each input, and hidden layers."""

    def __init__(
        self,
        n_members: int,
        widths: tuple[int, ...],
        schema: TableSchema,
        layout: Layout,
        layers: Layers,
        dropout: float,
        n_draws: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.n_members, self.out_features = n_members, widths[-1]
        self.schema, self.layout = schema, layout
        self.is_smooth = layers["activation"] == "silu"
        # Its name keeps the checkpoints of one recipe from loading into the other.
        self.register_buffer(layers["activation"], torch.empty(0))
        self.numbers = self.levels = self.terms = None
        if layers["n_cosines"] and (n_numbers := len(layout["numbers"])):
            self.numbers = PeriodicEmbedding(n_members, n_numbers, layers, generator)
        if size := len(layout["shrinkage"]):
            self.levels = Vectors((n_members, size, layers["level_width"]), generator)
        if size := len(layout["terms"]):
            self.terms = Vectors((n_members, size, layers["term_width"]), generator)
        fan_in = input_width(layout, layers)
        # Its strong weight decay turns off the inputs that do not earn their place.
        self.scale = nn.Parameter(torch.ones(n_members, 1, fan_in))
        self.hidden, self.dropouts = nn.ModuleList(), nn.ModuleList()
        for index, width in enumerate(widths):
            sizes = {
                "weight": (n_members, width, fan_in),
                "bias": (n_members, width, 1),
            }
            layer = {
                k: uniform_parameter(v, fan_in, generator) for k, v in sizes.items()
            }
            self.hidden.append(nn.ParameterDict(layer.items()))
            rate = dropout or (layers["dropout"] if index == 0 else 0.0)
            shape = (n_draws, n_members, width)
            self.dropouts.append(Dropout(rate, shape, generator))
            fan_in = width

    def read(self, X: Any) -> Any:
        """Encode the columns of a table."""
        return pack(X, self.schema)

    def encode(self, X: np.ndarray) -> dict[str, np.ndarray]:
        """Scale and encode rows from `pack`."""
        return transform(unpack(X, self.schema), self.layout)

    def forward(
        self, inputs: Inputs, draw: int | None = None, own: bool = False
    ) -> Tensor:
        """Compute the features of rows that are shared, or the members' own."""
        dense = inputs["dense"].unflatten(0, (self.n_members if own else 1, -1)).mT
        parts = [dense.expand(self.n_members, -1, -1)]
        if self.numbers is not None:
            parts.append(self.numbers(dense))
        if self.levels is not None:
            parts.append(self.levels.look_up(inputs, own))
        if self.terms is not None:
            parts.append(self.terms.add_up(inputs, own))
        units = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        # In training, scaling the weights spares a gradient for the fixed inputs.
        units = units if self.training else units * self.scale.mT
        layers: Any = zip(self.hidden, self.dropouts, strict=True)
        for index, (layer, dropout) in enumerate(layers):
            is_scaled = index == 0 and self.training
            weight = layer.weight * self.scale if is_scaled else layer.weight
            units = torch.baddbmm(layer.bias, weight, units)
            units = functional.silu(units) if self.is_smooth else units.relu_()
            units = dropout(units, draw)
        return units
