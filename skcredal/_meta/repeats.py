"""Finding rows that repeat, which must not be split between training and testing."""

from typing import Any

import joblib
import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches

from .._utils.validation import num_rows, to_numpy

# Equal rows that are not copies are the commonest values of discrete columns. They
# give themselves away by being few and large sets, or by their differing labels.
_FEWEST_DISTINCT_ROWS = 30
_LARGEST_SET_SHARE = 0.02
_MOST_DISAGREEMENT = 0.05


def _scramble(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Let each input bit change about half of the output bits, as SplitMix64 does."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _hash_object(value: Any) -> int:
    # Arrays and frames print in abridged form, so their text does not identify them.
    return hash(joblib.hash(value) if getattr(value, "ndim", 0) else str(value))


def _hash_cells(values: NDArray, columns: Any) -> NDArray[np.uint64]:
    """Hash each value together with the index of its column."""
    if values.dtype.kind == "f":
        bits = np.add(values, 0.0, dtype=np.float64)  # The sum turns -0.0 into 0.0.
    elif values.dtype.kind in "biumM":
        bits = values.astype(np.int64)
    else:
        bits = np.fromiter(map(_hash_object, values.flat), np.int64)
    salt = _scramble(np.array(columns, np.uint64, ndmin=1) + 1)
    return _scramble(bits.view(np.uint64).reshape(values.shape) + salt)


def _hash_rows(X: Any) -> NDArray[np.uint64]:
    if isinstance(X, dict):
        hashes = np.column_stack([_hash_rows(part) for part in X.values()])
        return _hash_rows(hashes)
    X, n_rows = to_numpy(X), num_rows(X)
    hashes = np.zeros(n_rows, dtype=np.uint64)
    if sparse.issparse(X):
        cells = sparse.coo_array(X)
        is_set = cells.data != 0
        values = _hash_cells(cells.data[is_set], cells.col[is_set])
        np.add.at(hashes, cells.row[is_set], values)
    elif nw.dependencies.is_into_dataframe(X):
        for index, column in enumerate(nw.from_native(X).iter_columns()):
            hashes += _hash_cells(column.to_numpy(), index)
    elif isinstance(X, list | tuple):
        return _hash_cells(np.fromiter(X, object), 0)
    elif hasattr(X, "__array__"):
        X = np.asarray(X)
        width = X.size // n_rows
        for rows in gen_batches(n_rows, 1 + 2**15 // (1 + width)):
            cells = X[rows].reshape(rows.stop - rows.start, width)
            hashes[rows] = _hash_cells(cells, np.arange(width)).sum(axis=1)
    else:
        # Rows that are loaded on demand are not read just to compare them.
        return np.arange(n_rows, dtype=np.uint64)
    return hashes


def _number_in_order(keys: NDArray) -> NDArray[np.intp]:
    """Give the distinct keys the numbers 0, 1, ... in the order in which they come."""
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def row_identities(X: Any) -> NDArray[np.intp]:
    """Give equal rows the same number: 0, 1, ... in the order in which they come.

    `X` is an array, frame, sparse matrix, list, or a dict of those.
    """
    return _number_in_order(_hash_rows(X))


def find_copies(X: Any, y: NDArray, min_share: float = 0.0) -> NDArray[np.intp] | None:
    """Give each row and its copies one number, or return None if there are no copies.

    Copies come from oversampling, joins or repeated exports, and a model that saw one
    is flattered by the others. Rows that are equal only because the columns are
    discrete will be equal to new rows too, so they keep numbers of their own. Copies
    that make up no more than `min_share` of the rows are ignored.
    """
    identity = row_identities(X)
    sizes = np.bincount(identity)
    is_small_set = (sizes > 1) & (sizes <= max(5, _LARGEST_SET_SHARE * len(y)))
    is_copy = is_small_set[identity]
    if len(sizes) < _FEWEST_DISTINCT_ROWS or is_copy.mean() <= min_share:
        return None
    # Compare each repeat's label with that of the first row of its set.
    first = np.unique(identity, return_index=True)[1][identity]
    differs = y != y[first]
    frequencies = np.unique(y, return_counts=True)[1] / len(y)
    by_chance = (1 - frequencies @ frequencies) * (sizes[is_small_set] - 1).sum()
    if differs[is_copy].sum() > _MOST_DISAGREEMENT * by_chance:
        return None
    return _number_in_order(np.where(is_copy & ~differs, first, np.arange(len(y))))
