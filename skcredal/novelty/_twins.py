"""A row's twins, its copies and near-copies, which do not count as its neighbours.

One rule for training rows and for new rows makes their distances alike, whether or
not the training rows repeat, and whether or not new rows repeat them.
"""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import row_norms

from ._neighbours import Index, closeness, products
from ._sample import Sample, spread_out

_N_PROBES = 200
# Radii are shares of the usual distance to this neighbour within a class. They are
# no round numbers, so that on a grid no distance falls on the boundary.
_RANK = 50
_RADII = np.geomspace(0.123, 0.61, 15)
# A radius is in a gap if the count of neighbours grows by less than `_GAP_GROWTH`
# from `1 / _GAP_WIDTH` to `_GAP_WIDTH` times it. Even along a line it grows by 56%.
_GAP_WIDTH, _GAP_GROWTH = 1.25, 1.22


class Twins(TypedDict):
    """Which sampled rows are a row's twins, and when they make it common.

    A common row, like the all-zero row of many tables, is no artefact of how the
    data was gathered. New rows will repeat it, and it is familiar however isolated.
    """

    #: The squared distance below which two rows are twins.
    radius: float
    #: A row is common if the shares of its twins reach 1.
    shares: NDArray
    #: The weight that makes a share of 1.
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


def fit_twins(index: Index, points: Any, sample: Sample) -> Twins:
    """Learn how near twins are from some of the sample's own `points`."""
    probes = spread_out(len(sample.rows), _N_PROBES)
    squares = -2 * closeness(index, products(index, points[probes]))
    squares += 2 * index["halves"][probes, None]
    noise = 1e-10 * index["halves"].mean() + 1e-100
    # A small, tight class must not pass for one family of twins.
    is_mate = (sample.labels[probes, None] == sample.labels) & (squares > noise)
    radius = max(_radius(np.where(is_mate, squares, np.inf)), noise)

    # Common rows have far more twins than most, or are a large share by themselves.
    family = np.median((squares < radius) @ sample.weight)
    total = sample.weight.sum()
    # Sums of whole weights must not fall on the boundary.
    crowd = max(5.0, float(np.clip(10 * family, 0.01 * total, 0.04 * total))) - 1e-6
    # So are rows whose twins are most of a class of many distinct rows.
    sizes = np.bincount(sample.labels)[sample.labels]
    shares = np.maximum(sample.weight / crowd, (sizes >= 10) * 1.501 / sizes)
    return Twins(radius=float(radius), shares=shares, crowd=crowd)


def _radius(squares: NDArray) -> float:
    """Choose a small radius, or a larger one where a gap sets twins apart."""
    n_mates = np.isfinite(squares).sum(axis=1)
    if not n_mates.any():
        return 1e-6
    squares, n_mates = squares[n_mates > 0], n_mates[n_mates > 0]
    rank = min(_RANK, squares.shape[1] - 1)
    nearest = np.sort(np.partition(squares, rank, axis=1)[:, : rank + 1], axis=1)
    usual = np.median(nearest[np.arange(len(nearest)), np.minimum(n_mates // 2, rank)])
    radii = _RADII**2 * usual
    ordered = np.sort(nearest, axis=None)
    inner = np.searchsorted(ordered, radii / _GAP_WIDTH**2)
    outer = np.searchsorted(ordered, radii * _GAP_WIDTH**2)
    is_gap = (outer < _GAP_GROWTH * inner) & (inner > 0.1 * len(nearest))
    radius = radii[is_gap].max(initial=radii[0])
    return float(max(radius, min(_family_radius(nearest), 0.71 * usual)))


def _family_radius(nearest: NDArray) -> float:
    """Span families of one size, as augmentation makes, even if they leave no gap.

    The logarithm of the distance usually grows by a constant over j from the j-th
    neighbour to the next. At the edge of a family it leaps.
    """
    nearest = nearest[np.isfinite(nearest[:, -1])]
    if len(nearest) < _N_PROBES / 4:
        return 0.0
    # The edge shows best where the data is thin, and matters most there.
    nearest = nearest[nearest[:, -1] >= np.quantile(nearest[:, -1], 0.6), : _RANK // 2]
    steps = np.median(np.diff(np.log(nearest), axis=1), axis=0) / 2
    leaps = steps * np.arange(1, len(steps) + 1)
    j = leaps.argmax()
    is_edge = steps[j] > 0.1 and leaps[j] > 3 * np.median(leaps)
    return float(1.13 * np.quantile(nearest[:, j], 0.95)) * is_edge


def find_twins(
    twins: Twins, near: NDArray, queries: Any, own: Own | None
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the pairs to skip and the common rows, given the pairs' `closeness`."""
    bound = (row_norms(queries, squared=True) - twins["radius"]) / 2
    skipped = near > bound[:, None]
    if own is not None:
        skipped &= ~own.hidden
    rows, columns = np.divmod(np.flatnonzero(skipped), skipped.shape[1])
    share = np.bincount(rows, twins["shares"][columns], minlength=len(near))
    if own is not None:
        skipped |= own.hidden
        share = share + own.copies / twins["crowd"]
    return skipped, share >= 1
