"""A hash of each row that depends on its values alone.

It is the same in every process, batch and container. Stored conformal classifiers
break ties with it, so it must never change.
"""

from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from numbers import Integral, Real
from struct import pack
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches

from .._utils.validation import num_rows, to_numpy

_MISSING = 0x7FF8 << 48


def _scramble(bits: NDArray) -> NDArray:
    """Let each bit of a uint64 change about half of them, as SplitMix64 does."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def _text_bits(text: str) -> int:
    return _digest(text.encode(errors="backslashreplace"))


def _object_bits(value: Any) -> int:
    """Return for one value of any type what `_value_bits` does for a typed array."""
    if isinstance(value, Integral) and abs(int(value)) > 2**53:
        return int(value) % 2**64
    if isinstance(value, Real | np.bool_):
        number = float(value) + 0.0
        return int.from_bytes(pack(">d", number)) if number == number else _MISSING
    if getattr(value, "ndim", 0):
        # Arrays print in abridged form, so their text does not identify them.
        return int(_hash_cells(np.ravel(to_numpy(value)), None).sum())
    text = str(value)
    return _MISSING if text in ("None", "<NA>", "NaT") else _text_bits(text)


def _value_bits(values: NDArray) -> NDArray[np.uint64]:
    """Return equal bits for equal values whatever their type, and 0 for a zero."""
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)
    if values.dtype.kind not in "biuf":
        of_text = lru_cache(2**12)(_text_bits)
        cells = (
            of_text(v) if isinstance(v, str) else _object_bits(v) for v in values.flat
        )
        return np.fromiter(cells, np.uint64).reshape(values.shape)
    numbers = np.add(values, 0.0, dtype=np.float64)  # The sum turns -0.0 into 0.0.
    bits = numbers.view(np.uint64)
    if values.dtype.kind == "f":
        bits[np.isnan(numbers)] = _MISSING
    elif values.itemsize == 8:
        # Floats cannot tell such large integers apart.
        is_large = (values > 2**53) | (values < -(2**53))
        bits[is_large] = values[is_large].astype(np.uint64)
    return bits


def _hash_cells(values: NDArray, columns: Any) -> NDArray[np.uint64]:
    """Hash each value with its column, which by default is its last index.

    A zero gives 0, so that the sum over a row is the same if the row is sparse.
    """
    columns = np.arange(values.shape[-1]) if columns is None else columns
    salt = _scramble(np.array(columns, np.uint64, ndmin=1) + 1)
    return _scramble(_value_bits(values) + salt) - _scramble(salt)


def _from_list(rows: list | tuple) -> NDArray:
    # Texts stay objects, since an array would pad each to the longest.
    if not isinstance(rows[0], str):
        with suppress(ValueError):
            array = np.asarray(rows)
            return np.array(rows, object) if array.dtype.kind == "U" else array
    return np.fromiter(rows, object)


def is_in_memory(X: Any) -> bool:
    """Tell rows that are at hand from those loaded on demand, as a dataset's are."""
    if isinstance(X, dict) and not sparse.issparse(X):
        return all(map(is_in_memory, X.values()))
    return (
        isinstance(to_numpy(X), np.ndarray | list | tuple)
        or sparse.issparse(X)
        or nw.dependencies.is_into_dataframe(X)
        or nw.dependencies.is_into_series(X)
    )


def hash_columns(X: Any, most: int = 64) -> NDArray[np.uint64]:
    """Hash the cells of a table's columns, or of at `most` evenly spaced ones.

    The result has a row for each column. Input that is no dense table, such as images
    or sparse rows, has no columns.
    """
    X, columns = to_numpy(X), []
    X = _from_list(X) if isinstance(X, list | tuple) else X
    if nw.dependencies.is_into_dataframe(X):
        columns = list(nw.from_native(X).iter_columns())
    elif isinstance(X, np.ndarray) and X.ndim <= 2:
        columns = list(np.asarray(X).reshape(len(X), -1).T)
    elif nw.dependencies.is_into_series(X):
        columns = [nw.from_native(X, series_only=True)]
    chosen = columns[:: 1 + max(len(columns) - 1, 0) // most]
    arrays = (c if isinstance(c, np.ndarray) else c.to_numpy() for c in chosen)
    return np.array([*map(_value_bits, arrays)], dtype=np.uint64)


def hash_rows(X: Any) -> NDArray[np.uint64]:
    """Hash the rows of an array, frame, sparse matrix, list, or a dict of those.

    Rows that are loaded on demand are not read for this, and all get 0.
    """
    if isinstance(X, dict) and not sparse.issparse(X):
        return hash_rows(np.column_stack([hash_rows(X[k]) for k in sorted(X.keys())]))
    X, n_rows = to_numpy(X), num_rows(X)
    hashes = np.zeros(n_rows, dtype=np.uint64)
    if sparse.issparse(X):
        cells = sparse.coo_array(X)
        np.add.at(hashes, cells.row, _hash_cells(cells.data, cells.col))
    elif nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X)
        for index, column in enumerate(frame.iter_columns()):
            hashes += _hash_cells(column.to_numpy(), index)
    elif is_in_memory(X):
        X = _from_list(X) if isinstance(X, list | tuple) else np.asarray(X)
        width = X.size // n_rows
        for rows in gen_batches(n_rows, 1 + 2**15 // (1 + width)):
            cells = X[rows].reshape(rows.stop - rows.start, width)
            hashes[rows] = _hash_cells(cells, None).sum(axis=1)
    return hashes
