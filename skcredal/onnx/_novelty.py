"""CreNet's novelty, and the share of its set that goes to the vacuous one."""

import numpy as np
from scipy import sparse

from ..crenet._novelty import Novelty
from ..novelty._neighbours import SMALLEST_ANGLE, Index
from ..novelty._reference import Reference
from ._graph import Tensor, concatenate, sigmoid, softplus
from ._space import coordinates, project
from ._table import GraphTable


def vacuous_share(
    kept: Novelty, table: GraphTable, features: Tensor, upper: Tensor
) -> Tensor:
    """Return the share as a column, from features of (n_members, n_rows, width)."""
    reference, scale = kept["inputs"], kept["scale"]
    queries = project(coordinates(kept["space"], table), reference["projection"])
    of_inputs, is_common, skipped = _measure(reference, queries)
    side_by_side = features.transpose(1, 0, 2).apply("Flatten")
    points = project(side_by_side, kept["projection"])
    parts = concatenate([of_inputs, _feature_parts(kept, points, skipped)])

    parts = parts * scale["slopes"] + scale["offsets"]
    scores = parts.max() + (parts - parts.max()).exp().sum().log()
    scores = scores * scale["slope"] + scale["offset"]
    scores = is_common.where(-softplus(-scores), scores)
    log_odds = (scores - scale["midpoint"]) * scale["steepness"]
    return sigmoid(log_odds - upper.max().log() * scale["implausibility"])


def _measure(reference: Reference, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the inputs' two scores, which rows are common, and the rows' twins."""
    index, twins = reference["index"], reference["twins"]
    squares = _squared_distances(index, _products(index, queries), queries)
    skipped = squares < twins["radius"]
    is_common = (skipped.astype(np.float64) @ twins["shares"][:, None]) > 1 - 1e-12
    parts = _log_parts(index, skipped.where(np.inf, squares), twins["radius"])
    return parts, is_common, skipped


def _feature_parts(kept: Novelty, points: Tensor, skipped: Tensor) -> Tensor:
    index, floor = kept["neighbours"]["index"], kept["neighbours"]["floor"]
    dots = skipped.where(-np.inf, _products(index, points))
    length = points.square().sum().sqrt() + 1e-50
    cosines = dots * (2 * index["halves"] + 1e-100) ** -0.5 / length

    means, whitening = kept["gaussians"]["means"], kept["gaussians"]["whitening"]
    white = (points.take(np.arange(len(whitening))) / length) @ whitening
    central = _squared_distances(means, _products(means, white), white)
    return concatenate(
        [
            _log_parts(index, _squared_distances(index, dots, points), floor),
            _log_parts(index, 2.0 - 2.0 * cosines, SMALLEST_ANGLE),
            _log_parts(means, central, 1e-6),
        ]
    )


def _products(index: Index, queries: Tensor) -> Tensor:
    if not sparse.issparse(index["points"]):
        return queries @ index["points"]
    # A dense copy could exceed ONNX's 2 GB, so each row's entries are summed in turn.
    rows = index["points"].tocsc()
    terms = queries.take(np.r_[0, rows.indices].astype(np.int64)) * np.r_[0, rows.data]
    sums, ends = terms.apply("CumSum", 1), rows.indptr.astype(np.int64)
    return sums.take(ends[1:]) - sums.take(ends[:-1])


def _squared_distances(index: Index, dots: Tensor, queries: Tensor) -> Tensor:
    return queries.square().sum() - 2.0 * (dots - index["halves"])


def _log_parts(index: Index, squares: Tensor, floor: float) -> Tensor:
    """Return the log distance to the sample, and its ratio to the next class's."""
    n_sampled = len(index["halves"])
    labels = np.searchsorted(index["starts"], np.arange(n_sampled), side="right")
    nearest = squares.graph.constant(labels).take(squares.apply("ArgMin", axis=1))
    second = nearest.apply("Equal", labels).where(np.inf, squares).min().maximum(floor)
    first = squares.min().maximum(floor)
    first = (first < np.inf).where(first, floor)
    return concatenate([first, (first / second).maximum(1e-6)]).log() / 2.0
