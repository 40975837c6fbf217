"""NumPy's functions on tensors, with NumPy's rules for dtypes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ._graph import FUNCTIONS, Graph, Tensor

_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sign: "Sign",
    np.exp: "Exp",
    np.log: "Log",
    np.sqrt: "Sqrt",
    np.floor: "Floor",
    np.rint: "Round",
    np.isnan: "IsNaN",
    np.isinf: "IsInf",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    # The bitwise ones are for masks only.
    **dict.fromkeys([np.logical_and, np.bitwise_and], "And"),
    **dict.fromkeys([np.logical_or, np.bitwise_or], "Or"),
    **dict.fromkeys([np.logical_not, np.invert], "Not"),
}
_REDUCTIONS = {
    np.sum: "ReduceSum",
    np.mean: "ReduceMean",
    np.max: "ReduceMax",
    np.min: "ReduceMin",
}


def implements(function: Any) -> Callable[[Callable], Callable]:
    """Register what a function or ufunc does if one of its inputs is a tensor."""
    return lambda implementation: FUNCTIONS.setdefault(function, implementation)


def _graph_of(*values: Any) -> Graph:
    return next(value.graph for value in values if isinstance(value, Tensor))


def _cast(value: Any, dtype: Any) -> Any:
    return value.astype(dtype) if isinstance(value, Tensor) else np.array(value, dtype)


def _promote(*values: Any) -> list[Any]:
    dtype = np.result_type(*(getattr(value, "dtype", value) for value in values))
    return [_cast(value, dtype) for value in values]


def _apply_ufunc(ufunc: Any, *inputs: Any) -> Tensor:
    # Python's numbers take on the precision of the other input.
    given = [
        type(x) if type(x) in (int, float) else getattr(x, "dtype", np.dtype(bool))
        for x in inputs
    ]
    dtypes = ufunc.resolve_dtypes((*given, None))
    return _graph_of(*inputs)(_OPERATORS[ufunc], *map(_cast, inputs, dtypes))


def _reduce(operator: str, x: Tensor, axis: Any, keepdims: bool = False) -> Tensor:
    axes = [int(each) % x.ndim for each in np.atleast_1d(axis)]
    x = x.astype(np.int64) if x.dtype == bool else x
    if operator == "ReduceSum" or x.graph.opset >= 18:
        return x.graph(operator, x, axes, keepdims=int(keepdims))
    return x.graph(operator, x, axes=axes, keepdims=int(keepdims))


FUNCTIONS |= {ufunc: partial(_apply_ufunc, ufunc) for ufunc in _OPERATORS}
FUNCTIONS |= {function: partial(_reduce, op) for function, op in _REDUCTIONS.items()}
FUNCTIONS |= {
    np.not_equal: lambda a, b: ~(a == b),
    np.square: lambda x: x * x,
    np.isfinite: lambda x: np.abs(x) < np.inf,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.any: lambda x, axis, **kw: np.sum(x.astype(np.float32), axis, **kw) > 0,
    np.all: lambda x, axis, **kw: ~np.any(~x, axis, **kw),
    # ONNX Runtime's Sigmoid loses small results, whose logarithms later steps take.
    special.expit: lambda x: 1 / (1 + np.exp(-x)),
}


@implements(np.log1p)
def _log1p(x: Tensor) -> Tensor:
    # Kahan's quotient cancels the rounding of 1 + x.
    rounded = 1 + x
    exact = np.log(rounded) * (x / (rounded - 1))
    return np.where((rounded == 1) | (x == np.inf), x, exact)


@implements(np.argmax)
def _argmax(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    x = x.astype(np.float32) if x.dtype == bool else x
    return x.graph("ArgMax", x, axis=axis, keepdims=int(keepdims))


@implements(np.where)
def _where(condition: Any, a: Any, b: Any) -> Tensor:
    graph, (a, b) = _graph_of(condition, a, b), _promote(a, b)
    if a.dtype == bool:  # ONNX Runtime's Where has no kernel for booleans.
        return (condition & a) | (~condition & b)
    return graph("Where", condition, a, b)


@implements(np.concatenate)
def _concatenate(parts: Any, axis: int = 0) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    return _graph_of(*parts)("Concat", *_promote(*parts), axis=axis)


@implements(np.expand_dims)
def _expand_dims(x: Tensor, axis: int) -> Tensor:
    return x.graph("Unsqueeze", x, [axis])


@implements(np.stack)
def _stack(parts: Any, axis: int = 0) -> Tensor:
    return np.concatenate([np.expand_dims(part, axis) for part in parts], axis)


@implements(np.reshape)
def _reshape(x: Tensor, shape: Any) -> Tensor:
    """Reshape. The length that depends on the rows is given as -1 or None."""
    return x.graph("Reshape", x, [-1 if size is None else size for size in shape])


@implements(np.transpose)
def _transpose(x: Tensor, axes: Any) -> Tensor:
    return x.graph("Transpose", x, perm=list(axes))


@implements(np.take)
def take(values: Any, indices: Any, axis: int = 0) -> Tensor:
    """Pick entries along an axis. Unlike ``np.take``, it takes an array of values."""
    graph = _graph_of(values, indices)
    return graph("Gather", values, _cast(indices, np.int64), axis=axis)


@implements("getitem")
def _getitem(x: Tensor, key: Any) -> Tensor:
    """Index with None, an ellipsis, slices, integers and at most one index array."""
    keys = list(key) if isinstance(key, tuple) else [key]
    n_skipped = x.ndim - sum(k is not None and k is not ... for k in keys)
    axis = 0
    for each in keys:
        before = x.ndim
        if each is ...:
            axis += n_skipped - 1
        elif each is None:
            x, before = np.expand_dims(x, axis), before + 1
        elif not isinstance(each, slice):
            is_mask = isinstance(each, np.ndarray) and each.dtype == bool
            x = take(x, np.flatnonzero(each) if is_mask else each, axis)
        elif each != slice(None):
            x = take(x, np.arange(x.shape[axis])[each], axis)
        axis += 1 + x.ndim - before
    return x


@implements(np.searchsorted)
def _searchsorted(edges: Any, x: Tensor, side: str = "left") -> Tensor:
    """Search a sorted array by an unrolled bisection."""
    n_steps = max(len(edges).bit_length(), 1)
    # Nothing exceeds NaN, so the search stays within the edges.
    padded = np.r_[edges, np.full(2**n_steps - len(edges), np.nan)]
    index: Any = x.graph.constant(0)
    for step in 2 ** np.arange(n_steps)[::-1]:
        edge = take(padded, index + (step - 1))
        index = np.where(edge < x if side == "left" else edge <= x, index + step, index)
    return index


def softmax(x: Tensor) -> Tensor:
    """Normalise the exponentials along the last axis."""
    return x.graph("Softmax", x, axis=-1)
