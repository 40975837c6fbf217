"""Distances among the members' hidden features."""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import row_norms

from ..novelty._neighbours import (
    Index,
    by_angle,
    by_distance,
    closeness,
    fit_whitening,
    make_index,
    products,
)

_SHRINKAGE = 0.01
_N_FOLDS = 10


class Neighbours(TypedDict):
    """The sampled rows' centred features, and the least squared distance to them."""

    index: Index
    floor: float


class Gaussians(TypedDict):
    """Unit-length features as one Gaussian a class, with a shared covariance.

    This is Mahalanobis++ (Müller and Hein 2025). `means` are whitened already.
    """

    whitening: NDArray
    means: Index


def fit_neighbours(points: NDArray, labels: NDArray) -> Neighbours:
    """Keep rows that are sorted by label."""
    index = make_index(points, labels)
    # The floor stays above rounding errors when the features collapse.
    return Neighbours(index=index, floor=1e-7 * float(index["halves"].mean()) + 1e-100)


def neighbour_parts(kept: Neighbours, points: NDArray, skipped: NDArray) -> NDArray:
    """Return four scores: the distance, its ratio, the angle and its ratio."""
    index = kept["index"]
    dots = products(index, points, skipped)
    angles = by_angle(index, dots, points)
    distances = by_distance(index, closeness(index, dots), points, kept["floor"])
    return np.hstack([distances, angles])


def fit_gaussians(points: NDArray, labels: NDArray) -> Gaussians:
    """Fit to projected features that are sorted by label."""
    whitening, means = fit_whitening(_directions(points), labels, _SHRINKAGE)
    index = make_index(means @ whitening, np.arange(len(means)))
    return Gaussians(whitening=whitening, means=index)


def gaussian_parts(kept: Gaussians, points: NDArray) -> NDArray:
    """Return two scores: the distance to the nearest class's mean, and its ratio."""
    means, white = kept["means"], _directions(points) @ kept["whitening"]
    return by_distance(means, closeness(means, products(means, white)), white, 1e-6)


def held_out_gaussian_parts(
    points: NDArray, labels: NDArray, owner: NDArray
) -> NDArray:
    """Score each row by Gaussians that were fitted without its owner."""
    fold = np.unique(owner, return_inverse=True)[1] % _N_FOLDS
    parts = np.empty((len(points), 2))
    for number in np.unique(fold):
        test = fold == number
        train = test if test.all() else ~test
        fitted = fit_gaussians(points[train], labels[train])
        parts[test] = gaussian_parts(fitted, points[test])
    return parts


def _directions(points: NDArray) -> NDArray:
    # The last column is what the axes leave out, which is less in rows that they saw.
    return points[:, :-1] / (row_norms(points)[:, None] + 1e-50)
