"""Standardisation of the input of the built-in networks."""

from typing import Any

import numpy as np
from scipy import sparse

# In standard deviations: far outside any data, yet safe to square in float32.
_LIMIT = 1e9


def to_dense(X: Any) -> np.ndarray:
    """Densify some rows of a sparse matrix, or pass an array through."""
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def standardise(X: Any, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Scale a copy of some rows.

    This is done in float64, where a large offset leaves digits for the variation.
    """
    scaled = np.subtract(to_dense(X), mean, dtype=np.float64, order="C")
    scaled /= scale
    return scaled.clip(-_LIMIT, _LIMIT, out=scaled)
