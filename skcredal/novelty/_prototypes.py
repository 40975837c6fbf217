"""Prototypes in place of training rows, and the scores of a row against them.

Each class is cut into cells of at least five distinct rows, and only the cells' means
and radii are kept. `measure` is a pure function of those and of the rows, in double
precision, so a row's scores do not depend on its batch.
"""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import randomized_svd, row_norms

from .._utils.table import MIN_ROWS

#: The number of scores that `measure` returns.
N_SCORES = 4
# The least size of a cell, which is a sum of fractions.
_LEAST = MIN_ROWS - 1e-9
# This share of the mean variance is added in every direction before whitening.
_SHRINKAGE = 0.2
# Principal axes are fitted to about this many rows at most.
_AXIS_ROWS = 1500
# The size of the linear classifier's logits, which keeps it from being sure of all.
_LOGIT_SIZE = 5.0


class Sample(NamedTuple):
    """Distinct training rows, from which prototypes are made."""

    #: Their positions among the training rows, and their classes.
    rows: NDArray[np.intp]
    labels: NDArray[np.intp]
    #: What each counts for in a cell: less than 1 if it has related rows, and
    #: infinity if it has so many copies that it is a prototype by itself.
    sizes: NDArray[np.float64]

    def take(self, kept: NDArray) -> "Sample":
        """Return some of the sampled rows."""
        return Sample(*(field[kept] for field in self))


class Reference(TypedDict):
    """What is kept of the training rows in one view. It is stored in pickles."""

    #: Dense rows are centred. Wide ones keep their components along the `axes`, and
    #: the length of what those leave out.
    centre: NDArray | None
    axes: NDArray | None
    #: One column for each prototype, its class, and its squared length.
    points: Any
    labels: NDArray[np.intp]
    squares: NDArray
    #: The squared radius of each cell, shrunk halfway towards the usual one.
    radii: NDArray
    #: The inverse covariance within the classes, and the prototypes' lengths under it.
    precision: NDArray | None
    lengths: NDArray
    #: The weights and biases of linear discriminant analysis.
    linear: tuple[NDArray, NDArray] | None


def draw_sample(
    identity: NDArray, y: NDArray, units: NDArray, is_kept: NDArray, most: int, rng: Any
) -> tuple[Sample, NDArray[np.intp]]:
    """Draw at most `most` distinct rows from those in the mask `is_kept`.

    Copies share an `identity`, and related rows one of the `units`. Also return, for
    each training row, the position of its copy in the sample, or -1.
    """
    copy = np.unique(identity, return_inverse=True)[1]
    key = np.unique(copy * (y.max() + 1) + y, return_inverse=True)[1]
    kept = np.flatnonzero(is_kept)
    rows = np.sort(kept[np.unique(key[kept], return_index=True)[1]])
    # A common row, like the all-zero row of many tables, is no artefact of how the
    # data was gathered: it has far more copies than most, or is a large share alone.
    copies = np.bincount(copy, is_kept)[copy[rows]]
    enough = np.clip(10 * np.median(copies), 0.01 * len(kept), 0.04 * len(kept))
    is_common = copies >= max(enough, MIN_ROWS)
    if len(rows) > most:
        drawn = np.sort(np.argsort(rng.random(len(rows)) - is_common)[:most])
        rows, is_common = rows[drawn], is_common[drawn]
    # So a cell holds five units, or 25 rows: never just one customer's few visits.
    sizes = 1 / np.minimum(np.bincount(units[rows])[units[rows]], MIN_ROWS)
    position = np.full(key.max() + 1, -1)
    position[key[rows]] = np.arange(len(rows))
    return Sample(rows, y[rows], np.where(is_common, np.inf, sizes)), position[key]


def fit_reference(
    points: Any, sample: Sample, n_components: int, n_all: int
) -> Reference:
    """Summarise the `points` of a sample by cells of at least `MIN_ROWS` rows each.

    Wide rows keep `n_components` principal components. These are fitted to a share of
    the rows that depends on `n_all`, the size of the sample before any fold was taken
    out, so that a fold's reference differs from the final one in its size alone.
    """
    centre = axes = precision = linear = None
    n_rows, width = points.shape
    n_components = max(1, min(n_components, n_rows // 2))
    if sparse.issparse(points):
        used = points[:, np.union1d(points.indices, [0])]
        sketch = used @ _principal_axes(used, min(n_components, 32))
    else:
        centre = points.mean(axis=0)
        if width > n_components + 1:
            axes = _principal_axes(
                points[:: 1 + n_all // _AXIS_ROWS] - centre, n_components
            )
        sketch = points = project(points, centre, axes)

    # Classes that are too small for a cell are pooled. A pool that is too small still
    # gets no prototype, unless it is all the rows.
    is_common = np.isinf(sample.sizes)
    sizes = np.bincount(sample.labels, np.where(is_common, 0, sample.sizes))
    is_pooled = (sizes[sample.labels] < _LEAST) & ~is_common
    labels = np.where(is_pooled, -1, sample.labels)
    cell = _find_cells(sketch, labels, sample.sizes)
    is_kept = (np.bincount(cell, sample.sizes) >= _LEAST) | (cell.max() == 0)
    means = _means(points, cell)
    squares = lengths = row_norms(means, squared=True)
    radii = np.maximum(_means(row_norms(points, squared=True), cell) - squares, 0)
    usual = np.median(radii) + 1e-6 * squares.mean() + 1e-12
    radii = np.sqrt((radii + usual) * usual / 2)
    if centre is not None:
        precision, linear = _fit_discriminant(points, labels, is_kept[cell])
        lengths = np.sum(means @ precision * means, axis=1) + 1
    kept = np.flatnonzero(is_kept)
    return Reference(
        centre=centre,
        axes=axes,
        points=sparse.csr_array(means[kept].T)
        if centre is None
        else means[kept].T.copy(),
        labels=labels[np.unique(cell, return_index=True)[1]][kept],
        squares=squares[kept],
        radii=radii[kept],
        precision=precision,
        lengths=np.sqrt(lengths[kept] + 1e-100),
        linear=linear,
    )


def measure(reference: Reference, points: Any, logits: Any = None) -> NDArray:
    """Return four scores for each row, all of which rise with novelty.

    The first three are logarithms: of the distance to the nearest prototype, in units
    of its radius; of the angle to the nearest one once the classes have been made
    round; and of that angle's ratio to the next class's, which is near 1 between the
    classes, where an unseen class can hide at an ordinary distance. The last is the
    log-odds against the top class, by the `logits` or else by the linear classifier.
    """
    points, dots, squares = _compare(reference, points)
    distances = (squares - 2 * dots + reference["squares"]) / reference["radii"]
    if reference["precision"] is not None:
        # A constant coordinate gives a direction also to rows at the centre.
        turned = points @ reference["precision"]
        dots = turned @ reference["points"] + 1
        squares = np.sum(turned * points, axis=1, keepdims=True) + 1
    norms = np.sqrt(squares + 1e-100)
    cosines = two_nearest(dots / -reference["lengths"], reference["labels"])
    # The floors keep exact copies of a prototype from ranking by rounding errors.
    near = np.log(np.maximum(np.min(distances, axis=1, keepdims=True), 1e-5)) / 2
    angle, next_angle = (np.log(np.clip(1 + c / norms, 1e-9, 2)) / 2 for c in cosines)
    if logits is None and reference["linear"] is not None:
        logits = points @ reference["linear"][0] + reference["linear"][1]
    odds = 0 * near if logits is None else _odds_against_top(logits)
    return np.concatenate([near, angle, angle - next_angle, odds], axis=1)


def squared_gaps(reference: Reference, points: Any, n_nearest: int) -> NDArray:
    """Compare each row with its nearest prototypes, in the coordinates of `points`.

    The result has the shape (n_rows, n_nearest, width), and is in units of the radii.
    """
    _, dots, squares = _compare(reference, points)
    distances = (squares - 2 * dots + reference["squares"]) / reference["radii"]
    nearest = np.argpartition(distances, n_nearest - 1, axis=1)[:, :n_nearest]
    means = reference["points"][:, nearest.ravel()].T
    if reference["centre"] is None:
        points, means = points.toarray(), means.toarray()
    else:
        points = points - reference["centre"]
    if reference["axes"] is not None:
        means = means[:, :-1] @ reference["axes"].T
    gaps = points[:, None] - means.reshape(*nearest.shape, -1)
    return gaps**2 / reference["radii"][nearest, None]


def _compare(reference: Reference, points: Any) -> tuple[Any, NDArray, NDArray]:
    """Return projected rows, their products with the prototypes, and their squares."""
    if sparse.issparse(points):
        dots = (points @ reference["points"]).toarray()
        return points, dots, row_norms(points, squared=True)[:, None]
    if reference["centre"] is not None:
        points = project(points, reference["centre"], reference["axes"])
    squares = np.sum(points * points, axis=1, keepdims=True)
    return points, points @ reference["points"], squares


def project(points: NDArray, centre: NDArray, axes: NDArray | None) -> NDArray:
    """Centre rows; keep their components, and the length of what those leave out."""
    centred = points - centre
    if axes is None:
        return centred
    components = centred @ axes
    whole = np.sum(centred * centred, axis=1, keepdims=True)
    rest = whole - np.sum(components * components, axis=1, keepdims=True)
    # The second term keeps the root from magnifying rounding errors.
    length = np.sqrt(np.maximum(rest, 0.0) + 1e-8 * whole)
    return np.concatenate([components, length], axis=1)


def two_nearest(values: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Return each row's least value, and its least among the other `labels`."""
    own = np.take(labels, np.argmin(values, axis=1))[:, None]
    others = np.where(labels == own, np.inf, values)
    return np.min(values, axis=1, keepdims=True), np.min(others, axis=1, keepdims=True)


def _odds_against_top(logits: NDArray) -> NDArray:
    shifted = logits - np.max(logits, axis=1, keepdims=True)
    rest = np.sum(np.exp(shifted), axis=1, keepdims=True) - 1
    return np.log(rest + 1e-9)


def _principal_axes(points: Any, n_components: int) -> NDArray:
    n_components = min(n_components, *points.shape)
    _, lengths, axes = randomized_svd(points, n_components, n_iter=1, random_state=0)
    # Axes past the rank of the rows would be set by rounding errors.
    rank = max(np.count_nonzero(lengths > 1e-6 * lengths[0]), 1)
    return np.ascontiguousarray(axes[:rank].T)


def _members(cell: NDArray, values: NDArray) -> sparse.csc_array:
    """Return the matrix that sums the rows of each cell, times their `values`."""
    return sparse.csc_array((values, cell, np.arange(len(cell) + 1)))


def _means(points: Any, cell: NDArray) -> Any:
    return _members(cell, 1 / np.bincount(cell)[cell]).tocsr() @ points


def _find_cells(points: NDArray, labels: NDArray, sizes: NDArray) -> NDArray:
    """Cut each class in two along its widest direction, again and again.

    The cut is that of least squared error which leaves five of the `sizes` on each
    side (principal direction divisive partitioning, Boley 1998). All cells are cut at
    once, so the number of array operations grows with the depth only.
    """
    is_common = np.isinf(sizes)
    cell = np.where(is_common, labels.max() + 1 + np.cumsum(is_common), labels) + 1
    rows = np.flatnonzero(~is_common)
    while len(rows := rows[np.bincount(cell, sizes)[cell[rows]] >= 2 * _LEAST]):
        _, own, counts = np.unique(cell[rows], return_inverse=True, return_counts=True)
        centred = points[rows]
        centred -= _means(centred, own)[own]
        # Power iterations, which start from the rows that lie furthest out.
        along = row_norms(centred, squared=True) ** 2
        for _ in range(3):
            widest = _members(own, along) @ centred
            widest /= row_norms(widest)[:, None] + 1e-100
            along = np.einsum("ij,ij->i", centred, widest[own])
        order = np.lexsort((along, own))
        rows, own, along = rows[order], own[order], along[order]
        first = np.cumsum(counts) - counts
        n_left = np.arange(1, len(rows) + 1) - first[own]
        left = np.cumsum(sizes[rows])
        left -= (left - sizes[rows])[first][own]
        is_allowed = (
            np.minimum(left, np.bincount(own, sizes[rows])[own] - left) >= _LEAST
        )
        # Each cell sums to zero along its direction, so one running sum serves all.
        gain = np.cumsum(along) ** 2 / (n_left * (counts[own] - n_left) + 1e-9)
        best = np.lexsort((np.where(is_allowed, -gain, 1), own))[first][own]
        is_right = is_allowed[best] & (np.arange(len(rows)) > best)
        cell[rows[is_right]] = cell.max() + 1 + own[is_right]
        rows = rows[is_allowed[best]]
    return np.unique(cell, return_inverse=True)[1]


def _fit_discriminant(
    points: NDArray, labels: NDArray, is_stored: NDArray
) -> tuple[NDArray, tuple[NDArray, NDArray]]:
    """Return the shrunk precision within the classes, and a linear classifier.

    The classifier knows only the classes of the rows in the mask `is_stored`.
    """
    labels = np.unique(labels, return_inverse=True)[1]
    means = _means(points, labels)
    within = points - means[labels]
    covariance = within.T @ within / len(points)
    ridge = _SHRINKAGE * covariance.diagonal().mean() + 1e-3 * points.var() + 1e-12
    precision = np.linalg.inv(covariance + ridge * np.eye(len(covariance)))
    means = means[np.unique(labels[is_stored])]
    weights = precision @ means.T
    biases = -np.sum(means.T * weights, axis=0) / 2
    some = points[:: 1 + len(points) // _AXIS_ROWS]
    temperature = max(1.0, np.std(some @ weights + biases) / _LOGIT_SIZE)
    return precision, (weights / temperature, biases / temperature)
