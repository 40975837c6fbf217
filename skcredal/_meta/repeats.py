"""Finding rows that repeat, which must not be split between training and testing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.validation import num_rows
from .hashing import hash_rows, is_in_memory

# Equal rows that are not copies are the commonest values of discrete columns. They
# give themselves away by being few and large sets, or by their differing labels.
_FEWEST_DISTINCT_ROWS = 30
_LARGEST_SET_SHARE = 0.02
_MOST_DISAGREEMENT = 0.05


def _number_in_order(keys: NDArray) -> NDArray[np.intp]:
    """Give the distinct keys the numbers 0, 1, ... in the order in which they come."""
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]


def row_identities(X: Any) -> NDArray[np.intp]:
    """Give equal rows the same number: 0, 1, ... in the order in which they come.

    `X` is an array, frame, sparse matrix, list, or a dict of those. Rows that are
    loaded on demand are not read just to compare them, and count as distinct.
    """
    if not is_in_memory(X):
        return np.arange(num_rows(X))
    return _number_in_order(hash_rows(X))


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
