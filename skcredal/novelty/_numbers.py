"""How much a step in each numeric column counts."""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from .._utils.scaling import fit_robust_scaling
from ._sample import spread_out

# Cells this many interquartile ranges out do not count towards a column's scale,
# unless they are many and varied, as the tail of a column of mostly zeros is.
_WILD, _MANY = 30, 0.02
# Beyond this many standard deviations, a column's own tail grows logarithmically.
_KNEE = 4.0
# Far outside any data, yet safe to square.
LIMIT = 1e12
# The scales are estimated on this many rows, or numbers, at most.
_SCALE_ROWS, _SCALE_NUMBERS = 2000, 2**21
_N_PROBES = 100
# Nearest neighbours are near-copies if, in most columns, they differ by less than
# this share of what other rows do.
_JITTER = 0.05


class Numbers(TypedDict):
    """The scaling of the numeric columns."""

    centre: NDArray
    scale: NDArray
    #: The range of the scaled training values, inside which tails are compressed.
    low: NDArray
    high: NDArray
    knee: float
    #: Each column's last factor: larger if it tells the classes apart.
    gain: NDArray


def fit_numbers(numeric: NDArray, labels: NDArray, is_used: NDArray) -> Numbers:
    """Learn the scaling from distinct rows. Columns that are not used become zero."""
    n_rows = np.clip(_SCALE_NUMBERS // max(numeric.shape[1], 1), 200, _SCALE_ROWS)
    some = spread_out(len(numeric), n_rows)
    median, spread = fit_robust_scaling(numeric[some])
    robust = (numeric[some] - median) / spread
    is_tame = _are_tame(robust)
    n_tame = np.maximum(is_tame.sum(axis=0), 1)
    mean = np.where(is_tame, robust, 0).sum(axis=0) / n_tame
    centred = np.where(is_tame, robust - mean, 0)
    deviation = np.sqrt((centred**2).sum(axis=0) / n_tame)
    # The floor keeps a mostly constant column's other values from swamping the rest.
    scale = spread * np.maximum(deviation, 0.5)
    is_constant = deviation < 1e-9
    if not is_constant.all():
        scale[is_constant] = min(0.5, np.median(scale[~is_constant]))
    centre = median + spread * mean

    numbers = Numbers(
        centre=centre,
        scale=scale,
        low=np.fmin((np.fmin.reduce(numeric, axis=0) - centre) / scale, 0),
        high=np.fmax((np.fmax.reduce(numeric, axis=0) - centre) / scale, 0),
        knee=_KNEE,
        gain=1.0 * is_used,
    )
    varies = is_used & ~is_constant
    gain = numbers["gain"] * _class_gains(centred, labels[some])
    if varies.any():
        # Neighbouring rows of the sample are taken, since they include the twins.
        block = numeric[: 5 * n_rows]
        gain[varies] *= _jitter_gains(scale_numbers(numbers, block)[:, varies])
    return numbers | {"gain": gain}


def scale_numbers(numbers: Numbers, numeric: NDArray) -> NDArray:
    """Scale a copy of some rows, with 0 for NaN."""
    scaled = (numeric - numbers["centre"]) / numbers["scale"]
    scaled[np.isnan(scaled)] = 0
    inside = scaled.clip(numbers["low"], numbers["high"])
    beyond = (scaled - inside).clip(-LIMIT, LIMIT)
    compressed = numbers["knee"] * np.arcsinh(inside / numbers["knee"])
    return (compressed + beyond) * numbers["gain"]


def _are_tame(robust: NDArray) -> NDArray[np.bool_]:
    """Mark the cells that are neither missing, nor wild, nor a sentinel."""
    is_tame, is_far = np.abs(robust) <= _WILD, np.abs(robust) > _WILD
    for j in np.flatnonzero(is_far.mean(axis=0) > _MANY):
        _, inverse, counts = np.unique(
            robust[:, j], return_inverse=True, return_counts=True
        )
        is_varied = is_far[:, j] & (counts[inverse] < is_far[:, j].sum() / 4)
        if is_varied.mean() > _MANY:
            size = np.abs(robust[:, j])
            is_tame[:, j] |= is_varied & (size < 10 * np.median(size[is_varied]))
    return is_tame


def _class_gains(centred: NDArray, labels: NDArray) -> NDArray:
    """Measure each column in its spread within the classes, which is shrunk a bit."""
    members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    counts = np.maximum(members.sum(axis=1), 1)[:, None]
    between = ((members @ centred) ** 2 / counts).sum(axis=0)
    total = (centred**2).sum(axis=0)
    within = 1 - np.divide(between, total, out=np.zeros_like(total), where=total > 0)
    # Each class mean explains one row's worth of variance by chance.
    within *= len(labels) / max(len(labels) - len(counts), 1)
    return np.sqrt(1.05 / (within.clip(0, 1) + 0.05))


def _jitter_gains(scaled: NDArray) -> NDArray:
    """Mute the columns that hold only the noise by which near-copies differ.

    Scaling blows such noise up in a constant column, and would tear twins apart.
    """
    probes = spread_out(len(scaled), _N_PROBES)
    squares = euclidean_distances(scaled[probes], scaled, squared=True)
    squares[np.arange(len(probes)), probes] = np.inf
    rows = scaled[probes]
    steps = np.median(np.abs(rows - scaled[squares.argmin(axis=1)]), axis=0)
    strides = np.median(np.abs(rows - np.roll(rows, len(rows) // 2, axis=0)), axis=0)
    is_jittered = (steps > 0) & (steps < _JITTER * strides)
    if is_jittered.mean() < 0.5:
        return np.ones(len(steps))
    allowed = max(3 * np.median(steps[is_jittered]), 0.02)
    return np.where(steps > 3 * allowed, allowed / np.maximum(steps, allowed), 1.0)
