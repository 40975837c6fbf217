"""A centre and a scale for each numeric column that outliers cannot move."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .numerics import quantile_index

# A spread below this share of the values' size is rounding error.
_NOISE = 1e-12


def column_quantiles(
    values: NDArray, weight: NDArray | None, levels: NDArray
) -> NDArray[np.float64]:
    """Return a column's weighted quantiles, ignoring NaN; zeros if all are NaN."""
    present = ~np.isnan(values)
    if weight is not None:
        present &= weight > 0
    values = values[present]
    if len(values) == 0:
        return np.zeros(len(levels))
    if weight is None:
        values, cumulative = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        values, cumulative = values[order], np.cumsum(weight[present][order])
    return values[quantile_index(cumulative, levels)].astype(np.float64)


def fit_robust_scaling(
    numeric: Any, sample_weight: NDArray | None = None
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each column's weighted median and interquartile range, ignoring NaN.

    Where most of a column is one value, the scale is the median distance of the
    other values from it, which one wild cell cannot inflate as it would the range.
    A constant column has the scale 1. Sparse columns must stay sparse, so they have
    the centre 0, and the median size of their entries as the scale.
    """
    if sparse.issparse(numeric):
        return np.zeros(numeric.shape[1]), _median_entries(numeric, sample_weight)
    centre, scale = np.empty((2, numeric.shape[1]))
    quartiles = np.array([0.25, 0.5, 0.75])
    for j, values in enumerate(numeric.T):
        low, centre[j], high = column_quantiles(values, sample_weight, quartiles)
        scale[j], noise = high - low, _NOISE * abs(centre[j])
        if scale[j] <= noise:
            distance = np.abs(values - centre[j])
            distance[distance <= noise] = np.nan
            scale[j] = column_quantiles(distance, sample_weight, quartiles)[1] or 1
    return centre, scale


def robust_scale(numeric: Any, centre: NDArray, scale: NDArray) -> Any:
    """Return a scaled float64 copy, unclipped and with NaN kept; CSR stays CSR."""
    if sparse.issparse(numeric) and not centre.any():
        scaled = numeric.astype(np.float64)
        scaled.data /= scale[scaled.indices]
        return scaled
    dense = numeric.toarray() if sparse.issparse(numeric) else numeric
    return (dense - centre) / scale


def _median_entries(matrix: Any, weight: NDArray | None) -> NDArray:
    entries = matrix.tocoo()
    size = np.abs(entries.data, dtype=np.float64)
    weight = np.ones(len(size)) if weight is None else weight[entries.row]
    kept = np.flatnonzero((size > 0) & (weight > 0))
    kept = kept[np.lexsort((size[kept], entries.col[kept]))]
    columns, first, n_entries = np.unique(
        entries.col[kept], return_index=True, return_counts=True
    )
    last = first + n_entries - 1
    cumulative = np.r_[0, np.cumsum(weight[kept])]
    halfway = (cumulative[first] + cumulative[last + 1]) / 2
    median = np.searchsorted(cumulative[1:], halfway).clip(first, last)
    scale = np.ones(matrix.shape[1])
    scale[columns] = size[kept[median]]
    return scale
