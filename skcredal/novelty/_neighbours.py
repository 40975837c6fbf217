"""Distances from rows to their nearest neighbours in a sample of the training rows.

A row's twins, which are its copies and near-copies, are not its neighbours. That one
rule for training rows and new rows makes their distances alike, whether or not the
training rows repeat, and whether or not new rows repeat them.
"""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import randomized_svd, row_norms

from .._utils.chunks import row_chunks
from ._sample import Sample, spread_out

_N_PROBES = 200
# Twins are nearer than this share of the usual distance to the 50th neighbour. It is
# no round number, so that on a grid no distance falls on the boundary.
_TWIN_RATIO, _TWIN_RANK = 0.249, 50
_SMALLEST_RATIO = 1e-3


class Projection(TypedDict):
    """Principal axes, of shape (width, n_components), through a centre."""

    centre: NDArray
    axes: NDArray


class Index(TypedDict):
    """The sample's rows, sorted by class."""

    #: One column for each row, and their squared lengths.
    points: Any
    squares: NDArray
    #: Where each class begins.
    starts: NDArray


class Twins(TypedDict):
    """Which of the sample's rows are a row's twins, and when they make it common."""

    #: The squared distance below which two rows are twins.
    radius: float
    #: Each sampled row's weight, and the weight of twins that makes a row common.
    weight: NDArray
    crowd: float


class Own(NamedTuple):
    """What some training rows must not be compared with, to be scored as new."""

    #: A mask of shape (n_rows, n_sampled).
    hidden: NDArray[np.bool_]
    #: The weight of each row's hidden copies, which new rows would meet too.
    copies: NDArray


def own_rows(sample: Sample, rows: NDArray) -> Own:
    """Hide from each training row the sampled rows of its own group."""
    hidden = sample.owner[rows, None] == sample.owner[sample.rows]
    return Own(hidden, sample.copies[rows])


def fit_projection(points: NDArray, n_components: int) -> Projection:
    """Find the main axes of some rows."""
    centre = points.mean(axis=0)
    n_components = min(n_components, *points.shape)
    _, lengths, axes = randomized_svd(
        points - centre, n_components, n_iter=2, random_state=0
    )
    # Axes past the rank of the rows would be set by rounding errors.
    axes = np.ascontiguousarray(axes[lengths > 1e-6 * lengths[0]].T)
    return Projection(centre=centre, axes=axes)


def project(points: NDArray, projection: Projection | None) -> NDArray:
    """Keep the principal components, and the length of what they leave out."""
    if projection is None:
        return points
    centred = points - projection["centre"]
    components = centred @ projection["axes"]
    rest = row_norms(centred, squared=True) - row_norms(components, squared=True)
    # The constant keeps the root from magnifying rounding errors.
    return np.column_stack([components, np.sqrt(np.maximum(rest, 0) + 1e-8)])


def make_index(points: Any, labels: NDArray) -> Index:
    """Lay out rows that are sorted by label for fast products."""
    columns = points.T.tocsr() if sparse.issparse(points) else points.T.copy(order="C")
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    return Index(points=columns, squares=row_norms(points, squared=True), starts=starts)


def squared_distances(index: Index, queries: Any) -> NDArray:
    """Return a new array of shape (n_queries, n_sampled)."""
    squares = (-2 * queries) @ index["points"]
    squares = squares.toarray() if sparse.issparse(squares) else squares
    squares += index["squares"]
    squares += row_norms(queries, squared=True)[:, None]
    return squares


def fit_twins(index: Index, points: Any, sample: Sample) -> Twins:
    """Learn how near twins are from some of the sample's own `points`."""
    probes = spread_out(len(sample.rows), _N_PROBES)
    chunks = row_chunks(len(probes), 8 * len(sample.rows))
    squares = np.vstack([squared_distances(index, points[probes[c]]) for c in chunks])
    noise = 1e-10 * index["squares"].mean() + 1e-100
    others = np.where(squares > noise, squares, np.inf)
    rank = min(_TWIN_RANK, len(sample.rows) // 20)
    usual = np.partition(others, rank, axis=1)[:, rank]
    usual = usual[np.isfinite(usual)]
    radius = max(_TWIN_RATIO**2 * np.median(usual), noise) if len(usual) else 1e-6

    # A common row, like the all-zero row of many tables, is no artefact: new rows
    # will repeat it. It has far more twins than most, or is a large share by itself.
    family = np.median((squares < radius) @ sample.weight)
    total = sample.weight.sum()
    crowd = max(5.0, float(np.clip(10 * family, 0.01 * total, 0.04 * total)))
    # Sums of whole weights must not fall on the boundary.
    return Twins(radius=float(radius), weight=sample.weight, crowd=crowd * (1 - 1e-9))


def find_twins(
    twins: Twins, squares: NDArray, own: Own | None
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the mask of the distances to skip, and that of the common rows."""
    skipped = squares < twins["radius"]
    if own is not None:
        skipped &= ~own.hidden
    mass = np.zeros(len(squares))
    some = skipped.any(axis=1)
    mass[some] = np.einsum("ij,j->i", skipped[some], twins["weight"])
    if own is not None:
        skipped |= own.hidden
        mass += own.copies
    return skipped, mass >= twins["crowd"]


def nearest(index: Index, squares: NDArray, skipped: NDArray, floor: float) -> NDArray:
    """Return two logarithms for each row, and overwrite `squares`.

    The first is of the distance to the nearest neighbour. The second is of its ratio
    to the distance to the next class (Mendes Junior et al. 2017), which is near 1
    between the classes, where an unseen class can hide at an ordinary distance.
    `floor` is the smallest squared distance that counts.
    """
    np.copyto(squares, np.inf, where=skipped)
    by_class = np.minimum.reduceat(squares, index["starts"], axis=1).clip(floor)
    by_class = np.column_stack([by_class, np.full(len(by_class), np.inf)])
    first, second = np.partition(by_class, 1, axis=1)[:, :2].T
    first = np.where(np.isinf(first), floor, first)
    ratio = np.maximum(first / second, _SMALLEST_RATIO**2)
    return np.log(np.column_stack([first, ratio])) / 2
