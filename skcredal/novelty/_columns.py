"""Finding the columns that would make every new row look novel."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.table import FIRST_LEVEL, UNSEEN, Table, TableSchema
from .._utils.warnings import warn
from ._sample import Sample, count_owners

# With fewer values, chance too can space them evenly or put them in order.
_FEWEST_VALUES = 50
# A training split may hold only one of this many consecutive identifiers.
_THINNING = 5


def find_identifiers(
    table: Table, schema: TableSchema, sample: Sample
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Mark the numeric and the categorical columns that name a row or its group."""
    numeric, codes = table.take(sample.rows)
    owner = sample.owner[sample.rows]
    n_owners = len(np.unique(owner))
    is_counter = np.zeros(numeric.shape[1], dtype=bool)
    is_label = np.zeros(codes.shape[1], dtype=bool)
    if n_owners < _FEWEST_VALUES:
        return is_counter, is_label
    if not sparse.issparse(numeric):
        is_counter = _are_counters(numeric, n_owners, sample.owner.max() + 1)
    for j, column in enumerate(codes.T):
        is_private = count_owners(column, owner, FIRST_LEVEL)[column] == 1
        is_label[j] = np.mean(is_private | (column == UNSEEN)) > 0.5
    if is_counter.all() and is_label.all():
        # Nothing else is left to measure, so this is a grid rather than a table.
        return ~is_counter, ~is_label
    found = np.r_[schema["numeric"][is_counter], schema["categorical"][is_label]]
    if len(found):
        warn(
            f"{_names(schema, found)}: nearly every row or group has its own value, as "
            "in an ID column, which would make every new row novel. Distances leave "
            "it out, but the classifier still sees it. Drop it from X."
        )
    return is_counter, is_label


def warn_of_trends(table: Table, schema: TableSchema, skip: NDArray[np.bool_]) -> None:
    """Name the numeric columns, other than `skip`, that later rows will outgrow."""
    if sparse.issparse(table.numeric):
        return
    is_trend = np.array(schema["kinds"])[schema["numeric"]] == "datetime"
    head = table.numeric[:_FEWEST_VALUES]
    for j in np.flatnonzero(~(head[1:] < head[:-1]).any(axis=0)):
        steps = np.diff(table.numeric[:, j])
        is_trend[j] |= (steps > 0).sum() >= _FEWEST_VALUES and not (steps < 0).any()
    if (found := schema["numeric"][is_trend & ~skip]).size:
        warn(
            f"{_names(schema, found)}: the values are dates or rise from row to row. "
            "If they go on rising, every new row will be novel. Drop such a column, "
            "or turn it into one that recurs, such as an age or a weekday."
        )


def _are_counters(numeric: NDArray, n_owners: int, n_all: int) -> NDArray[np.bool_]:
    """Mark columns with one value for each owner, spaced as whole numbers are.

    The spacing shows a counter also after a pipeline has rescaled it. The nearest
    two of n measured values are about n times closer than that.
    """
    gaps = np.diff(np.sort(numeric, axis=0), axis=0)
    smallest = np.where(gaps > 0, gaps, np.inf).min(axis=0)
    is_spaced = smallest * _THINNING * n_all >= gaps.sum(axis=0)
    return is_spaced & ((gaps > 0).sum(axis=0) == n_owners - 1)


def _names(schema: TableSchema, columns: NDArray) -> str:
    names = ", ".join(repr(schema["names"][j]) for j in np.sort(columns)[:5])
    more = f" and {len(columns) - 5} more" if len(columns) > 5 else ""
    return f"Column{'s' * (len(columns) > 1)} {names}{more}"
