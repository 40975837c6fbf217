"""A plain description of the networks, from which they can be built again."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn import get_config
from sklearn.utils import gen_batches
from torch import nn

from .._utils.chunks import row_chunks
from .._utils.table import TableSchema
from ._bounds import Spread
from ._heads import StackedHead
from ._layers import Layers, TableNetwork, input_width
from ._layout import Layout
from ._module import CustomBackbone, instantiate
from ._network import Backbone, Network
from ._runtime import CPU, default_device

# With fewer rows at a time, reading the weights costs more than the products.
_EFFICIENT_ROWS = 256


@dataclass(frozen=True)
class Architecture:
    """All that defines the networks but their weights. Pickles store its fields."""

    n_members: int
    n_classes: int
    input_shape: tuple[int, ...]
    interval: bool
    batch_norm: bool
    dropout: float
    n_draws: int
    # The widths of the hidden layers, or that of the features of `module`.
    widths: tuple[int, ...]
    module: Callable[..., nn.Module] | None
    module_params: dict[str, Any]
    # Whether `module` takes integer ids, and the keys if it takes a dict.
    integers: bool = False
    input_keys: tuple[str, ...] = ()
    # How the built-in networks read a table, and the layers of their recipe.
    schema: TableSchema | None = None
    layout: Layout | None = None
    layers: Layers | None = None
    recipe: str | None = None
    # What follows their training: the factor on the logits and each class's offset,
    # and how far the default set reaches from the mean log-odds.
    logit_factor: float = 1.0
    logit_offsets: np.ndarray | float = 0.0
    spread: Spread | None = None

    def chunks(self, n_rows: int) -> Iterator[slice]:
        """Yield slices of rows that are small enough to predict at once."""
        if self.integers or self.input_keys:
            # A few ids can stand for any amount of work.
            return gen_batches(n_rows, _EFFICIENT_ROWS)
        units = 2 * max(self.widths) + 8 * self.n_classes * max(1, self.n_draws)
        # The inside of a user's module is unknown: allow for many feature maps.
        cells = (2 if self.module is None else 64) * math.prod(self.input_shape)
        if self.layout is not None and self.layers is not None:
            width = input_width(self.layout, self.layers)
            cosines = len(self.layout["numbers"]) * self.layers["n_cosines"]
            cells, units = 4 * width, units + 2 * width + 2 * cosines
        row_bytes = 8 * (cells + self.n_members * units)
        cached = next(row_chunks(n_rows, row_bytes)).stop
        allowed = int(get_config()["working_memory"] * 2**20 / row_bytes)
        return gen_batches(n_rows, max(cached, min(allowed, _EFFICIENT_ROWS)))

    def build(self, seed: int) -> Network:
        """Build one network, on the CPU."""
        generator = torch.Generator().manual_seed(seed)
        with default_device(CPU):
            backbone = self._build_backbone(seed, generator)
            head = StackedHead(
                backbone.n_members,
                backbone.out_features,
                self.n_classes,
                interval=self.interval,
                batch_norm=self.batch_norm,
                generator=generator,
            )
        if self.layers is not None:
            head.bias.data[:, self.n_classes :] = self.layers["radius"]
        return Network(backbone, head, seed)

    def _build_backbone(self, seed: int, generator: torch.Generator) -> Backbone:
        dropout = (self.dropout, self.n_draws, generator)
        if self.module is not None:
            # Another seed, lest the module's weights repeat the head's draws.
            module = instantiate(self.module, self.module_params, seed + 1)
            return CustomBackbone(module, self.widths[-1], self.integers, *dropout)
        assert self.schema and self.layout and self.layers
        inputs = self.schema, self.layout, self.layers
        return TableNetwork(self.n_members, self.widths, *inputs, *dropout)
