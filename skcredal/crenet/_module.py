"""Building a user's module, and finding out what it takes and gives."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ._network import Backbone, Dropout, Inputs, to_tensors
from ._runtime import CPU, default_device, seeded_global_rng
from ._tensors import copy_to_cpu, get_constants, move, set_constants

# A parameter of the module has this before its own name.
MODULE_PREFIX = "backbone.module."


class CustomBackbone(Backbone):
    """A user's feature extractor, presented as a stack of one member."""

    n_members = 1
    # The constants that were loaded. Any that have appeared since are caches.
    _loaded: frozenset[str] | None = None

    def __init__(
        self,
        module: nn.Module,
        out_features: int,
        integers: bool,
        dropout: float,
        n_draws: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.module = module
        self.out_features = out_features
        self.integers = integers
        self.dropouts = nn.ModuleList(
            [Dropout(dropout, (n_draws, 1, out_features), generator)]
        )

    def get_constants(self) -> dict[str, Any]:
        """Copy the module's numbers and tensors that its ``state_dict`` leaves out."""
        found = get_constants(self.module).items()
        return {k: v for k, v in found if self._loaded is None or k in self._loaded}

    def set_constants(self, constants: dict[str, Any]) -> None:
        """Load the result of `get_constants`."""
        set_constants(self.module, constants)
        self._loaded = frozenset(constants)

    def encode(self, X: Any) -> np.ndarray | dict[str, np.ndarray]:
        """Give an array as floats or as ids, and a dict as it is."""
        return _encode(X, self.integers)

    def forward(
        self, inputs: Inputs, draw: int | None = None, own: bool = False
    ) -> Tensor:
        """Compute the features of a batch."""
        features: Tensor = self.dropouts[0](_call(self.module, inputs).T[None], draw)
        return features


def instantiate(
    module: Callable[..., nn.Module], params: dict[str, Any], seed: int
) -> nn.Module:
    """Make a backbone on the CPU that shares no tensor with the user's objects."""
    if not isinstance(module, nn.Module):
        with seeded_global_rng(seed), default_device(CPU):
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
    module = copy_to_cpu(module)
    if isinstance(module, torch.jit.ScriptModule):
        # TorchScript copies its parameters by an operation that autograd records.
        for parameter in module.parameters():
            is_trained = parameter.requires_grad
            parameter.detach_().requires_grad_(is_trained)
    return module


def is_lazy(module: nn.Module) -> bool:
    """Tell whether a module has layers that take their size from a first batch."""
    return any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values()))


def inspect_module(
    module: Callable[..., nn.Module],
    params: dict[str, Any],
    X: Any,
    device: torch.device,
    dtype: torch.dtype,
) -> tuple[int, bool]:
    """Try the user's module on two rows: give its width, and whether it takes ids.

    Integers may be pixels or ids. They are tried as floats first, which an embedding
    layer refuses.
    """
    rows = X[:2]
    may_be_ids = not isinstance(rows, dict) and rows.dtype.kind in "iu"
    backbone = instantiate(module, params, seed=0).eval()
    device = CPU if is_lazy(backbone) else device
    move(backbone, device, dtype)
    failures = []
    for integers in (False, True) if may_be_ids else (False,):
        inputs = to_tensors(_encode(rows, integers), device, dtype)
        try:
            with seeded_global_rng(0), default_device(device), torch.no_grad():
                features = _call(backbone, inputs)
        except Exception as error:
            if isinstance(inputs, dict):
                failures.append((f"the keyword arguments {list(inputs)}", error))
            else:
                batch = f"a {inputs.dtype} batch of shape {tuple(inputs.shape)}"
                failures.append((batch, error))
        else:
            return _check_features(features, rows.shape[0]), integers
    reasons = "; and on ".join(f"{batch}: {error}" for batch, error in failures)
    raise ValueError(
        f"module failed on {reasons}. Check that it fits the shape of X, pass ids as "
        "integers, and pass dtype='float32' if it only works in single precision."
    ) from failures[-1][1]


def pretrained_parameters(
    module: Callable[..., nn.Module], params: dict[str, Any]
) -> dict[str, bool]:
    """Tell for each parameter whether it is loaded, rather than drawn at random.

    A layer counts as drawn if two builds of the module differ in any part of it.
    Vectors are no evidence of loading, since biases and gains start as constants.
    """
    first, second = (
        dict(instantiate(module, params, seed).named_parameters()) for seed in (0, 1)
    )
    drawn = {
        name.rpartition(".")[0]
        for name, value in first.items()
        if nn.parameter.is_lazy(value) or not torch.equal(value, second[name])
    }
    loaded = {name: name.rpartition(".")[0] not in drawn for name in first}
    if drawn and not any(
        loaded[k] and v.ndim > 1 and v.any() for k, v in first.items()
    ):
        return dict.fromkeys(first, False)
    return loaded


def _encode(X: Any, integers: bool) -> np.ndarray | dict[str, np.ndarray]:
    if isinstance(X, dict):
        return {key: np.asarray(value) for key, value in X.items()}
    array = np.asarray(X.toarray() if sparse.issparse(X) else X)
    if not integers:
        return array.astype(np.result_type(array, np.float32), copy=False)
    if array.dtype.kind == "f" and (array != array.round()).any():
        raise ValueError(
            "X holds fractions, but module takes integer ids. Pass ids, as in fit."
        )
    return array.astype(np.int64, copy=False)


def _call(module: nn.Module, inputs: Inputs) -> Any:
    return module(**inputs) if isinstance(inputs, dict) else module(inputs)


def _check_features(features: Any, n_rows: int) -> int:
    shape = tuple(features.shape) if torch.is_tensor(features) else None
    if shape is None or len(shape) != 2 or shape[0] != n_rows:
        raise ValueError(
            "module must map a batch to a tensor of shape (batch, n_features), but "
            f"for {n_rows} rows it returned {shape or type(features).__name__}. "
            "End it with torch.nn.Flatten or with pooling, and leave out the output "
            "layer."
        )
    return shape[1]
