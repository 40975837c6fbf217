"""What is kept of the training rows' coordinates, and the distances from it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._utils.chunks import row_chunks
from ._neighbours import (
    Index,
    Projection,
    by_distance,
    closeness,
    fit_projection,
    make_index,
    products,
    project,
)
from ._sample import Sample, spread_out
from ._twins import Own, Twins, find_twins, fit_twins

# A sample with more numbers than this keeps only its principal components.
_MOST_NUMBERS = 2**20
_AXIS_ROWS, _AXIS_NUMBERS = 1500, 2**22

# Gives the coordinates of the training rows at some positions.
Place = Callable[[NDArray], Any]


class Reference(TypedDict):
    """The sampled training rows. It is stored in pickles."""

    projection: Projection | None
    index: Index
    twins: Twins


class Distances(NamedTuple):
    """How far some rows are from a `Reference`."""

    #: The two columns of `log_parts`.
    parts: NDArray
    is_common: NDArray[np.bool_]
    #: The sampled rows that were no candidates, of shape (n_rows, n_sampled).
    skipped: NDArray[np.bool_]


def place_sample(
    place: Place, sample: Sample, n_components: int
) -> tuple[Projection | None, Any, NDArray[np.bool_]]:
    """Return a projection if one is needed, the sample's points, and which it saw.

    Rows lie closer to axes that were fitted to them than new rows do, so the axes are
    fitted to a third of the rows at most, and the others can stand for new rows.
    """
    n_rows, first = len(sample.rows), place(sample.rows[:1])
    projection, is_seen = None, np.zeros(n_rows, dtype=bool)
    if sparse.issparse(first):
        return projection, place(sample.rows), is_seen
    width = first.shape[1]
    if width > 1.5 * n_components and n_rows * width > _MOST_NUMBERS and n_rows > 2:
        most = np.clip(_AXIS_NUMBERS // width, n_components, _AXIS_ROWS)
        is_seen[spread_out(n_rows, min(most, n_rows // 3))] = True
        projection = fit_projection(place(sample.rows[is_seen]), n_components)
    chunks = (place(sample.rows[rows]) for rows in row_chunks(n_rows, 32 * width))
    return projection, np.vstack([project(c, projection) for c in chunks]), is_seen


def make_reference(
    projection: Projection | None, points: Any, sample: Sample
) -> Reference:
    """Keep the results of `place_sample`."""
    index = make_index(points, sample.labels)
    twins = fit_twins(index, points, sample)
    return Reference(projection=projection, index=index, twins=twins)


def reference_chunks(reference: Reference, n_rows: int) -> Iterator[slice]:
    """Yield slices of rows whose distances can be held at once."""
    projection = reference["projection"]
    width = 0 if projection is None else len(projection["centre"])
    return row_chunks(n_rows, 16 * len(reference["index"]["halves"]) + 32 * width)


def measure(reference: Reference, queries: Any, own: Own | None = None) -> Distances:
    """Measure one chunk of rows, which the reference's projection has been given."""
    index, twins = reference["index"], reference["twins"]
    near = closeness(index, products(index, queries))
    skipped, is_common = find_twins(twins, near, queries, own)
    np.copyto(near, -np.inf, where=skipped)
    parts = by_distance(index, near, queries, twins["radius"])
    return Distances(parts, is_common, skipped)
