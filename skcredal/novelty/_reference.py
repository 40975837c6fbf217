"""What is kept of a training table, and the distances of rows from it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.chunks import row_chunks
from .._utils.table import Table, TableSchema
from ._neighbours import (
    Index,
    Own,
    Projection,
    Twins,
    find_twins,
    fit_projection,
    fit_twins,
    make_index,
    nearest,
    own_rows,
    project,
    squared_distances,
)
from ._sample import Sample, spread_out
from ._space import Space, coordinates, fit_space

# A sample with more numbers than this keeps only its principal components.
_MOST_NUMBERS = 2**20
_AXIS_ROWS = 1500
# With this many rows, a rate of 5% is known to within 0.3 points.
_HELD_OUT_ROWS = 5000


class Reference(TypedDict):
    """The sampled training rows in their space. It is stored in pickles."""

    space: Space
    projection: Projection | None
    index: Index
    twins: Twins


class Distances(NamedTuple):
    """How far some rows are from a `Reference`."""

    #: The two columns of `nearest`.
    parts: NDArray
    is_common: NDArray[np.bool_]
    #: The sampled rows that were no candidates, of shape (n_rows, n_sampled).
    skipped: NDArray[np.bool_]


class Fitted(NamedTuple):
    """A reference, and what is needed to measure its own rows as if they were new."""

    reference: Reference
    without_own: Reference
    #: Positions in the sample of rows that played no part in choosing the axes.
    held_out: NDArray[np.intp]


def fit_reference(
    table: Table, schema: TableSchema, sample: Sample, n_components: int
) -> Fitted:
    """Place the sampled rows of a table, in at most `n_components` if they are many."""
    space, without_own = fit_space(table, schema, sample)
    n_rows = len(sample.rows)
    first = coordinates(space, table.take(sample.rows[:1]))
    projection, held_out = None, np.arange(n_rows)
    if sparse.issparse(first):
        points = coordinates(space, table.take(sample.rows))
    else:
        width = first.shape[1]
        if width > 1.5 * n_components and n_rows * width > _MOST_NUMBERS:
            # Rows lie closer to axes that were fitted to them than new rows do.
            used = spread_out(n_rows, min(_AXIS_ROWS, n_rows // 3 + 1))
            some = coordinates(space, table.take(sample.rows[used]))
            projection = fit_projection(some, n_components)
            held_out = np.delete(held_out, used)
        chunks = (table.take(sample.rows[c]) for c in row_chunks(n_rows, 64 * width))
        points = np.vstack([project(coordinates(space, c), projection) for c in chunks])
    index = make_index(points, sample.labels)
    twins = fit_twins(index, points, sample)
    reference = Reference(space=space, projection=projection, index=index, twins=twins)
    held_out = held_out[spread_out(len(held_out), _HELD_OUT_ROWS)]
    return Fitted(reference, reference | {"space": without_own}, held_out)


def reference_chunks(reference: Reference, n_rows: int) -> Iterator[slice]:
    """Yield slices of rows whose distances can be held at once."""
    space: Any = reference["space"]
    width = len(space.get("centre", ()))
    return row_chunks(n_rows, 8 * len(reference["index"]["squares"]) + 64 * width)


def measure(reference: Reference, table: Table, own: Own | None = None) -> Distances:
    """Measure one chunk of rows."""
    queries = project(coordinates(reference["space"], table), reference["projection"])
    index, twins = reference["index"], reference["twins"]
    squares = squared_distances(index, queries)
    skipped, is_common = find_twins(twins, squares, own)
    parts = nearest(index, squares, skipped, twins["radius"])
    return Distances(parts, is_common, skipped)


def measure_own(
    reference: Reference,
    table: Table,
    sample: Sample,
    rows: NDArray,
    visible: NDArray[np.bool_] | None = None,
) -> tuple[NDArray, NDArray[np.bool_]]:
    """Measure training rows to the `visible` sampled rows of the other groups."""
    parts, is_common = np.empty((len(rows), 2)), np.empty(len(rows), dtype=bool)
    for chunk in reference_chunks(reference, len(rows)):
        own = own_rows(sample, rows[chunk])
        if visible is not None:
            own.hidden[:, ~visible] = True
        parts[chunk], is_common[chunk], _ = measure(
            reference, table.take(rows[chunk]), own
        )
    return parts, is_common
