"""Row-wise work in pieces of bounded size."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.utils import indexable

from .sklearn_compat import safe_indexing
from .validation import num_rows, to_numpy

# Larger chunks fall out of the processor's cache and are slower, whatever
# `working_memory` would allow.
_MAX_CHUNK_BYTES = 8 * 2**20


def row_chunks(n_rows: int, row_bytes: float) -> Iterator[slice]:
    """Yield slices of rows whose temporaries fit scikit-learn's `working_memory`."""
    budget = min(get_config()["working_memory"] * 2**20, _MAX_CHUNK_BYTES)
    size = max(1, int(budget // max(row_bytes, 1)))
    for start in range(0, n_rows, size):
        yield slice(start, min(start + size, n_rows))


def input_chunks(X: Any, row_bytes: float) -> Iterator[Any]:
    """Yield pieces of any input of a classifier; a small one passes untouched."""
    chunks = list(row_chunks(num_rows(X), row_bytes))
    if len(chunks) <= 1:
        yield to_numpy(X)
        return
    (X,) = indexable(X)
    for rows in chunks:
        yield to_numpy(safe_indexing(X, rows))


def stack_chunks(chunks: Iterable[NDArray], n_rows: int) -> NDArray:
    """Concatenate arrays of `n_rows` rows in all, holding one at a time."""
    chunks = iter(chunks)
    first = next(chunks)
    start = len(first)
    if start >= n_rows:
        return first
    out = np.empty((n_rows, *first.shape[1:]), dtype=first.dtype)
    out[:start] = first
    for chunk in chunks:
        out[start : start + len(chunk)] = chunk
        start += len(chunk)
    return out[:start]
