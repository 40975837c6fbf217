"""The rows that an estimator is given inside a graph, column by column."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.columns import Columns, is_missing, kinds_in, to_floats
from .._utils.features import take_columns
from ._graph import ML, Graph, Tensor, cannot_export
from ._numpy import take

#: The codes of `Column.look_up` beside the levels' positions. They count from the end,
#: so a table with two further rows can be indexed by all codes.
UNSEEN, MISSING = -2, -1


def is_frame(X: Any) -> bool:
    return nw.dependencies.is_into_dataframe(X)


def precision(X: Any) -> type:
    """Return the dtype in which Python computes with these rows of numbers."""
    dtype = np.asarray(X[:1]).dtype if is_frame(X) else X.dtype
    return np.float32 if dtype == np.float32 else np.float64


def as_feeds(X: Any, like: Sequence[Tensor] = ()) -> dict[str, NDArray]:
    """Return rows as the arrays that a graph takes, in the dtypes of any `like`."""
    if is_frame(X):
        columns = Columns(X)
        names = columns.header() or []
        arrays = {k: columns.values(j)[:, None] for j, k in enumerate(names)}
    else:
        arrays = {"X": X.toarray() if sparse.issparse(X) else X}
    dtypes = [tensor.dtype for tensor in like] or map(_input_dtype, arrays.values())
    return {
        name: _as_input(values, dtype)
        for (name, values), dtype in zip(arrays.items(), dtypes, strict=True)
    }


def _input_dtype(values: NDArray) -> np.dtype:
    """Choose among text, bool, int64, float32, and float64, which holds times too."""
    if values.dtype == object:
        cells = values.ravel()
        if kinds_in(cells, "X") - {"number", "boolean"} == {"text"} or all(
            map(is_missing, cells)
        ):
            return np.dtype(object)
        values = np.array(cells.tolist())
    if values.dtype.kind == "f" and values.itemsize <= 4:
        return np.dtype(np.float32)
    known = {"b": bool, "i": np.int64, "u": np.int64, "U": object, "T": object}
    return np.dtype(known.get(values.dtype.kind, np.float64))


def _as_input(values: NDArray, dtype: np.dtype) -> NDArray:
    if dtype.kind == "O":
        cells = ["" if is_missing(value) else str(value) for value in values.flat]
        return np.array(cells, dtype=object).reshape(values.shape)
    if dtype.kind == "f":
        values = to_floats(values.ravel()).reshape(values.shape)
    return values.astype(dtype)


class Column(NamedTuple):
    """One column of a tensor of shape (n_rows, width)."""

    block: Tensor
    position: int = 0
    #: The texts that stand for another value in Python: "" for the missing one, and
    #: whatever an imputer has replaced.
    aliases: dict[str, Any] = {}  # noqa: RUF012

    @property
    def is_text(self) -> bool:
        return self.block.dtype == object

    @property
    def tensor(self) -> Tensor:
        """The values, of shape (n_rows, 1)."""
        return (
            self.block if self.block.shape[1] == 1 else self.block[:, [self.position]]
        )

    def numbers(self) -> Tensor:
        """Return the values as float64. Text, as in an array of objects, is parsed."""
        if not self.is_text:
            return self.tensor.astype(np.float64)
        graph, text = self.block.graph, self.tensor
        for alias, value in self.aliases.items():
            is_alias = _encode(text, {alias: 1}, 0).astype(bool)
            number = "nan" if is_missing(value) else str(value)
            text = graph("Where", is_alias, number, text)
        return text.astype(np.float64)

    def look_up(self, levels: Sequence[Any]) -> Tensor:
        """Return each value's position in `levels`, or else `UNSEEN` or `MISSING`.

        The result has the shape (n_rows, 1). Text is matched with ``str(level)``. A
        level that is None or NaN is never matched.
        """
        codes = {level: i for i, level in enumerate(levels) if not is_missing(level)}
        if self.is_text:
            keys = {text: code for k, code in codes.items() for text in _spellings(k)}
            aliased = {
                text: MISSING if is_missing(value) else keys.get(str(value), UNSEEN)
                for text, value in self.aliases.items()
            }
            return _encode(self.tensor, keys | aliased, UNSEEN)
        codes = {k: code for k, code in codes.items() if not isinstance(k, str)}
        numbers = to_floats(np.fromiter(codes, object))
        if self.block.dtype.kind != "f":
            whole = zip(codes.items(), np.mod(numbers, 1) == 0, strict=True)
            codes = {int(level): code for (level, code), is_whole in whole if is_whole}
            return _encode(self.tensor.astype(np.int64), codes, UNSEEN)
        # LabelEncoder would compare in float32, which merges large numbers.
        x, order = self.numbers(), np.argsort(numbers)
        nearest = np.searchsorted(numbers[order], x)
        is_level = take(np.r_[numbers[order], np.nan], nearest) == x
        found = take(np.r_[np.fromiter(codes.values(), int)[order], UNSEEN], nearest)
        return np.where(is_level, found, np.where(np.isnan(x), MISSING, UNSEEN))


def _spellings(level: Any) -> list[str]:
    """List a level's texts. pandas writes an interval's ends as floats beside NaN."""
    if type(level).__name__ != "Interval":
        return [str(level)]
    as_floats = re.sub(r"(?<=[ (\[])(-?\d+)(?=[,)\]])", r"\1.0", str(level))
    return [as_floats, re.sub(r"\.0\b", "", as_floats), str(level)]


def _encode(x: Tensor, codes: dict[Any, int], default: int) -> Tensor:
    """Replace text or integers by their codes."""
    if x.dtype == object:
        codes = codes or {"": default}
        keys = {"keys_strings": np.array([key.encode() for key in codes], object)}
    else:
        codes = codes or {0: default}
        keys = {"keys_int64s": np.array([*codes], np.int64)}
    values = np.array([*codes.values()])
    options = {"values_int64s": values, "default_int64": default, "shape": x.shape}
    return x.graph("LabelEncoder", x, domain=ML, **keys, **options)


def split_columns(block: Tensor) -> list[Column]:
    """Return the columns of a tensor of shape (n_rows, width)."""
    return [Column(block, j) for j in range(block.shape[1])]


def join_columns(columns: Sequence[Column], dtype: Any = np.float64) -> Tensor:
    """Return columns of numbers side by side, in as few nodes as their order allows."""
    parts = []
    for _, (first, *others) in groupby(columns, lambda column: column.block.name):
        positions = [column.position for column in (first, *others)]
        if first.is_text:
            parts += [column.numbers() for column in (first, *others)]
        elif positions == list(range(first.block.shape[1])):
            parts.append(first.block)
        else:
            parts.append(first.block[:, positions])
    return np.concatenate([part.astype(dtype) for part in parts], axis=1)


@dataclass(frozen=True)
class Rows:
    """The `X` that an estimator gets, as tensors and as Python holds it.

    Attributes
    ----------
    graph : Graph
    columns : list of Column
        Its columns. An `X` of one dimension has one, and sparse rows are dense here.
    example : array, sparse matrix or data frame
        Some rows as the estimator gets them in Python. They show the names, the dtypes
        and whether it is sparse, and estimators can be tried on them.
    replay : callable
        Computes what the estimator gets from any input of the whole model.
    results : dict
        What has been traced on these rows already.
    """

    graph: Graph
    columns: list[Column]
    example: Any
    replay: Callable[[Any], Any]
    results: dict[Any, Any] = field(default_factory=dict)

    @property
    def names(self) -> list[str] | None:
        """The columns' names, if Python holds them in a frame."""
        return Columns(self.example).header() if is_frame(self.example) else None

    def numbers(self, positions: Any = None, dtype: Any = np.float64) -> Tensor:
        """Return some columns, or all, as one matrix. There may be none."""
        columns = self.columns if positions is None else self._pick(positions)
        if not columns:
            return self.columns[0].look_up([]).astype(dtype)[:, :0]
        return join_columns(columns, dtype)

    def select(self, positions: Any) -> "Rows":
        """Return some of the columns."""
        positions = [int(j) for j in positions]
        return self.then(self._pick(positions), lambda X: take_columns(X, positions))

    def then(self, columns: list[Column], step: Callable[[Any], Any]) -> "Rows":
        """Return the rows after a step, given its columns and its Python function."""
        example = step(self.example)
        return Rows(self.graph, columns, example, lambda X: step(self.replay(X)))

    def categories(self) -> dict[int, list[Any]]:
        """Return the levels of each of a frame's columns whose dtype lists them."""
        if nw.dependencies.is_polars_dataframe(self.example):
            kinds = enumerate(nw.from_native(self.example).schema.dtypes())
            return {j: [*d.categories] for j, d in kinds if isinstance(d, nw.Enum)}
        if not nw.dependencies.is_pandas_dataframe(self.example):
            return {}
        dtypes = enumerate(self.example.dtypes)
        return {j: list(d.categories) for j, d in dtypes if d.name == "category"}

    def _pick(self, positions: Any) -> list[Column]:
        return [self.columns[j] for j in positions]


def read_rows(graph: Graph, X: Any) -> Rows:
    """Give a graph the inputs for rows like `X`, which is a frame or a matrix."""
    feeds, columns = as_feeds(X.tocsr()[:1] if sparse.issparse(X) else X), []
    if "" in feeds:
        raise cannot_export("A column with an empty name", "each input needs a name.")
    for name, values in feeds.items():
        tensor = graph.add_input(name, values.dtype, values.shape)
        if tensor.ndim != 2:
            tensor = tensor.reshape(-1, int(np.prod(values.shape[1:])))
        columns += split_columns(tensor)
    for j, column in enumerate(columns):
        if column.is_text:
            cells = X if getattr(X, "ndim", 2) == 1 else Columns(X).values(j)
            columns[j] = column._replace(aliases={"": _missing_value(X, cells)})
    return Rows(graph, columns, X, lambda X: X)


def _missing_value(X: Any, cells: NDArray) -> Any:
    """Say what "" stands for in a column, since encoders tell None from NaN."""
    usual = np.nan
    if is_frame(X) and not nw.dependencies.is_pandas_dataframe(X):
        usual = None
    # Documents, and columns that hold "" and no missing value, mean it literally.
    if getattr(X, "ndim", 2) == 1 or any(isinstance(c, str) and not c for c in cells):
        usual = ""
    return next(filter(is_missing, cells), usual)
