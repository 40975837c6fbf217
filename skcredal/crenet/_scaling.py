"""Standardisation of the input of the built-in networks."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from .._utils.chunks import row_chunks

_SPARSE_COLUMN_RANGE = 3
# In standard deviations: far outside any data, yet safe to square in float32.
_LIMIT = 1e9


def to_dense(X: Any) -> np.ndarray:
    """Densify some rows of a sparse matrix, or pass an array through."""
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def fit_scaling(
    X: Any, rows: np.ndarray, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the weighted mean and the scale of each column, a chunk at a time.

    The scale is the standard deviation, unless a column is mostly at its minimum,
    as border pixels, word counts and rare categories are. Their few other values
    would then swamp the other columns, so the scale keeps them within
    `_SPARSE_COLUMN_RANGE` of the mean.
    """
    scaler = StandardScaler()
    low, high = np.full(X.shape[1], np.inf), np.full(X.shape[1], -np.inf)
    weight_at_low = np.zeros(X.shape[1])
    weight = np.ones(len(rows)) if weight is None else weight[rows]
    for chunk in row_chunks(len(rows), 32 * X.shape[1]):
        block = to_dense(X[rows[chunk]]).astype(np.float64, copy=False)
        scaler.partial_fit(block, sample_weight=weight[chunk])
        previous, low = low, np.minimum(low, block.min(axis=0))
        high = np.maximum(high, block.max(axis=0))
        weight_at_low *= low == previous
        weight_at_low += weight[chunk] @ (block == low)
    floor = (high - scaler.mean_) / _SPARSE_COLUMN_RANGE
    floor *= weight_at_low > weight.sum() / 2
    return scaler.mean_, np.maximum(scaler.scale_, floor)


def standardise(X: Any, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Scale a copy of some rows.

    This is done in float64, where a large offset leaves digits for the variation.
    """
    scaled = np.subtract(to_dense(X), mean, dtype=np.float64, order="C")
    scaled /= scale
    return scaled.clip(-_LIMIT, _LIMIT, out=scaled)
