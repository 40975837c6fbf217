"""The built-in backbone of version 0.1.0, which its saved models still use."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ._heads import uniform_parameter
from ._network import Backbone, Dropout

# In standard deviations: far outside any data, yet safe to square in float32.
_LIMIT = 1e9


class StackedMLP(Backbone):
    """The hidden layers of several ReLU networks, evaluated together."""

    def __init__(
        self,
        n_members: int,
        sizes: Sequence[int],
        scaling: tuple[np.ndarray, np.ndarray],
        dropout: float,
        n_draws: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.n_members = n_members
        self.out_features = sizes[-1]
        self.scaling = scaling
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        self.dropouts = nn.ModuleList()
        for fan_in, width in pairwise(sizes):
            shape = (n_members, width)
            self.weights.append(uniform_parameter((*shape, fan_in), fan_in, generator))
            self.biases.append(uniform_parameter((*shape, 1), fan_in, generator))
            self.dropouts.append(Dropout(dropout, (n_draws, *shape), generator))

    def encode(self, X: Any) -> np.ndarray:
        """Standardise the rows, in float64 so that a large offset leaves digits."""
        mean, scale = self.scaling
        X = X.toarray() if sparse.issparse(X) else X
        scaled: np.ndarray = np.subtract(X, mean, dtype=np.float64, order="C")
        scaled /= scale
        return scaled.clip(-_LIMIT, _LIMIT, out=scaled)

    def forward(
        self, inputs: Tensor, draw: int | None = None, own: bool = False
    ) -> Tensor:
        """Compute the features of rows that are shared, or the members' own."""
        if own:
            inputs = inputs.unflatten(0, (self.n_members, -1))
        units = inputs.mT.expand(self.n_members, -1, -1)
        layers = zip(self.weights, self.biases, self.dropouts, strict=True)
        for weight, bias, dropout in layers:
            units = dropout(torch.baddbmm(bias, weight, units).relu_(), draw)
        return units
