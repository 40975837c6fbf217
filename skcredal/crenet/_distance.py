"""Widening of credal sets with the distance from the training data.

A row's nearest neighbour in a bounded sample of the training rows is found in
three ways: by the Euclidean and the angular distance of the members' hidden
features, and by the Euclidean distance of the inputs, which sees what the networks
learnt to ignore.

Each log distance is put on a scale where the training rows have their median at 0
and their 95th percentile at 1. The mean, on that scale again, is the novelty.
"""

from collections.abc import Callable, Iterator
from hashlib import blake2b
from typing import Any, TypedDict

import numpy as np
from scipy.special import expit
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd, row_norms

from .._utils.chunks import row_chunks
from ..credal._bounds import mix_with_vacuous
from ._scaling import to_dense

_MIN_REFERENCE_ROWS = 5
_MAX_REFERENCE_ROWS = 10_000
_N_COMPONENTS = 64
# The principal axes and the scales are estimated on this many rows at most.
_SAMPLE_ROWS = 2048
_SAMPLE_BYTES = 16 * 2**20
# The vacuous set has a share of one half at this novelty, just past the 95th
# percentile of the training rows.
_MIDPOINT = 1.2
_STEEPNESS = 4.0

# The inputs and the hidden features of some rows, both of shape (n_rows, width).
Views = tuple[np.ndarray, np.ndarray]


class Reference(TypedDict):
    """What is kept of the training data. It is stored in pickles."""

    # For the inputs, then the features: the mean, the principal axes, and the
    # reference rows in those coordinates.
    centres: list[np.ndarray]
    axes: list[np.ndarray]
    points: list[np.ndarray]
    # For each distance: the floor of its square, and its part in the novelty.
    floors: np.ndarray
    weights: np.ndarray
    # The origin and the unit of each log distance, and of their weighted sum.
    scales: np.ndarray
    novelty_scale: np.ndarray
    # The novelty at which the vacuous set's share is one half, and its slope there
    # in log-odds.
    midpoint: float
    steepness: float


def choose_reference_rows(X: Any, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample distinct rows among `rows`, and mask those of `X` that must skip one.

    Repeats would put most distances at zero. Ranking the rows by a hash removes
    them, and draws a sample that does not depend on the order of the data; frequent
    rows are the likelier to be drawn. A sampled row that has no twin is masked,
    since its nearest neighbour is itself.
    """
    keys = np.empty(len(rows), dtype="<u8")
    for chunk in row_chunks(len(rows), 16 * np.prod(X.shape[1:])):
        # Adding zero gives 0.0 and -0.0 the same bytes.
        block = np.add(to_dense(X[rows[chunk]]), 0.0, dtype=np.float64, order="C")
        digests = (blake2b(row.tobytes(), digest_size=8).digest() for row in block)
        keys[chunk] = np.frombuffer(b"".join(digests), dtype=keys.dtype)
    distinct, first, counts = np.unique(keys, return_index=True, return_counts=True)
    kept = np.sort(np.argsort(distinct / counts, kind="stable")[:_MAX_REFERENCE_ROWS])
    chosen = rows[first[kept]]
    is_own_neighbor = np.zeros(X.shape[0], dtype=bool)
    is_own_neighbor[chosen] = counts[kept] == 1
    return chosen, is_own_neighbor


def fit_reference(
    embed: Callable[[np.ndarray], Iterator[Views]], rows: np.ndarray, scaled: bool
) -> Reference | None:
    """Summarise the training `rows`, or return None if they are too few.

    `embed` yields the views of given rows, a chunk at a time. Unless the inputs are
    `scaled`, their distance may mean little, and it counts only when extreme.
    """
    if len(rows) < _MIN_REFERENCE_ROWS:
        return None
    row_bytes = sum(view.nbytes for view in next(embed(rows[:1])))
    n_sample = np.clip(_SAMPLE_BYTES // row_bytes, _N_COMPONENTS, _SAMPLE_ROWS)
    samples = list(map(np.concatenate, zip(*embed(rows[:n_sample]), strict=True)))
    centres = [sample.mean(axis=0) for sample in samples]
    axes = list(map(_principal_axes, samples, centres))
    chunks = (map(_project, views, centres, axes) for views in embed(rows))
    points = list(map(np.concatenate, zip(*map(list, chunks), strict=True)))

    spaces = _spaces(*points)
    queries = [space[-_SAMPLE_ROWS:] for space in spaces]
    squares = _squared_distances(_index(spaces), queries, skip=np.True_)
    # The second term stays above rounding errors when the features collapse.
    sizes = np.array([row_norms(space, squared=True).mean() for space in spaces])
    floors = 1e-6 * np.median(squares, axis=0) + 1e-10 * sizes + 1e-100
    logs = np.log(squares + floors) / 2
    scales = _scale(logs)
    weights = np.array([float(scaled), 1.0, 1.0])
    return Reference(
        centres=centres,
        axes=axes,
        points=points,
        floors=floors,
        weights=weights,
        scales=scales,
        novelty_scale=_scale((logs - scales[0]) / scales[1] @ weights),
        midpoint=_MIDPOINT,
        steepness=_STEEPNESS,
    )


class NoveltyScorer:
    """Scores rows against a `Reference`."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.indexes = _index(_spaces(*reference["points"]))

    def __call__(self, views: Views, skip: np.ndarray | np.bool_) -> np.ndarray:
        """Compute each row's novelty, without its nearest neighbour if `skip`."""
        ref = self.reference
        queries = _spaces(*map(_project, views, ref["centres"], ref["axes"]))
        squares = _squared_distances(self.indexes, queries, skip)
        logs = np.log(squares + ref["floors"]) / 2
        scores = (logs - ref["scales"][0]) / ref["scales"][1]
        origin, unit = ref["novelty_scale"]
        # Features that saturate must not make a far input look near.
        return np.maximum((scores @ ref["weights"] - origin) / unit, scores[:, 0] - 1)


def widen(
    lower: np.ndarray, upper: np.ndarray, novelty: np.ndarray, reference: Reference
) -> tuple[np.ndarray, np.ndarray]:
    """Mix each set with the vacuous one, the more so the more novel its row.

    The odds of the mixture also rise when no class is plausible. The mixture
    would otherwise leave such a row's uncertainty to be read as aleatoric, and rank it
    as more familiar than a confident row at the same distance.
    """
    log_odds = reference["steepness"] * (novelty - reference["midpoint"])
    log_odds -= 2 * np.log(upper.max(axis=1))
    return mix_with_vacuous(lower, upper, expit(log_odds)[:, None])


def _principal_axes(sample: np.ndarray, centre: np.ndarray) -> np.ndarray:
    n_components = min(_N_COMPONENTS, *sample.shape)
    _, lengths, axes = randomized_svd(sample - centre, n_components, random_state=0)
    # Axes past the rank of the sample would be set by rounding errors.
    return np.ascontiguousarray(axes[lengths > 1e-6 * lengths[0]].T)


def _project(view: np.ndarray, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Keep the principal components, and the length of what they leave out."""
    centred = view - centre
    components = centred @ axes
    rest = row_norms(centred, squared=True) - row_norms(components, squared=True)
    return np.column_stack([components, np.sqrt(np.maximum(rest, 0))])


def _spaces(inputs: np.ndarray, features: np.ndarray) -> list[np.ndarray]:
    """Give the coordinates in which each of the three distances is Euclidean."""
    return [inputs, features, features / (row_norms(features)[:, None] + 1e-100)]


def _index(spaces: list[np.ndarray]) -> list[NearestNeighbors]:
    search = {"n_neighbors": 2, "algorithm": "brute"}
    return [NearestNeighbors(metric="sqeuclidean", **search).fit(s) for s in spaces]


def _squared_distances(
    indexes: list[NearestNeighbors],
    queries: list[np.ndarray],
    skip: np.ndarray | np.bool_,
) -> np.ndarray:
    """Measure to the nearest neighbour, with one column for each distance."""
    pairs = zip(indexes, queries, strict=True)
    squares = np.stack([index.kneighbors(query)[0] for index, query in pairs])
    return np.where(skip, squares[..., 1], squares[..., 0]).T


def _scale(values: np.ndarray) -> np.ndarray:
    """Find the median and its gap to the 95th percentile, which has a floor."""
    median, high = np.quantile(values, [0.5, 0.95], axis=0)
    return np.array([median, np.maximum(high - median, 0.1)])
