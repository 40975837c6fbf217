"""The columns of a frame, array, list, tensor or sparse matrix, read one way."""

import datetime
import re
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata
from sklearn.utils import check_array

from .validation import to_numpy

_KIND_OF_DTYPE = {
    **dict.fromkeys("iuf", "number"),
    **dict.fromkeys("UST", "text"),
    "b": "boolean",
    "M": "datetime",
    "m": "duration",
}
# Python's booleans are numbers and NumPy's durations are integers: order matters.
_KIND_OF_TYPE: tuple[tuple[Any, str], ...] = (
    (bool | np.bool_, "boolean"),
    (datetime.date | np.datetime64, "datetime"),
    (datetime.timedelta | np.timedelta64, "duration"),
    (Real | Decimal, "number"),
)
# The start of a date as text ("2024-01", "2024Q1") or as a number (202401, 20240131).
_DATE = re.compile(
    r"(19|20)\d\d([-/]\d\d?\b|-?[QW]\d|(0[1-9]|1[0-2])([0-3]\d)?(\.0)?$)"
)
# With fewer rows, chance too can put values in order or space them evenly.
_FEWEST_ROWS = 20


class Columns:
    """Access to a table's columns by position, whatever holds them."""

    def __init__(self, X: Any) -> None:
        X = to_numpy(X)
        self.is_frame = nw.dependencies.is_into_dataframe(X)
        self._data: Any = (
            nw.from_native(X, eager_only=True) if self.is_frame else as_matrix(X)
        )
        self.shape: tuple[int, int] = self._data.shape
        if 0 in self.shape:
            raise ValueError(
                f"X has {self.shape[0]} sample(s) and {self.shape[1]} feature(s), "
                "but at least 1 of each is required."
            )
        self._dtypes = list(self._data.schema.values()) if self.is_frame else []

    def header(self) -> list[str] | None:
        """Return a frame's column names as text."""
        return [str(name) for name in self._data.columns] if self.is_frame else None

    def are_numbers(self) -> NDArray[np.bool_]:
        """Mark the columns whose dtype alone shows that they hold numbers."""
        if self.is_frame:
            return np.array([d.is_float() or d.is_integer() for d in self._dtypes])
        numeric = sparse.issparse(self._data) or self._data.dtype.kind in "iuf"
        return np.full(self.shape[1], numeric)

    def is_declared_categorical(self, column: int) -> bool:
        """Say whether a frame's column has a categorical dtype."""
        return self.is_frame and self._dtypes[column] in (nw.Categorical, nw.Enum)

    def values(self, column: int) -> NDArray:
        """Return one column's values; a frame's category codes are never used."""
        if sparse.issparse(self._data):
            return self._data[:, [column]].toarray().ravel()
        if not self.is_frame:
            return self._data[:, column]
        series = self._data.get_column(self._data.columns[column])
        dtype = self._dtypes[column]
        # With a missing value NumPy would get floats, which merge large IDs, and
        # Arrow would fill a dictionary's nulls with one of its levels.
        if dtype.is_integer() or self.is_declared_categorical(column):
            return np.fromiter(series.to_list(), dtype=object, count=len(series))
        return series.to_numpy()

    def numbers(self, columns: NDArray) -> Any:
        """Return columns of `are_numbers` as floats, all at once."""
        block = self._data
        if len(columns) == 0 and not sparse.issparse(block):
            return np.empty((self.shape[0], 0))
        if len(columns) < self.shape[1]:
            block = block[:, columns.tolist()]
        if self.is_frame:
            frame, block = block, block.to_numpy()
            if block.dtype == object:
                # Columns of several backends come with pandas.NA for their nulls.
                block = np.column_stack(
                    [to_floats(c.to_numpy()) for c in frame.iter_columns()]
                )
        return block if block.dtype == np.float32 else block.astype(float, copy=False)


def as_matrix(X: Any) -> Any:
    """Return anything but a frame as a 2d array or a CSR matrix, of any dtype."""
    if isinstance(X, list | tuple):
        # NumPy would turn the numbers and booleans that stand beside text into text.
        cells = np.array(X, dtype=object)
        types = set(map(type, cells.flat))
        is_numeric = all(issubclass(t, Real) and t is not bool for t in types)
        X = np.array(X) if is_numeric else cells
    return check_array(X, dtype=None, accept_sparse="csr", ensure_all_finite=False)


def is_missing(value: Any) -> bool:
    """Say whether a value is None, NaN, NaT or pandas.NA."""
    # pandas.NA compares as NA, which is neither True nor False.
    equal = value == value
    return value is None or not (equal is True or equal is np.True_)


def distinct_values(values: NDArray, name: str) -> tuple[list, NDArray[np.intp]]:
    """Return a column's distinct values, and each row's index among them."""
    if values.dtype != object:
        distinct, inverse = np.unique(values, return_inverse=True)
        return list(distinct), inverse
    index: dict[Any, int] = {}
    try:
        positions = [index.setdefault(value, len(index)) for value in values]
    except TypeError as error:
        raise TypeError(
            f"Each value in the argument must be a string, a number, a boolean or a "
            f"date, but column {name!r} holds an {error}. Spread it over several "
            "columns, or leave it out."
        ) from None
    return list(index), np.array(positions, dtype=np.intp)


def kinds_in(values: NDArray, name: str) -> set[str]:
    """Name what a column holds: number, boolean, datetime, duration or text."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r} is complex.")
    if values.dtype != object:
        return (
            {_KIND_OF_DTYPE[values.dtype.kind]} if (values == values).any() else set()
        )
    distinct, _ = distinct_values(values, name)
    types = {type(value) for value in distinct if not is_missing(value)}
    return {
        next((kind for base, kind in _KIND_OF_TYPE if issubclass(each, base)), "text")
        for each in types
    }


def to_floats(values: NDArray) -> NDArray[np.float64]:
    """Return numbers, booleans or times as floats; times are seconds, from 1970."""
    if values.dtype == object:
        return np.array([_to_float(value) for value in values])
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]") - np.datetime64(0, "us")
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    return values.astype(np.float64)


def _to_float(value: Any) -> float:
    if is_missing(value):
        return np.nan
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.timestamp()
    if isinstance(value, datetime.date | np.datetime64):
        return to_floats(np.array([value], dtype="datetime64[us]"))[0]
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return to_floats(np.array([value], dtype="timedelta64[us]"))[0]
    return float(value)


def rising_columns(X: Any) -> NDArray[np.bool_]:
    """Mark the columns that later rows will outgrow: dates, IDs, month numbers.

    Three kinds are found. Dates, by their dtype or their format. Row numbers, which
    are distinct and evenly spaced, in any order. And any column that follows the order
    of the rows, up or down, unless its highest values thin out as those of a
    measurement do: then the file has merely been sorted by it. Sparse input has none.
    """
    columns = Columns(X)
    found = np.zeros(columns.shape[1], dtype=bool)
    if sparse.issparse(X):
        return found
    names = columns.header() or [f"x{j}" for j in range(len(found))]
    for j, is_number in enumerate(columns.are_numbers()):
        if is_number:
            values, kinds = columns.numbers(np.array([j]))[:, 0], {"number"}
        else:
            values = columns.values(j)
            kinds = kinds_in(values, names[j])
        if "datetime" in kinds:
            found[j] = True
        elif "text" in kinds:
            distinct, inverse = distinct_values(values, names[j])
            labels = np.array(
                ["" if is_missing(v) else str(v) for v in distinct], object
            )
            present = labels[labels != ""]
            ranks = rankdata(labels, "dense")[inverse][labels[inverse] != ""]
            # Names without digits are in order only if the file was sorted by them.
            is_numbered = all(re.search(r"\d", label) for label in present)
            found[j] = _are_dates(present) or (is_numbered and _is_in_order(ranks))
        elif kinds:
            values = to_floats(values)
            found[j] = _numbers_rise(values[np.isfinite(values)])
    return found


def _are_dates(distinct: NDArray) -> bool:
    return len(distinct) > 0 and all(_DATE.match(str(value)) for value in distinct)


def _is_in_order(values: NDArray) -> bool:
    """Say whether three or more distinct values follow the rows, but for a few."""
    if len(values) < _FEWEST_ROWS or len(np.unique(values)) < 3:
        return False
    ranks = rankdata(values) - (len(values) + 1) / 2
    ordered = np.sort(ranks)
    return bool(max(ranks @ ordered, ranks @ ordered[::-1]) > 0.98 * ranks @ ranks)


def _numbers_rise(values: NDArray) -> bool:
    """Apply the tests of `rising_columns` to one column's finite values."""
    distinct, counts = np.unique(values, return_counts=True)
    if _are_dates(distinct):
        return True
    if len(values) < _FEWEST_ROWS or len(distinct) < 3:
        return False
    gaps = np.diff(distinct)
    # The nearest two of n measurements are about n times closer than the mean gap. A
    # training split may hold only one in five of the row numbers.
    if len(distinct) == len(values) >= 50 and 5 * gaps.min() >= gaps.mean():
        return True
    if not _is_in_order(values[:: max(len(values) // 2000, 1)]):
        return False
    room = gaps / counts[1:]
    top = room[-max(len(room) // 25, min(10, len(room) // 2)) :]
    return bool(np.median(top) < 4 * np.median(room))
