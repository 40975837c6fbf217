"""The scores of the rows of a table, with no model but the labels."""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.table import Table, TableSchema, encode_table, fit_table
from ._neighbours import Index, by_angle, fit_whitening, make_index, products, project
from ._reference import (
    Reference,
    make_reference,
    measure,
    place_sample,
    reference_chunks,
)
from ._sample import Sample, spread_out
from ._space import Space, coordinates, fit_space
from ._twins import Own, own_rows

_N_COMPONENTS = 128
# With fewer rows for each column, whitening would flatter the rows that it saw.
_ROWS_PER_COLUMN = 10
_SHRINKAGE = 0.3
# With this many rows, a rate of 5% is known to within 0.3 points.
_HELD_OUT_ROWS = 5000


class Directions(TypedDict):
    """The sample as seen from its centre, once the classes have been made round."""

    whitening: NDArray
    centre: NDArray
    index: Index


class TableReference(TypedDict):
    """What is kept of a training table. It is stored in pickles."""

    schema: TableSchema
    space: Space
    reference: Reference
    directions: Directions | None


class FittedTable(NamedTuple):
    """A reference, and what is needed to measure its own rows as if they were new."""

    kept: TableReference
    without_own: TableReference
    table: Table
    #: The positions in the sample of the rows that may stand for new rows.
    held_out: NDArray[np.intp]


def fit_table_reference(X: Any, sample: Sample) -> FittedTable:
    """Encode a table, and keep its sampled rows."""
    # Only the sample's levels are kept, so an ID column cannot swell the model.
    schema = fit_table(X, sample_weight=1.0 * (sample.position >= 0))
    table = encode_table(X, schema)
    space, without_own = fit_space(table, schema, sample)
    projection, points, is_seen = place_sample(
        lambda rows: coordinates(space, table.take(rows)), sample, _N_COMPONENTS
    )
    kept = TableReference(
        schema=schema,
        space=space,
        reference=make_reference(projection, points, sample),
        directions=_fit_directions(points, sample.labels),
    )
    held_out = np.flatnonzero(~is_seen)
    held_out = held_out[spread_out(len(held_out), _HELD_OUT_ROWS)]
    return FittedTable(kept, kept | {"space": without_own}, table, held_out)


def measure_table(kept: TableReference, X: Any) -> tuple[NDArray, NDArray[np.bool_]]:
    """Return the scores of new rows, one column for each, and which are common."""
    table = encode_table(X, kept["schema"])
    chunks = reference_chunks(kept["reference"], len(table.codes))
    return join([_measure(kept, table.take(rows)) for rows in chunks])


def measure_own(
    kept: TableReference,
    table: Table,
    sample: Sample,
    rows: NDArray,
    visible: NDArray[np.bool_] | None = None,
) -> tuple[NDArray, NDArray[np.bool_]]:
    """Measure training rows to the `visible` sampled rows of the other groups."""
    found = []
    for chunk in reference_chunks(kept["reference"], len(rows)):
        own = own_rows(sample, rows[chunk])
        if visible is not None:
            own.hidden[:, ~visible] = True
        found.append(_measure(kept, table.take(rows[chunk]), own))
    return join(found)


def join(found: list[tuple[NDArray, NDArray]]) -> tuple[NDArray, NDArray[np.bool_]]:
    """Concatenate the measurements of several chunks."""
    parts, is_common = map(np.concatenate, zip(*found, strict=True))
    return parts, is_common


def _measure(
    kept: TableReference, table: Table, own: Own | None = None
) -> tuple[NDArray, NDArray[np.bool_]]:
    reference, directions = kept["reference"], kept["directions"]
    queries = project(coordinates(kept["space"], table), reference["projection"])
    parts, is_common, skipped = measure(reference, queries, own)
    if directions is not None:
        queries = _turn(queries, directions["centre"], directions["whitening"])
        dots = products(directions["index"], queries, skipped)
        parts = np.hstack([parts, by_angle(directions["index"], dots, queries)])
    return parts, is_common


def _fit_directions(points: Any, labels: NDArray) -> Directions | None:
    n_rows, width = points.shape
    if sparse.issparse(points) or n_rows < _ROWS_PER_COLUMN * width:
        return None
    centre, whitening = (
        points.mean(axis=0),
        fit_whitening(points, labels, _SHRINKAGE)[0],
    )
    index = make_index(_turn(points, centre, whitening), labels)
    return Directions(whitening=whitening, centre=centre, index=index)


def _turn(points: NDArray, centre: NDArray, whitening: NDArray) -> NDArray:
    # The ones give a direction also to rows at the centre, and to a single column.
    return np.column_stack([(points - centre) @ whitening, np.ones(len(points))])
