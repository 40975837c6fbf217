"""The fixed part of the input layer: what each column becomes, and on what scale.

Numbers are scaled robustly and squashed, so that no cell can swamp the others.
Categories with few levels are one-hot. Those with many levels, and the columns of a
wide sparse matrix, become indices into the learnt tables of `layers`.
"""

from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from ..._utils.scaling import column_quantiles
from ..._utils.table import Table, TableSchema, n_codes
from .rows import row_unit

# Scaled numbers approach this size, and never reach it.
_LIMIT = 3.0
# They are cut off here first, so that their squares stay finite.
_LARGEST = 1e9
# New values may pass the extremes by twice the span of this share of the values there.
_TAIL_SHARE = 0.02
# It makes the median distance from the centre the standard deviation of a normal.
_NORMAL_SCALE = 1.48
# No value counts for more than this share of the others' weight.
_TIE_SHARE = 0.1
_MOST_ONE_HOT_LEVELS = 40
# The vector of a level with this many rows counts for one half.
_LEVEL_PRIOR_ROWS = 20
# A sparse matrix is made dense unless it has this many columns, and is this empty.
_FEWEST_TERMS = 256
_MOST_TERM_DENSITY = 0.1
_MOST_TERMS = 2**16


class Layout(TypedDict):
    """What `fit_layout` has learnt. It is stored in pickles."""

    # The numeric columns that are read as dense numbers, and their transformation:
    # ``squash(clip((x - centre) / scale, low, high), limit) - offset``, or 0 for NaN.
    numbers: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    limit: float
    offset: np.ndarray
    # Those of them, by position in `numbers`, that get an indicator of NaN.
    flagged: np.ndarray
    # Each indicator of a level: its categorical column and its code.
    hot_columns: np.ndarray
    hot_codes: np.ndarray
    # The categorical columns that are embedded, where each one's codes start in the
    # table of vectors, and the factor on each vector.
    embedded: np.ndarray
    starts: np.ndarray
    shrinkage: np.ndarray
    # The numeric columns that stay sparse, and their entries' transformation:
    # ``sign(x) * log1p(|x| / term_unit) / term_norm``.
    terms: np.ndarray
    term_unit: float
    term_norm: float


def fit_layout(table: Table, schema: TableSchema, weight: np.ndarray | None) -> Layout:
    """Learn how to present a table to the networks. Constant columns are dropped."""
    numeric = table.numeric
    weights = np.ones(numeric.shape[0]) if weight is None else weight
    candidates, terms = _split_sparse_columns(numeric, weights)
    if sparse.issparse(numeric):
        by_column = sparse.csc_array(numeric)
        columns = (by_column[:, [j]].toarray().ravel() for j in candidates)
    else:
        columns = iter(numeric.T)
    fitted = np.array([_fit_column(column, weights) for column in columns])
    centre, scale, low, high, offset, has_nan = fitted.reshape(-1, 6).T
    is_used = (scale > 0) | (has_nan > 0)

    sizes = np.array(n_codes(schema), dtype=np.intp)
    embedded = np.flatnonzero(sizes > _MOST_ONE_HOT_LEVELS)
    hot = [
        (j, code)
        for j, counts in enumerate(schema["counts"])
        if j not in embedded and np.count_nonzero(counts) > 1
        for code in np.flatnonzero(counts)
    ]
    hot_columns, hot_codes = np.array(hot, dtype=np.intp).reshape(-1, 2).T
    counts = np.concatenate([[], *(schema["counts"][j] for j in embedded)])
    counts /= row_unit(weight)
    unit, norm = _fit_entries(numeric, terms, weights)
    return Layout(
        numbers=candidates[is_used],
        centre=centre[is_used],
        # Of a column that is constant or NaN, only the indicator counts.
        scale=np.where(scale > 0, scale, np.inf)[is_used],
        low=low[is_used],
        high=high[is_used],
        limit=_LIMIT,
        offset=offset[is_used],
        flagged=np.flatnonzero(has_nan[is_used]),
        hot_columns=hot_columns,
        hot_codes=hot_codes,
        embedded=embedded,
        starts=sizes[embedded].cumsum() - sizes[embedded],
        shrinkage=counts / (counts + _LEVEL_PRIOR_ROWS),
        terms=terms,
        term_unit=unit,
        term_norm=norm,
    )


def dense_width(layout: Layout) -> int:
    """Count the dense inputs. A table without any gets a column of zeros."""
    parts = layout["numbers"], layout["flagged"], layout["hot_codes"]
    return max(1, sum(map(len, parts)))


def transform(table: Table, layout: Layout) -> dict[str, np.ndarray]:
    """Compute the networks' inputs.

    "dense" holds the numbers, the indicators of NaN and those of the levels. The
    other entries are there only if the table has such columns.
    """
    numeric, codes = table
    values = numeric
    if len(layout["numbers"]) < numeric.shape[1]:
        values = numeric[:, layout["numbers"]]
    values = values.toarray() if sparse.issparse(values) else values
    z = _standardise(values, layout["centre"], layout["scale"])
    numbers = _squash(z.clip(layout["low"], layout["high"], out=z), layout["limit"])
    numbers -= layout["offset"]
    is_nan = np.isnan(values)
    numbers[is_nan] = 0
    is_level = codes[:, layout["hot_columns"]] == layout["hot_codes"]
    dense = np.hstack([numbers, is_nan[:, layout["flagged"]], is_level])
    inputs = {"dense": dense if dense.size else np.zeros((len(dense), 1))}
    if len(layout["embedded"]):
        levels = codes[:, layout["embedded"]] + layout["starts"]
        inputs |= {"levels": levels, "level_weights": layout["shrinkage"][levels]}
    if len(layout["terms"]):
        rows, terms, entries = _entries(numeric, layout["terms"])
        size = np.log1p(np.abs(entries) / layout["term_unit"]) / layout["term_norm"]
        inputs |= {
            "terms": terms,
            "term_weights": np.copysign(size, entries),
            "term_rows": rows,
            "term_starts": np.searchsorted(rows, np.arange(len(dense))),
        }
    return inputs


def _standardise(values: np.ndarray, centre: Any, scale: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray((values - centre) / scale)


def _squash(z: np.ndarray, limit: float) -> np.ndarray:
    """Clip smoothly, as RealMLP does (Holzmüller et al., NeurIPS 2024)."""
    return np.asarray(z / np.sqrt(1 + np.square(z / limit)))


def _fit_column(values: np.ndarray, weight: np.ndarray) -> tuple[float, ...]:
    """Find a column's centre, scale, range and offset, and whether some of it is NaN.

    The first two are the median and the median distance from it, with ties given
    little weight. So neither a wild cell nor a sentinel in most rows, such as -9999 or
    0, squeezes the other values together. A constant column has the scale 0.
    """
    is_nan = np.isnan(values)
    is_present = ~is_nan & (weight > 0)
    if not is_present.any():
        return (0.0,) * 6
    has_nan = weight[is_nan].any()
    distinct, index = np.unique(values[is_present], return_inverse=True)
    distinct, totals = distinct.astype(float), np.bincount(index, weight[is_present])
    capped = totals.clip(max=_TIE_SHARE * (totals.sum() - totals.max()) or np.inf)
    centre = _median(distinct, capped)
    distance = np.abs(distinct - centre)
    # Smaller distances are rounding errors.
    scale = _NORMAL_SCALE * _median(distance, capped * (distance > 1e-13 * abs(centre)))
    z = _standardise(distinct, centre, scale or np.inf).clip(-_LARGEST, _LARGEST)
    offset = np.average(_squash(z, _LIMIT), weights=totals)
    return centre, scale, *_plausible_range(z), offset, has_nan


def _plausible_range(distinct: np.ndarray) -> tuple[float, float]:
    """Extend the range of sorted values by as much as their tails are thin.

    A counter or a date ends abruptly, and all new rows lie beyond it, where the
    networks know nothing. Those rows are read as the latest that were seen.
    """
    last = len(distinct) - 1
    inner = np.array([_TAIL_SHARE, 1 - _TAIL_SHARE]) * last
    ends = distinct[[0, last]]
    low, high = ends + 2 * (ends - np.interp(inner, np.arange(last + 1), distinct))
    return low, high


def _median(values: np.ndarray, weight: np.ndarray) -> float:
    return float(column_quantiles(values, weight, np.array([0.5]))[0])


def _split_sparse_columns(
    numeric: Any, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the columns that are read as dense numbers, and those that stay sparse."""
    every = np.arange(numeric.shape[1])
    if not sparse.issparse(numeric):
        return every, every[:0]
    entries = numeric.tocoo()
    filled = np.bincount(entries.col, weight[entries.row] * (entries.data != 0))
    filled = filled / weight.sum()
    used = np.flatnonzero(filled)
    if len(used) <= _FEWEST_TERMS or filled[used].mean() > _MOST_TERM_DENSITY:
        return used, every[:0]
    # Measurements often stand beside one-hot columns or word counts.
    is_full = filled[used] > 0.9
    terms = used[~is_full]
    frequent = np.argsort(-filled[terms], kind="stable")[:_MOST_TERMS]
    return used[is_full], np.sort(terms[frequent])


def _entries(numeric: Any, terms: np.ndarray) -> tuple[np.ndarray, ...]:
    """List the row, the position in `terms` and the value of those columns' entries."""
    matrix = sparse.csr_array(numeric, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    position = np.searchsorted(terms, matrix.indices).clip(max=len(terms) - 1)
    kept = (terms[position] == matrix.indices) & (np.abs(matrix.data) > 0)
    return rows[kept], position[kept], matrix.data[kept]


def _fit_entries(
    numeric: Any, terms: np.ndarray, weight: np.ndarray
) -> tuple[float, float]:
    """Find the typical size of an entry, and then the typical length of a row."""
    if not len(terms):
        return 1.0, 1.0
    rows, _, entries = _entries(numeric, terms)
    unit = _median(np.abs(entries), weight[rows]) or 1.0
    squares = np.bincount(rows, np.log1p(np.abs(entries) / unit) ** 2, len(weight))
    return unit, _median(np.sqrt(squares), weight * (squares > 0)) or 1.0
