"""The network that joins a backbone to a head."""

from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ._datasets import as_rows
from ._heads import StackedHead
from ._runtime import default_device
from ._tensors import map_tensors, state_to_arrays

# What a backbone takes: a tensor, or a dict of them.
Inputs = Any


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
            # Members see different rows, so one mask can serve them all.
            noise = torch.empty_like(units[:1]).uniform_(generator=self.generator)
            return units * noise.ge_(self.rate).div_(1 - self.rate)
        return units if draw is None else units * self.masks[draw]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "generator": None}


class Backbone(nn.Module, metaclass=ABCMeta):
    """The hidden layers of one or more members.

    With several members, the first axis of every parameter runs over them.
    """

    n_members: int
    out_features: int

    def read(self, X: Any) -> Any:
        """Turn the user's `X` into the rows that `encode` takes."""
        return as_rows(X)

    @abstractmethod
    def encode(self, X: Any) -> np.ndarray | dict[str, np.ndarray]:
        """Turn validated rows into the arrays whose tensors `forward` takes."""

    @abstractmethod
    def forward(
        self, inputs: Inputs, draw: int | None = None, own: bool = False
    ) -> Tensor:
        """Compute features of shape (n_members, out_features, n_rows).

        All members see the same rows, unless these are their `own` batches laid end
        to end. `draw` picks a dropout mask.
        """


class Network(nn.Module):
    """One or more members: a backbone and a head."""

    def __init__(self, backbone: Backbone, head: StackedHead, seed: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.n_members = backbone.n_members
        # Building again from this seed repeats any random constants.
        self.seed = seed

    def to_input(self, X: Any) -> Inputs:
        """Copy validated rows to what the backbone takes, on the network's device."""
        like = self.head.weight
        return to_tensors(self.backbone.encode(X), like.device, like.dtype)

    def forward(
        self, inputs: Inputs, sample_weight: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Compute the head's output from the members' own batches, laid end to end."""
        features = self.backbone(inputs, own=True)
        output: tuple[Tensor, ...] = self.head(features, sample_weight)
        return output

    def seed_dropout(self, seed: int) -> None:
        """Give the dropout layers a generator on the network's device."""
        generator = torch.Generator(self.head.weight.device).manual_seed(seed)
        for layer in self.modules():
            if isinstance(layer, Dropout):
                layer.generator = generator

    def get_weights(self) -> dict[str, Any]:
        """Copy the ``state_dict`` to arrays."""
        return state_to_arrays(self.state_dict())


def to_tensors(arrays: Any, device: torch.device, dtype: torch.dtype) -> Inputs:
    """Copy an array or a dict of them: floats as `dtype`, and integers as int64."""
    if isinstance(arrays, dict):
        return {key: to_tensors(array, device, dtype) for key, array in arrays.items()}
    floats = np.float64 if dtype == torch.float64 else np.float32
    kind = {"f": floats, "b": np.bool_}.get(arrays.dtype.kind, np.int64)
    tensor = torch.from_numpy(np.array(arrays, dtype=kind, order="C"))
    if device.type == "cuda":
        # Only a copy from pinned memory lets the host run ahead of the device.
        tensor = tensor.pin_memory().to(device, non_blocking=True)
    return tensor


class Activations(NamedTuple):
    """What an ensemble computes for a chunk of rows."""

    # What the backbones took: a tensor, or a dict of them.
    inputs: Inputs
    # For each network, of shape (n_members, width, n_rows).
    features: list[Tensor]
    # The parts of the heads' output in float64: (n_members, n_rows, n_classes).
    output: list[Tensor]


@torch.no_grad()
def run_networks(
    networks: Sequence[Network], X: Any, draw: int | None = None
) -> Activations:
    """Run every member on the same validated rows, under the dropout masks `draw`."""
    inputs = networks[0].to_input(X)
    features, outputs = [], []
    with default_device(networks[0].head.weight.device):
        for network in networks:
            # A user's module, which is a network of its own, may work in place.
            own = (
                map_tensors(Tensor.clone, inputs) if network.n_members == 1 else inputs
            )
            if network.training:
                network.eval()
            features.append(network.backbone(own, draw))
            outputs.append(network.head(features[-1]))
    # Joined with the rows innermost, as the heads give them.
    parts = (torch.cat([t.mT for t in p]).mT for p in zip(*outputs, strict=True))
    return Activations(inputs, features, [part.double() for part in parts])
