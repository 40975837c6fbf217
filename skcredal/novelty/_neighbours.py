"""Nearest neighbours in a sample, by distance and by angle, from one product.

The search is exhaustive and in double precision, so that a row's result does not
depend on its batch. A product of minus infinity takes a pair out of the search.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import randomized_svd, row_norms

# Squared distances between unit vectors below this are rounding errors.
SMALLEST_ANGLE = 1e-7


class Projection(TypedDict):
    """Principal axes, of shape (width, n_components), through a centre."""

    centre: NDArray
    axes: NDArray


class Index(TypedDict):
    """The sample's rows, sorted by class."""

    #: One column for each row, and half of its squared length.
    points: Any
    halves: NDArray
    #: Where each class begins.
    starts: NDArray


def fit_projection(points: NDArray, n_components: int) -> Projection:
    """Find the main axes of some rows."""
    centre = points.mean(axis=0)
    n_components = min(n_components, *points.shape)
    _, lengths, axes = randomized_svd(
        points - centre, n_components, n_iter=2, random_state=0
    )
    # Axes past the rank of the rows would be set by rounding errors.
    rank = max(np.count_nonzero(lengths > 1e-6 * lengths[0]), 1)
    axes = np.ascontiguousarray(axes[:rank].T)
    return Projection(centre=centre, axes=axes)


def project(points: Any, projection: Projection | None) -> Any:
    """Keep the principal components, and the length of what they leave out."""
    if projection is None:
        return points
    centred = points - projection["centre"]
    components = centred @ projection["axes"]
    whole = row_norms(centred, squared=True)
    rest = whole - row_norms(components, squared=True)
    # The second term keeps the root from magnifying rounding errors.
    return np.column_stack([components, np.sqrt(np.maximum(rest, 0) + 1e-8 * whole)])


def fit_whitening(
    points: NDArray, labels: NDArray, shrinkage: float
) -> tuple[NDArray, NDArray]:
    """Return the matrix that makes the classes round, and their means.

    The rows are sorted by label. The `shrinkage` share of the mean variance is added
    in every direction.
    """
    starts, counts = np.unique(labels, return_index=True, return_counts=True)[1:]
    means = np.add.reduceat(points, starts) / counts[:, None]
    residuals = points - np.repeat(means, counts, axis=0)
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(points))
    ridge = shrinkage * variances.mean() + 1e-6 * points.var(axis=0).mean() + 1e-100
    return axes / np.sqrt(np.maximum(variances, 0) + ridge), means


def make_index(points: Any, labels: NDArray) -> Index:
    """Lay out rows that are sorted by label for fast products."""
    columns = points.T.tocsr() if sparse.issparse(points) else points.T.copy(order="C")
    return Index(
        points=columns,
        halves=row_norms(points, squared=True) / 2,
        starts=np.flatnonzero(np.diff(labels, prepend=-1)),
    )


def products(index: Index, queries: Any, skipped: NDArray | None = None) -> NDArray:
    """Return the dot products of the queries with the sample, as a new array."""
    result = queries @ index["points"]
    result = result.toarray() if sparse.issparse(result) else result
    if skipped is not None:
        np.copyto(result, -np.inf, where=skipped)
    return result


def closeness(index: Index, dots: NDArray) -> NDArray:
    """Overwrite products with half of a query's squared length less its distance's."""
    dots -= index["halves"]
    return dots


def by_distance(index: Index, near: NDArray, queries: Any, floor: float) -> NDArray:
    """Return `log_parts` of the Euclidean distances, given their `closeness`."""
    best = np.maximum.reduceat(near, index["starts"], axis=1)
    return log_parts(row_norms(queries, squared=True)[:, None] - 2 * best, floor)


def by_angle(index: Index, dots: NDArray, queries: NDArray) -> NDArray:
    """Return `log_parts` of the distances between the rows at unit length."""
    along = dots * (2 * index["halves"] + 1e-100) ** -0.5
    best = np.maximum.reduceat(along, index["starts"], axis=1)
    cosines = best / (row_norms(queries)[:, None] + 1e-50)
    return log_parts(2 - 2 * cosines, SMALLEST_ANGLE)


def log_parts(squares: NDArray, floor: float) -> NDArray:
    """Turn squared distances to each class, of at least `floor`, into two scores.

    The first is the logarithm of the smallest distance. The second is that of its
    ratio to the next, which is near 1 between the classes. An unseen class can hide
    there at an ordinary distance.
    """
    padded = np.column_stack([squares.clip(floor), np.full(len(squares), np.inf)])
    first, second = np.partition(padded, 1, axis=1)[:, :2].T
    first = np.where(np.isinf(first), floor, first)
    ratio = np.maximum(first / second, 1e-6)
    return np.log(np.column_stack([first, ratio])) / 2
