"""A plain description of the networks, from which they can be built again."""

import copy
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
from ._heads import StackedHead
from ._modules import CustomBackbone, Network, StackedMLP
from ._runtime import seeded_global_rng
from ._scaling import to_dense

# With fewer rows at a time, reading the weights costs more than the products.
_EFFICIENT_ROWS = 256


@dataclass(frozen=True)
class Architecture:
    """All that defines the networks but their weights.

    The fields are stored in pickles: a new one needs a default.
    """

    n_members: int
    n_classes: int
    input_shape: tuple[int, ...]
    interval: bool
    batch_norm: bool
    dropout: float
    n_draws: int
    # The widths of the hidden layers, or that of the features of `module`.
    widths: tuple[int, ...]
    scaling: tuple[np.ndarray, np.ndarray] | None
    module: Callable[..., nn.Module] | None
    module_params: dict[str, Any]

    @property
    def n_networks(self) -> int:
        """The built-in members share one network; custom ones have one each."""
        return 1 if self.module is None else self.n_members

    def chunks(self, n_rows: int) -> Iterator[slice]:
        """Yield slices of rows that are small enough to predict at once."""
        units = 2 * max(self.widths) + 8 * self.n_classes * max(1, self.n_draws)
        # The inside of a user's module is unknown: allow for many feature maps.
        copies = 2 if self.module is None else 64
        row_bytes = 8 * (copies * math.prod(self.input_shape) + self.n_members * units)
        cached = next(row_chunks(n_rows, row_bytes)).stop
        allowed = int(get_config()["working_memory"] * 2**20 / row_bytes)
        return gen_batches(n_rows, max(cached, min(allowed, _EFFICIENT_ROWS)))

    def build(self, seed: int) -> Network:
        """Build one network, on the CPU."""
        generator = torch.Generator().manual_seed(seed)
        dropout = (self.dropout, self.n_draws, generator)
        backbone: StackedMLP | CustomBackbone
        if self.module is None:
            sizes = (*self.input_shape, *self.widths)
            backbone = StackedMLP(self.n_members, sizes, *dropout)
        else:
            # Another seed, lest the module's weights repeat the head's draws.
            with seeded_global_rng(seed + 1, torch.device("cpu")):
                module = _instantiate(self.module, self.module_params)
                _initialize_lazy_layers(module, self.input_shape)
            backbone = CustomBackbone(module, self.widths[-1], *dropout)
        head = StackedHead(
            backbone.n_members,
            backbone.out_features,
            self.n_classes,
            interval=self.interval,
            batch_norm=self.batch_norm,
            generator=generator,
        )
        return Network(backbone, head, self.scaling)


def feature_width(
    module: Callable[..., nn.Module],
    module_params: dict[str, Any],
    X: Any,
    dtype: torch.dtype,
) -> int:
    """Try the user's module on two rows, and return the width of its features."""
    batch = torch.tensor(to_dense(X[:2]).astype(np.float64), dtype=dtype)
    with seeded_global_rng(0, torch.device("cpu")), torch.no_grad():
        backbone = _instantiate(module, module_params).to(dtype).eval()
        try:
            features = backbone(batch)
        except RuntimeError as error:
            raise ValueError(
                f"module failed on a {dtype} batch of shape {tuple(batch.shape)}: "
                f"{error}. Check that it fits the shape of X, and pass "
                "dtype='float32' if it only works in single precision."
            ) from error
    shape = tuple(features.shape) if torch.is_tensor(features) else None
    if shape is None or len(shape) != 2 or shape[0] != len(batch):
        raise ValueError(
            "module must map a batch to a tensor of shape (batch, n_features), but "
            f"for {len(batch)} rows it returned {shape or type(features).__name__}. "
            "End it with torch.nn.Flatten, and leave out the output layer."
        )
    return shape[1]


def _instantiate(module: Callable[..., nn.Module], params: dict[str, Any]) -> nn.Module:
    """Make a backbone that shares no weights with the user's objects."""
    if not isinstance(module, nn.Module):
        module = module(**params)
    elif params:
        raise ValueError(
            "module_params cannot be applied to a module that is already built. "
            "Pass its class as module, or leave module_params out."
        )
    if not isinstance(module, nn.Module):
        raise TypeError(
            "module must be a torch.nn.Module, or a class or function that makes "
            f"one, but calling it returned {type(module).__name__}."
        )
    return copy.deepcopy(module).cpu()


@torch.no_grad()
def _initialize_lazy_layers(module: nn.Module, input_shape: tuple[int, ...]) -> None:
    if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        module.float().eval()(torch.zeros(2, *input_shape, dtype=torch.float32))
