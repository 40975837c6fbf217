"""The inputs of a graph: one matrix, or one tensor for each column of a frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from skl2onnx.common import data_types

from .._utils.columns import is_missing
from .._utils.validation import to_numpy
from ._graph import Graph, Tensor, concatenate

_TYPES: dict[np.dtype, type] = {
    np.dtype(np.float32): data_types.FloatTensorType,
    np.dtype(np.float64): data_types.DoubleTensorType,
    np.dtype(np.int64): data_types.Int64TensorType,
    np.dtype(np.int32): data_types.Int32TensorType,
    np.dtype(bool): data_types.BooleanTensorType,
    np.dtype(object): data_types.StringTensorType,
}


class Input(NamedTuple):
    """A tensor with the name, type and shape that skl2onnx knows it by."""

    tensor: Tensor
    name: str
    dtype: np.dtype
    # The number of rows, which comes first, is None.
    shape: list[Any]

    @property
    def is_text(self) -> bool:
        return self.dtype == object

    def astype(self, dtype: Any) -> "Input":
        return self._replace(tensor=self.tensor.astype(dtype), dtype=np.dtype(dtype))


def declaration(name: str, dtype: np.dtype, shape: Sequence[Any]) -> tuple[str, Any]:
    """Return an entry of skl2onnx's `initial_types`, for any number of rows."""
    return name, _TYPES[dtype]([None, *shape[1:]])


def dtype_of(variable: Any) -> np.dtype:
    """Return the NumPy type of a variable of skl2onnx."""
    return {kind: dtype for dtype, kind in _TYPES.items()}[type(variable.type)]


def read_inputs(graph: Graph, variables: Sequence[Any]) -> list[Input]:
    """Describe the variables that skl2onnx hands to a converter."""
    return [
        Input(Tensor(graph, v.full_name), v.raw_name, dtype_of(v), v.type.shape)
        for v in variables
    ]


def as_feeds(X: Any) -> dict[str, NDArray]:
    """Return example rows as the arrays that the exported model will take."""
    X = to_numpy(X)
    if not nw.dependencies.is_into_dataframe(X):
        return {"X": _as_tensor(X.toarray() if sparse.issparse(X) else np.asarray(X))}
    columns = nw.from_native(X, eager_only=True).iter_columns()
    return {str(c.name): _as_tensor(c.to_numpy())[:, None] for c in columns}


def _as_tensor(values: NDArray) -> NDArray:
    if values.dtype.kind in "mM":
        raise TypeError(
            "ONNX has no type for dates and durations. Convert them to numbers before "
            "fitting."
        )
    if values.dtype.kind in "OUT":
        cells = [None if is_missing(value) else value for value in values.flat]
        is_text = any(isinstance(cell, str) for cell in cells)
        if is_text or all(cell is None for cell in cells):
            cells = ["" if cell is None else str(cell) for cell in cells]
            return np.array(cells, dtype=object).reshape(values.shape)
        return np.array(cells, dtype=np.float64).reshape(values.shape)
    return values.astype(np.int64) if values.dtype.kind in "iu" else values


def split_columns(inputs: list[Input]) -> list[Input]:
    """Return each column of the inputs as an input of its own."""
    return [
        part._replace(tensor=part.tensor.take([j]), shape=[None, 1])
        if part.shape[1] > 1
        else part
        for part in inputs
        for j in range(part.shape[1] or 1)
    ]


def as_matrix(inputs: list[Input], dtype: Any) -> Input:
    """Join numeric inputs side by side."""
    if texts := [part.name for part in inputs if part.is_text]:
        raise TypeError(
            f"The inputs {texts[:5]} hold text, but the model needs numbers there. "
            "Pass example rows with the same columns and dtypes as in fit."
        )
    widths = [part.shape[1] if len(part.shape) > 1 else 1 for part in inputs]
    parts = [
        part.tensor.astype(dtype).reshape(-1, width)
        for part, width in zip(inputs, widths, strict=True)
    ]
    return Input(concatenate(parts), "X", np.dtype(dtype), [None, sum(widths)])


def encode_levels(
    column: Input, levels: Sequence[Any], codes: Sequence[float], default: float
) -> Tensor:
    """Replace each level by its code, and anything else by `default`, as float32."""
    tensor = column.tensor
    keys: dict[str, list]
    if column.is_text:
        keys = {"keys_strings": [str(level).encode() for level in levels]}
    elif column.dtype.kind == "f":
        tensor = tensor.astype(np.float32)
        keys = {"keys_floats": [float(level) for level in levels]}
    else:
        tensor = tensor.astype(np.int64)
        keys = {"keys_int64s": [int(level) for level in levels]}
    return tensor.apply(
        "LabelEncoder",
        op_domain="ai.onnx.ml",
        op_version=2,
        values_floats=[float(code) for code in codes],
        default_float=float(default),
        **keys,
    )
