"""Awkward variants of example rows, in the container that holds those."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.columns import Columns, is_missing
from .._utils.sklearn_compat import safe_indexing
from ._inputs import MISSING, Rows, is_frame, join_columns

# Each column is changed in this many rows. Those of a wide table take turns in groups.
_N_ROWS, _N_GROUPS = 6, 48
# A float32 overflows here.
_HUGE = 1e39


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings about awkward rows, which are not the user's own."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def take_rows(X: Any, index: Any) -> Any:
    """Return some rows, or the same ones many times."""
    if is_frame(X):
        return nw.from_native(X, eager_only=True)[list(map(int, index))].to_native()
    return safe_indexing(X.tocsr() if sparse.issparse(X) else X, np.asarray(index))


def first_rows(X: Any) -> Any:
    return take_rows(X, range(min(X.shape[0], 2)))


def unseen_level(levels: Sequence[Any]) -> Any:
    """Make up a value of the same kind as these levels that is none of them."""
    present = [level for level in levels if not is_missing(level)]
    if present and all(
        isinstance(v, int | float | np.number | np.bool_) for v in present
    ):
        return int(np.nan_to_num(float(max(present)), posinf=0)) + 17
    return f"{max(map(str, present), default='')} unseen"


def with_cells(X: Any, changes: dict[int, tuple[Any, Any]]) -> Any:
    """Return a copy of X in which some rows of some columns have new values.

    `changes` maps a column's position to the rows and their values. Columns keep their
    dtypes, and those of categories get the levels that they need.
    """
    if nw.dependencies.is_pandas_dataframe(X):
        X = X.copy()
        for j, (index, values) in changes.items():
            column = X.iloc[:, j].copy()
            if column.dtype == "category":
                new = {v for v in np.ravel(values).tolist() if not is_missing(v)}
                column = column.cat.add_categories(new - {*column.cat.categories})
            elif isinstance(column.dtype, np.dtype):
                values = np.asarray(values).astype(column.dtype)[()]
            column.iloc[index] = values
            X.isetitem(j, column)
        return X
    if is_frame(X):
        frame = nw.from_native(X, eager_only=True)
        for j, (index, values) in changes.items():
            column = frame[:, j]
            cells = np.array(column.to_list(), dtype=object)
            cells[index] = values
            cells = [None if is_missing(cell) else cell for cell in cells]
            backend = frame.implementation
            dtype = nw.String if column.dtype == nw.Categorical else column.dtype
            series = nw.new_series(column.name, cells, dtype, backend=backend)
            frame = frame.with_columns(series.cast(column.dtype))
        return frame.to_native()
    cells = X.toarray() if sparse.issparse(X) else np.array(X)
    cells = cells.astype(object) if cells.dtype.kind == "U" else cells
    for j, (index, values) in changes.items():
        cells.reshape(len(cells), -1)[index, j] = values
    return type(X)(cells) if sparse.issparse(X) else cells


def find_error(function: Callable, rows: Rows, values: dict[int, Any]) -> bool:
    """Say whether a function refuses an example row with these values in columns."""
    changes = {j: ([0], value) for j, value in values.items()}
    try:
        function(with_cells(first_rows(rows.example), changes))
    except Exception:  # Each library has errors of its own.
        return True
    return False


def refuse_like(
    function: Callable, rows: Rows, values: Sequence[float] = (np.nan, _HUGE, np.inf)
) -> None:
    """Try an estimator's method on these values, and refuse the rows that it would."""
    categories = rows.categories()
    positions = [
        j
        for j, column in enumerate(rows.columns)
        if column.block.dtype.kind == "f" and j not in categories
    ]
    if positions:
        x = join_columns([rows.columns[j] for j in positions])
        for value in values:
            if find_error(function, rows, dict.fromkeys(positions, value)):
                limit = np.finfo(np.float32 if value == _HUGE else np.float64).max
                rows.graph.refuse(np.isnan(x) if np.isnan(value) else np.abs(x) > limit)
                if value == _HUGE:
                    break
    for j, column in enumerate(rows.columns):
        missing = column.aliases.get("", "")
        if is_missing(missing) and find_error(function, rows, {j: missing}):
            rows.graph.refuse(column.look_up([]) == MISSING)


def make_variants(rows: Rows) -> Iterator[tuple[str, Any]]:
    """Yield batches of rows that a server may meet, each with a phrase for it."""
    X, n_columns = rows.example, len(rows.columns)
    rng, categories = np.random.default_rng(0), rows.categories()
    n_groups = min(n_columns, _N_GROUPS)
    base = take_rows(X, rng.integers(X.shape[0], size=_N_ROWS * n_groups))
    turns = np.arange(_N_ROWS * n_groups).reshape(n_groups, _N_ROWS)
    changes: dict[str, dict[int, tuple[Any, Any]]] = {}

    def change(phrase: str, j: int, values: Any) -> None:
        changes.setdefault(phrase, {})[j] = (turns[j % n_groups], values)

    for j, (column, cells) in enumerate(zip(rows.columns, _cells(base), strict=True)):
        kind, levels = column.block.dtype.kind, categories.get(j, cells)
        is_number = cells.dtype.kind in "iuf" or isinstance(cells[0], int | float)
        if kind in "Of":
            change("missing values", j, column.aliases.get("", np.nan))
        if column.is_text or j in categories:
            change("other levels", j, rng.choice(np.fromiter(levels, object), _N_ROWS))
            # One unseen level in a column's dtype may be refused in every row.
            own_batch = f" in column {j}" if j in categories else ""
            # No level is made up beside dates, intervals or booleans.
            is_numeral = not isinstance(unseen := unseen_level(levels), str)
            if (is_numeral and kind != "b") or any(isinstance(v, str) for v in levels):
                change(f"unseen levels{own_batch}", j, unseen)
        elif kind in "if" and is_number:
            change("zeros", j, 0)
            size = 1 + max((abs(v) for v in cells if not is_missing(v)), default=0)
            far = size * np.array([3, -3, 30, -30, 1000, -1000])
            # Integers may be unsigned.
            change("far values", j, far if kind == "f" else abs(far))
            if kind == "f":
                change("infinite values", j, np.resize([np.inf, -np.inf], _N_ROWS))
    for phrase, wanted in changes.items():
        if not _can_hold(base, wanted):
            wanted = {j: v for j, v in wanted.items() if _can_hold(base, {j: v})}
        if wanted:
            used = np.unique([index for index, _ in wanted.values()])
            yield f"rows with {phrase}", take_rows(with_cells(base, wanted), used)


def _can_hold(X: Any, changes: dict[int, tuple[Any, Any]]) -> bool:
    """Say whether the columns' dtypes admit these values. A closed enum may not."""
    try:
        with_cells(X, changes)
    except Exception:  # Each library has errors of its own.
        return False
    return True


def _cells(X: Any) -> list[NDArray]:
    """Return the values of each column."""
    if is_frame(X):
        columns = Columns(X)
        return [columns.values(j) for j in range(X.shape[1])]
    X = X.toarray() if sparse.issparse(X) else X
    return list(X.reshape(len(X), -1).T)
