"""NumPy's functions on tensors, with NumPy's rules for dtypes.

With these, the estimators' own prediction code writes its graph when it is given
tensors. A function that is missing here refuses the export by its name.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from .._utils import numerics
from ._graph import FUNCTIONS, Graph, Tensor
from ._trees import Tree, sum_trees

_OPERATORS: dict[Any, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.sin: "Sin",
    np.maximum: "Max",
    np.minimum: "Min",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sign: "Sign",
    np.exp: "Exp",
    np.log: "Log",
    np.sqrt: "Sqrt",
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
# A sparse matrix is stored densely up to this many entries.
_MOST_DENSE = 2**22
_MOST_TREE_EDGES = 2**14


class _Stored(np.ndarray):
    """An array that tensors can index. NumPy does not ask indices how to do that."""

    def take(self, indices: Any, axis: Any = None, *rest: Any, **options: Any) -> Any:
        if not isinstance(indices, Tensor):
            return super().take(indices, axis, *rest, **options)
        return take(self.ravel() if axis is None else self, indices, axis or 0)

    def __getitem__(self, key: Any) -> Any:
        return take(self, key) if isinstance(key, Tensor) else super().__getitem__(key)


def stored(state: Any) -> Any:
    """Prepare the arrays in an estimator's nested state to be indexed by tensors."""
    if isinstance(state, dict):
        return {key: stored(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(stored, state))
    return state.view(_Stored) if isinstance(state, np.ndarray) else state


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


def _apply_ufunc(ufunc: Any, *inputs: Any, dtype: Any = None) -> Tensor:
    if dtype is not None:
        inputs = tuple(_cast(x, dtype) for x in inputs)
    # Python's numbers take on the precision of the other input.
    given = [
        type(x) if type(x) in (int, float) else getattr(x, "dtype", np.dtype(bool))
        for x in inputs
    ]
    dtypes = ufunc.resolve_dtypes((*given, None))
    operator = _OPERATORS[ufunc]
    if ufunc is np.add and any(type(x) is float and 0 < x < 1e-30 for x in inputs):
        # ONNX Runtime optimises an Add away if its constant is 0 in float32.
        operator = "Sum"
    return _graph_of(*inputs)(operator, *map(_cast, inputs, dtypes))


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
    np.isneginf: lambda x: x == -np.inf,
    np.isfinite: lambda x: np.abs(x) < np.inf,
    np.round: lambda x, decimals=0: np.rint(x * 10.0**decimals) / 10.0**decimals,
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))),
    np.arcsinh: lambda x: np.sign(x) * np.log(np.abs(x) + np.sqrt(x * x + 1)),
    # ONNX Runtime 1.20 has these two for float32 only.
    np.floor: lambda x: np.rint(x) - (np.rint(x) > x),
    np.cos: lambda x: np.sin(x + np.pi / 2),
    np.hstack: lambda parts: np.concatenate(parts, axis=1),
    np.transpose: lambda x, axes: x.transpose(*axes),
    np.cumsum: lambda x, axis: x.graph("CumSum", x, axis),
    np.argmin: lambda x, axis: np.argmax(-x, axis),
    np.partition: lambda x, kth, axis: np.sort(x, axis),
    np.median: lambda x, axis: np.quantile(x, [0.5], axis)[0],
    special.logit: lambda p: np.log(p / (1 - p)),
    special.entr: lambda p: -p * np.log(np.where(p > 0, p, 1)),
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


@implements(np.clip)
def _clip(x: Any, low: Any, high: Any) -> Any:
    high = np.inf if high is None else high
    if all(type(bound) in (int, float) for bound in (low, high)):
        return x.graph("Clip", *_promote(x, low, high))
    return np.minimum(np.maximum(x, low), high)


@implements(np.matmul)
def _matmul(a: Any, b: Any) -> Tensor:
    if not sparse.issparse(b):
        return _graph_of(a, b)("MatMul", *_promote(a, b))
    if np.prod(b.shape) <= _MOST_DENSE:
        return a @ b.toarray()
    # ONNX has no sparse product, so the columns' terms are summed end to end.
    b = sparse.csc_array(b)
    sums = np.cumsum(a[:, np.r_[0, b.indices]] * np.r_[0, b.data], axis=1)
    return sums[:, b.indptr[1:]] - sums[:, b.indptr[:-1]]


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
    parts = _promote(*parts)
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    return _graph_of(*parts)("Concat", *parts, axis=axis)


@implements(np.expand_dims)
def _expand_dims(x: Tensor, axis: int) -> Tensor:
    return x.graph("Unsqueeze", x, [axis])


@implements(np.stack)
def _stack(parts: Any, axis: int = 0) -> Tensor:
    return np.concatenate([np.expand_dims(part, axis) for part in parts], axis)


@implements(np.reshape)
def _reshape(x: Tensor, shape: Any) -> Tensor:
    """Reshape. The length that depends on the rows is given as -1 or None."""
    sizes = [-1 if size is None else int(size) for size in shape]
    if sizes == [-1 if size is None else size for size in x.shape]:
        return x
    return x.graph("Reshape", x, sizes)


def _sorted(x: Tensor, axis: int) -> list[Tensor]:
    """Return the sorted values and their positions. Ties keep their order."""
    x = np.where(np.isnan(x), np.inf, x) if x.dtype.kind == "f" else x  # type: ignore
    return x.graph.outputs(2, "TopK", x, [x.shape[axis]], axis=axis, largest=0)


@implements(np.sort)
def _sort(x: Tensor, axis: int) -> Tensor:
    return _sorted(x, axis)[0]


@implements(np.argsort)
def _argsort(x: Tensor, axis: int, kind: str = "stable") -> Tensor:
    return _sorted(x, axis)[1]


@implements(np.lexsort)
def _lexsort(keys: Any, axis: int) -> Any:
    order = np.argsort(keys[0], axis)
    for key in keys[1:]:
        again = np.argsort(np.take_along_axis(key, order, axis), axis)
        order = np.take_along_axis(order, again, axis)
    return order


@implements(np.quantile)
def _quantile(x: Tensor, levels: Any, axis: int) -> Tensor:
    """Interpolate linearly between the sorted values. The levels' axis comes first."""
    ordered, parts = np.sort(x, axis), []
    for rank in np.multiply(levels, x.shape[axis] - 1):
        low, high = (take(ordered, int(f(rank)), axis) for f in (np.floor, np.ceil))
        share = rank % 1
        parts.append((1 - share) * low + share * high if share else low)
    return np.stack(parts)


@implements(np.take_along_axis)
def _take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.graph("GatherElements", x, indices, axis=axis)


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


def search_columns(edges: NDArray, x: Tensor) -> Tensor:
    """Count the entries of the sorted row ``edges[j]`` that are below ``x[:, j]``.

    A bisection is a decision tree, and so takes one node. A tree is twenty times the
    size of its edges, so a search of many is unrolled instead. NaN counts none.
    """
    depth = max(edges.shape[1].bit_length(), 1)
    steps = 2 ** np.arange(depth)[::-1]
    padded = np.full((len(edges), 2**depth), np.inf)
    padded[:, : edges.shape[1]] = edges
    if padded.size > _MOST_TREE_EDGES:
        index: Any
        index = first = np.arange(len(edges)) * 2**depth
        for step in steps:
            index = index + step * (
                x.graph.constant(padded.ravel())[index + (step - 1)] < x
            )
        return index - first
    # The nodes come level by level, and each split halves the edges below it.
    n_splits, node = 2**depth - 1, np.arange(2 ** (depth + 1) - 1)
    middle = np.concatenate([np.arange(s - 1, n_splits, 2 * s) for s in steps])
    left, right = (np.where(node < n_splits, 2 * node + side, -1) for side in (1, 2))
    count, ones = 1.0 * (node[:, None] - n_splits), np.ones_like(node)
    trees = [
        Tree(left, right, j * ones, np.resize(row[middle], len(node)), ones, count, j)
        for j, row in enumerate(padded)
    ]
    return sum_trees(trees, x.astype(np.float64), len(edges)).astype(np.int64)


@implements(np.searchsorted)
def _searchsorted(edges: Any, x: Tensor, side: str = "left") -> Tensor:
    edges = np.asarray(edges, dtype=np.float64)[None]
    edges = edges if side == "left" else np.nextafter(edges, -np.inf)
    return search_columns(edges, x.reshape(-1, 1)).reshape(x.shape)


@implements(np.interp)
def _interp(x: Tensor, knots: NDArray, values: NDArray) -> Tensor:
    x, widths = np.clip(x, knots[0], knots[-1]), np.diff(knots)
    slopes = np.r_[np.diff(values) / np.where(widths > 0, widths, 1), 0]
    piece = np.searchsorted(knots[1:], x, side="right")
    return take(values, piece) + take(slopes, piece) * (x - take(knots, piece))


@numerics.softmax.register
def softmax(x: Tensor) -> Tensor:
    """Normalise the exponentials along the last axis."""
    return x.graph("Softmax", x, axis=-1)
