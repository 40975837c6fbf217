"""Backbones, and the network that joins one to a head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ._heads import StackedHead, uniform_parameter
from ._scaling import standardise, to_dense


class Dropout(nn.Module):
    """Dropout of stacked units, which draws on no global generator.

    In training, the masks come from `generator`. Monte Carlo prediction uses the
    stored `masks`, one for each draw and shared by all rows, so that the result
    for a row does not depend on its batch.
    """

    masks: Tensor

    def __init__(
        self, rate: float, shape: tuple[int, int, int], generator: torch.Generator
    ) -> None:
        super().__init__()
        self.rate = rate
        self.generator: torch.Generator | None = None
        masks = torch.rand((*shape, 1), generator=generator).ge_(rate)
        self.register_buffer("masks", masks / (1 - rate))

    def forward(self, units: Tensor, draw: int | None = None) -> Tensor:
        """Drop units at random in training, and else by the mask `draw`."""
        if self.training and self.rate:
            noise = torch.empty_like(units).uniform_(generator=self.generator)
            return units * noise.ge_(self.rate).div_(1 - self.rate)
        return units if draw is None else units * self.masks[draw]


class StackedMLP(nn.Module):
    """The hidden layers of several ReLU networks, evaluated together."""

    def __init__(
        self,
        n_members: int,
        sizes: Sequence[int],
        dropout: float,
        n_draws: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.n_members = n_members
        self.out_features = sizes[-1]
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        self.dropouts = nn.ModuleList()
        for fan_in, width in pairwise(sizes):
            shape = (n_members, width)
            self.weights.append(uniform_parameter((*shape, fan_in), fan_in, generator))
            self.biases.append(uniform_parameter((*shape, 1), fan_in, generator))
            self.dropouts.append(Dropout(dropout, (n_draws, *shape), generator))

    def forward(self, X: Tensor, draw: int | None = None) -> Tensor:
        """Compute the features of rows that are shared, or stacked by member."""
        units = X.mT.expand(self.n_members, -1, -1)
        layers = zip(self.weights, self.biases, self.dropouts, strict=True)
        for weight, bias, dropout in layers:
            units = dropout(torch.baddbmm(bias, weight, units).relu_(), draw)
        return units


class CustomBackbone(nn.Module):
    """A user's feature extractor, presented as a stack of one member."""

    n_members = 1

    def __init__(
        self,
        module: nn.Module,
        out_features: int,
        dropout: float,
        n_draws: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.module = module
        self.out_features = out_features
        self.dropouts = nn.ModuleList(
            [Dropout(dropout, (n_draws, 1, out_features), generator)]
        )

    def forward(self, X: Tensor, draw: int | None = None) -> Tensor:
        """Compute the features of a batch."""
        features: Tensor = self.dropouts[0](self.module(X).T[None], draw)
        return features


class Network(nn.Module):
    """One or more members: the scaling of the input, a backbone and a head."""

    def __init__(
        self,
        backbone: StackedMLP | CustomBackbone,
        head: StackedHead,
        scaling: tuple[np.ndarray, np.ndarray] | None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.scaling = scaling
        self.n_members = backbone.n_members

    def to_input(self, X: Any) -> Tensor:
        """Copy rows of raw data to a tensor that the backbone can take."""
        like = self.head.weight
        if self.scaling is None:
            dtype = np.float64 if like.dtype == torch.float64 else np.float32
            X = np.array(to_dense(X), dtype=dtype, order="C")
        else:
            X = standardise(X, *self.scaling)
        tensor = torch.from_numpy(X).to(like.dtype)
        if like.is_cuda:
            # Only a copy from pinned memory lets the host run ahead of the device.
            tensor = tensor.pin_memory().to(like.device, non_blocking=True)
        return tensor

    def member_features(self, X: Tensor) -> Tensor:
        """Compute features from the members' own batches, laid end to end."""
        if self.n_members > 1:
            X = X.unflatten(0, (self.n_members, -1))
        features: Tensor = self.backbone(X)
        return features

    def forward(
        self, X: Tensor, sample_weight: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Compute the head's output from the members' own batches."""
        output: tuple[Tensor, ...] = self.head(self.member_features(X), sample_weight)
        return output

    def seed_dropout(self, seed: int) -> None:
        """Give the dropout layers a generator on the network's device."""
        generator = torch.Generator(self.head.weight.device).manual_seed(seed)
        for layer in self.modules():
            if isinstance(layer, Dropout):
                layer.generator = generator

    def get_weights(self) -> dict[str, np.ndarray]:
        """Copy the parameters and buffers to arrays."""
        state = self.state_dict()
        return {name: value.cpu().numpy().copy() for name, value in state.items()}

    def set_weights(self, weights: dict[str, np.ndarray]) -> None:
        """Load the result of `get_weights`."""
        self.load_state_dict(
            {name: torch.tensor(np.asarray(value)) for name, value in weights.items()}
        )


class Activations(NamedTuple):
    """What an ensemble computes for a chunk of rows."""

    inputs: Tensor
    # For each network, of shape (n_members, width, n_rows).
    features: list[Tensor]
    # The parts of the heads' output in float64: (n_members, n_rows, n_classes).
    output: list[Tensor]

    def views(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the inputs, and all members' features side by side, as tables."""
        features = torch.cat(self.features).flatten(0, 1).T
        inputs = self.inputs.flatten(1)
        return inputs.cpu().double().numpy(), features.cpu().double().numpy()


@torch.no_grad()
def run_networks(networks: Sequence[Network], X: Any, draw: int | None) -> Activations:
    """Run every member on the same raw rows."""
    inputs = networks[0].to_input(X)
    features, outputs = [], []
    for network in networks:
        # A user's module may work in place.
        own = inputs.clone() if network.scaling is None else inputs
        features.append(network.backbone(own, draw))
        outputs.append(network.head(features[-1]))
    parts = (p[0] if len(p) == 1 else torch.cat(p) for p in zip(*outputs, strict=True))
    return Activations(inputs, features, [part.double() for part in parts])
