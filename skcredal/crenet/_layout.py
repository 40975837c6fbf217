"""The fixed part of the input layer: what each column becomes, and on what scale.

Numbers are scaled robustly and squashed, so that no cell can swamp the others.
Categories with few levels are one-hot. Those with many levels, and the columns of a
wide sparse matrix, become indices into the learnt tables of `_layers`.
"""

from typing import Any

import numpy as np
from scipy import sparse

from .._utils.scaling import Scaling, column_quantiles, fit_scaling, squash
from .._utils.table import MIN_ROWS, Table, TableSchema, encode_table, n_codes

_MOST_ONE_HOT_LEVELS = 40
# The vector of a level with this many rows counts for one half.
_LEVEL_PRIOR_ROWS = 20
# A sparse matrix is made dense unless it has this many columns, and is this empty.
_FEWEST_TERMS = 256
_MOST_TERM_DENSITY = 0.1
_MOST_TERMS = 2**16


class Layout(Scaling):
    """What `fit_layout` has learnt. It is stored in pickles."""

    # The numeric columns that are read as dense numbers, which the scaling describes,
    # and the mean of each after `squash`, which is taken off.
    numbers: np.ndarray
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


def pack(X: Any, schema: TableSchema) -> Any:
    """Encode a table as one array or CSR matrix: its numbers, then its codes."""
    numeric, codes = encode_table(X, schema)
    if not codes.shape[1]:
        return numeric
    if sparse.issparse(numeric):
        return sparse.hstack([numeric, sparse.csr_array(codes)], "csr", np.float64)
    return np.hstack([numeric, codes], dtype=np.float64)


def unpack(X: Any, schema: TableSchema) -> Table:
    """Split rows from `pack` into their numbers and their codes."""
    n_numeric = len(schema["numeric"])
    if n_numeric == X.shape[1]:
        return Table(X, np.empty((X.shape[0], 0), dtype=np.intp))
    codes = X[:, n_numeric:]
    codes = codes.toarray() if sparse.issparse(codes) else codes
    return Table(X[:, :n_numeric], codes.astype(np.intp))


def fit_layout(table: Table, schema: TableSchema, weight: np.ndarray | None) -> Layout:
    """Learn how to present a table to the networks. Constant columns are dropped."""
    numeric = table.numeric
    weight = np.ones(numeric.shape[0]) if weight is None else weight
    candidates, terms = _split_sparse_columns(numeric, weight)
    if sparse.issparse(numeric):
        by_column = sparse.csc_array(numeric)
        columns = (by_column[:, [j]].toarray() for j in candidates)
    else:
        columns = (column[:, None] for column in numeric.T)
    fitted = np.reshape([_fit_column(column, weight) for column in columns], (-1, 6))
    is_used = (fitted[:, 3] > fitted[:, 2]) | (fitted[:, 5] > 0)
    centre, scale, low, high, offset, has_nan = fitted[is_used].T.copy()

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
    unit, norm = _fit_entries(numeric, terms, weight)
    return Layout(
        numbers=candidates[is_used],
        centre=centre,
        scale=scale,
        low=low,
        high=high,
        limit=fit_scaling(np.empty((0, 0)))["limit"],
        offset=offset,
        flagged=np.flatnonzero(has_nan),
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
    is_nan = np.isnan(values)
    numbers = np.where(is_nan, 0.0, squash(layout, values) - layout["offset"])
    is_level = codes[:, layout["hot_columns"]] == layout["hot_codes"]
    dense = np.hstack([numbers, is_nan[:, layout["flagged"]], is_level])
    inputs = {"dense": dense if dense.shape[1] else dense.sum(axis=1, keepdims=True)}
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


def _fit_column(column: np.ndarray, weight: np.ndarray) -> list[float]:
    """Return a column's centre, scale, low, high and offset, and whether it has gaps.

    `column` has the shape (n_rows, 1). One that is all NaN counts as a constant.
    """
    scaling, known = fit_scaling(column, weight), weight * ~np.isnan(column[:, 0])
    offset = known @ squash(scaling, column) / (known.sum() or 1)
    parts = scaling["centre"], scaling["scale"], scaling["low"], scaling["high"], offset
    return [*np.concatenate(parts), known.any() and (known != weight).any()]


def _median(values: np.ndarray, weight: np.ndarray) -> float:
    return float(column_quantiles(values, weight, np.array([0.5]))[0])


def _split_sparse_columns(
    numeric: Any, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the columns that are read as dense numbers, and those that stay sparse.

    A column with entries in fewer than `MIN_ROWS` rows is neither, since its vector
    would describe those rows.
    """
    every = np.arange(numeric.shape[1])
    if not sparse.issparse(numeric):
        return every, every[:0]
    entries = numeric.tocoo()
    weights = weight[entries.row] * (entries.data != 0)
    filled = np.bincount(entries.col, weights) / weight.sum()
    used = np.flatnonzero(np.bincount(entries.col, weights > 0) >= MIN_ROWS)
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
