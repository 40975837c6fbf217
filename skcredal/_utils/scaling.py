"""The one scaling of numeric columns, which outliers and sentinels cannot upset.

`fit_scaling` learns it. `standardize` applies it as it is, and `squash` also bounds
the result, for models in which no cell may swamp the others.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .numerics import quantile_index
from .table import MIN_ROWS

# A spread below this share of the values' size is rounding error.
_NOISE = 1e-12
# It makes the median distance from the centre the standard deviation of a normal.
_NORMAL_SCALE = 1.48
# No value counts for more than this share of the others' weight.
_TIE_SHARE = 0.1
# The share of the rows at each end of a column that shows how thin its tail is.
_TAIL_SHARE = 0.04
# Scaled values are cut off here, so that their squares stay finite.
_LARGEST = 1e9


class Scaling(TypedDict):
    """What `fit_scaling` has learnt, with one entry for each column."""

    centre: NDArray
    #: It is 1 for a constant or empty column, where `low` equals `high`. A column in
    #: which fewer than `MIN_ROWS` rows differ from the rest counts as constant.
    scale: NDArray
    #: The plausible range of the standardized values.
    low: NDArray
    high: NDArray
    #: Squashed values approach this size, and never reach it.
    limit: float


def fit_scaling(numeric: Any, sample_weight: NDArray | None = None) -> Scaling:
    """Learn each column's centre, scale and plausible range, ignoring NaN.

    The first two are the median and the median distance from it, with ties given
    little weight. So neither a wild cell nor a sentinel in most rows, such as -9999 or
    0, squeezes the other values together. Sparse columns must stay sparse, so they
    have the centre 0, the median size of their entries as the scale, and any range.
    """
    if sparse.issparse(numeric):
        scale = _median_entries(numeric, sample_weight)
        centre, high = np.zeros_like(scale), np.full_like(scale, _LARGEST)
        low = -high
    else:
        weight = np.ones(len(numeric)) if sample_weight is None else sample_weight
        fitted = [_fit_column(values, weight) for values in numeric.T]
        centre, scale, low, high = np.reshape(fitted, (-1, 4)).T.copy()
    return Scaling(centre=centre, scale=scale, low=low, high=high, limit=3.0)


def standardize(scaling: Scaling, numeric: Any) -> Any:
    """Centre and scale dense columns. NaN is kept, and the range is not applied."""
    with np.errstate(over="ignore"):
        scaled = (numeric - scaling["centre"]) / scaling["scale"]
    return np.clip(scaled, -_LARGEST, _LARGEST)


def squash(scaling: Scaling, numeric: Any) -> Any:
    """Standardize, clip to the plausible range, and bend into (-limit, limit).

    The smooth clipping is RealMLP's (Holzmüller et al., NeurIPS 2024). NaN becomes 0,
    which is the centre. CSR stays CSR if the scaling was fitted to a sparse matrix.
    """
    if sparse.issparse(numeric):
        if scaling["centre"].any():
            return squash(scaling, numeric.toarray())
        result = numeric.astype(np.float64)
        columns: Any = scaling
        of_entries = columns | {
            key: columns[key][result.indices]
            for key in ("centre", "scale", "low", "high")
        }
        result.data = squash(of_entries, result.data)
        return result
    z = np.clip(standardize(scaling, numeric), scaling["low"], scaling["high"])
    return np.where(np.isnan(z), 0.0, z / np.sqrt(1 + np.square(z / scaling["limit"])))


def _fit_column(values: NDArray, weight: NDArray) -> tuple[float, ...]:
    """Return one column's centre, scale, and the two ends of its range."""
    is_present = ~np.isnan(values) & (weight > 0)
    if not is_present.any():
        return 0.0, 1.0, 0.0, 0.0
    distinct, index = np.unique(values[is_present], return_inverse=True)
    distinct, totals = distinct.astype(float), np.bincount(index, weight[is_present])
    if totals.sum() - totals.max() < MIN_ROWS <= weight.sum() / 4:
        # The centre or the scale would be the cell of one of a few rows that differ.
        return distinct[totals.argmax()] * (totals.max() >= MIN_ROWS), 1.0, 0.0, 0.0
    capped = totals.clip(max=_TIE_SHARE * (totals.sum() - totals.max()) or np.inf)
    half = np.array([0.5])
    centre = distinct[quantile_index(np.cumsum(capped), half)[0]]
    distance = np.abs(distinct - centre)
    is_apart = distance > _NOISE * abs(centre)
    if not is_apart.any():
        return centre, 1.0, 0.0, 0.0
    scale = _NORMAL_SCALE * column_quantiles(distance, capped * is_apart, half)[0]
    with np.errstate(over="ignore"):
        z = ((distinct - centre) / scale).clip(-_LARGEST, _LARGEST)
    return centre, scale, -_range_end(-z, totals), _range_end(z[::-1], totals[::-1])


def _range_end(falling: NDArray, weight: NDArray) -> float:
    """Place the end of the range past the top values, the further the thinner the tail.

    A counter or a date ends abruptly, and new rows beyond it are read as the latest
    that were seen. Only means of several rows are used, so no extreme row is stored.
    """
    total = weight.sum()
    sizes = np.array([MIN_ROWS, max(3 * MIN_ROWS, _TAIL_SHARE * total)]).clip(max=total)
    shares = np.diff(np.minimum(np.cumsum(weight), sizes[:, None]), prepend=0)
    end, inner = shares @ falling / sizes
    # A handful of rows shows no tail, and gets the range of a normal.
    return float(max(end + 2 * (end - inner), 3.0 if total < 3 * MIN_ROWS else 0.0))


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
