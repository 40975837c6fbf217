"""Moving, copying and saving tensors, including those outside a ``state_dict``.

A module may hold constants as plain attributes or as non-persistent buffers. Torch
saves neither, and does not move the former.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from .._utils.validation import to_numpy

T = TypeVar("T")

_BOOKKEEPING = frozenset(vars(nn.Module()))
# A saved tensor is a dict with this key, which tells it from a saved array.
_TENSOR = "__tensor__"


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `function` to a tensor, or to those in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) is dict:
        return {key: map_tensors(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(function, item) for item in value)
    return value


def move(module: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Move a module with its plain tensor attributes, which lose no precision."""

    def convert(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            return tensor.to(device, torch.promote_types(tensor.dtype, dtype))
        return tensor.to(device)

    # Unlike `to(dtype)`, these leave complex tensors complex.
    (module.double() if dtype == torch.float64 else module.float()).to(device)
    for layer in module.modules():
        for name, value in _attributes(layer).items():
            if any(isinstance(leaf, Tensor) for leaf in _leaves(value)):
                setattr(layer, name, map_tensors(convert, value))


def is_on_gpu(value: Any) -> bool:
    """Tell whether an object holds any tensor on a GPU."""
    return any(tensor.is_cuda for tensor in _tensors_in(value, set()))


def copy_to_cpu(value: T) -> T:
    """Copy an object deeply, with its tensors on the CPU and no gradients."""
    copies: dict[int, Any] = {}
    for tensor in _tensors_in(value, set()):
        if not nn.parameter.is_lazy(tensor):
            moved = tensor.detach().to("cpu", copy=True)
            if isinstance(tensor, nn.Parameter):
                moved = nn.Parameter(moved, tensor.requires_grad)
            copies[id(tensor)] = moved
    return copy.deepcopy(value, copies)


def state_to_arrays(state: dict[str, Any]) -> dict[str, Any]:
    """Copy a ``state_dict``: dense tensors to arrays, and the rest to lists of one."""
    return {
        name: value.numpy(force=True).copy()
        if isinstance(value, Tensor) and value.layout == torch.strided
        else [_save(value)]
        for name, value in state.items()
    }


def arrays_to_state(arrays: dict[str, Any]) -> dict[str, Any]:
    """Undo `state_to_arrays`, on the CPU."""
    return {
        name: _load(value[0] if isinstance(value, list) else {_TENSOR: value})
        for name, value in arrays.items()
    }


def get_constants(module: nn.Module) -> dict[str, Any]:
    """Copy the numbers, arrays and tensors that the ``state_dict`` leaves out."""
    saved = module.state_dict().keys()
    buffers = module.named_buffers(remove_duplicate=False)
    constants: dict[str, Any] = {k: v for k, v in buffers if k not in saved}
    for path, layer in module.named_modules():
        is_stock = type(layer).__module__.startswith("torch.")
        for name, value in _attributes(layer).items():
            leaves = list(_leaves(value))
            is_setting = is_stock and all(isinstance(leaf, Real) for leaf in leaves)
            if leaves and all(map(_is_numeric, leaves)) and not is_setting:
                constants[f"{path}.{name}".lstrip(".")] = value
    return {name: _save(value) for name, value in constants.items()}


def set_constants(module: nn.Module, constants: dict[str, Any]) -> None:
    """Load the result of `get_constants`, on the CPU."""
    for key, value in constants.items():
        path, _, name = key.rpartition(".")
        setattr(module.get_submodule(path), name, _load(value))


def _save(value: Any) -> Any:
    """Copy nested containers, with each tensor as a dict of arrays."""

    def describe(tensor: Tensor) -> dict[str, Any]:
        if tensor.layout == torch.strided:
            return {_TENSOR: to_numpy(tensor.resolve_conj())}
        cells = tensor.to_sparse_coo().coalesce()
        where = to_numpy(cells.indices()), list(cells.shape), str(tensor.layout)
        return {_TENSOR: to_numpy(cells.values()), "sparse": where}

    return copy.deepcopy(map_tensors(describe, value))


def _load(value: Any) -> Any:
    """Undo `_save`, on the CPU."""
    if type(value) is dict:
        if _TENSOR in value:
            tensor = torch.from_numpy(np.array(value[_TENSOR]))
            if "sparse" not in value:
                return tensor
            indices, shape, layout = value["sparse"]
            cells = torch.sparse_coo_tensor(
                indices, tensor, shape, check_invariants=True
            )
            return cells.to_sparse(layout=getattr(torch, layout.removeprefix("torch.")))
        return {key: _load(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_load, value))
    return copy.copy(value)


def _attributes(layer: nn.Module) -> dict[str, Any]:
    """Give a layer's plain attributes, less those that list its parameters again."""
    return {
        name: value
        for name, value in vars(layer).items()
        if name not in _BOOKKEEPING
        and not any(isinstance(leaf, nn.Parameter) for leaf in _leaves(value))
    }


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (dict, list, tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, Tensor) or type(leaf) in (bool, int, float)


def _tensors_in(value: Any, seen: set[int]) -> Iterator[Tensor]:
    """Find the tensors among an object's items and attributes, however deep."""
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif hasattr(value, "__dict__") and not isinstance(value, type | ModuleType):
        parts = list(vars(value).values())
    for part in parts:
        yield from _tensors_in(part, seen)
