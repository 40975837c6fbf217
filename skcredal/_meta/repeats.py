"""Finding rows that repeat, which are neither new to a model nor new evidence."""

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
# A set this many times as large as the usual set of copies is a common value too.
_LARGEST_SET_FACTOR = 10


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


def _originals(identity: NDArray, y: NDArray, counts: NDArray) -> NDArray | None:
    """Return the first row of each copy's set, and -1 for rows that are no copies.

    The result is None if the columns are so coarse that rows are equal by chance.
    """
    sizes = np.bincount(identity, counts)
    if len(sizes) < _FEWEST_DISTINCT_ROWS:
        return None
    is_small_set = (sizes > 1) & (sizes <= max(5, _LARGEST_SET_SHARE * counts.sum()))
    is_copy = is_small_set[identity]
    # Compare each repeat's label with that of the first row of its set.
    first = np.unique(identity, return_index=True)[1][identity]
    differs = y != y[first]
    codes = np.unique(y, return_inverse=True)[1]
    frequencies = np.bincount(codes, counts) / counts.sum()
    by_chance = (1 - frequencies @ frequencies) * (sizes[is_small_set] - 1).sum()
    if counts @ (differs & is_copy) > _MOST_DISAGREEMENT * by_chance:
        return None
    return np.where(is_copy & ~differs, first, -1)


def find_copies(X: Any, y: NDArray, min_share: float = 0.0) -> NDArray[np.intp] | None:
    """Give each row and its copies one number, or return None if there are no copies.

    Copies come from oversampling, joins or repeated exports, and a model that saw one
    is flattered by the others. Rows that are equal only because the columns are
    discrete will be equal to new rows too, so they keep numbers of their own. Copies
    that make up no more than `min_share` of the rows are ignored, unless they make up
    most of a class, as after oversampling it.
    """
    original = _originals(row_identities(X), y, np.ones(len(y)))
    if original is None:
        return None
    is_copy = original >= 0
    _, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    if (
        is_copy.mean() <= min_share
        and (np.bincount(codes, is_copy) <= 0.75 * sizes).all()
    ):
        return None
    return _number_in_order(np.where(is_copy, original, np.arange(len(y))))


def draw_weights(X: Any, y: NDArray, weight: NDArray | None) -> NDArray:
    """Return the total weight of the independent draw that each row is a part of.

    A row is one draw together with its copies, and so is a row of any weight. Only
    where equal rows arise by chance do whole weights count as so many draws.
    """
    weight = np.ones(len(y)) if weight is None else weight
    rows = np.flatnonzero(weight)
    are_whole = np.array_equal(weight, np.round(weight))
    counts = weight[rows] if are_whole else np.ones(len(rows))
    original = _originals(_number_in_order(row_identities(X)[rows]), y[rows], counts)
    if original is None:
        return np.ones(len(y)) if are_whole else weight
    draws = weight.copy()
    if (is_copy := original >= 0).any():
        rows, original = rows[is_copy], original[is_copy]
        totals = np.bincount(original, weight[rows])
        is_usual = totals <= _LARGEST_SET_FACTOR * np.median(totals[totals > 0])
        draws[rows] = np.where(is_usual[original], totals[original], weight[rows])
    return draws
