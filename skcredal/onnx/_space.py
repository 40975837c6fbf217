"""The coordinates in which novelty measures distances, as nodes."""

from typing import Any

import numpy as np

from ..novelty._neighbours import Projection
from ..novelty._numbers import LIMIT, Numbers
from ..novelty._space import SparseSpace
from ._graph import Tensor, arcsinh, concatenate, log1p
from ._table import GraphTable


def coordinates(space: Any, table: GraphTable) -> Tensor:
    """Place rows in a dense or a sparse space."""
    if "factor" in space:
        return _sparse_coordinates(space, table.numeric)
    graph, is_gap = table.numeric.graph, table.numeric.is_nan().astype(np.float64)
    gaps = is_gap.take(space["with_gaps"]) * np.sqrt(2)
    new_gaps = (is_gap * space["gap_cost"]).sum().sqrt()
    levels = (
        graph.constant(vectors).take(codes, axis=0)
        for vectors, codes in zip(space["vectors"], table.codes, strict=True)
    )
    numbers = _scale_numbers(space["numbers"], table.numeric)
    return concatenate([numbers, gaps, new_gaps, *levels])


def project(points: Tensor, projection: Projection | None) -> Tensor:
    """Keep the principal components, and the length of what they leave out."""
    if projection is None:
        return points
    centred = points - projection["centre"]
    components = centred @ projection["axes"]
    whole = centred.square().sum()
    rest = (whole - components.square().sum()).maximum(0.0)
    return concatenate([components, (rest + 1e-8 * whole).sqrt()])


def _scale_numbers(numbers: Numbers, numeric: Tensor) -> Tensor:
    scaled = ((numeric - numbers["centre"]) / numbers["scale"]).nan_to_zero()
    inside = scaled.clip(numbers["low"], numbers["high"])
    compressed = arcsinh(inside / numbers["knee"]) * numbers["knee"]
    return (compressed + (scaled - inside).clip(-LIMIT, LIMIT)) * numbers["gain"]


def _sparse_coordinates(space: SparseSpace, numeric: Tensor) -> Tensor:
    scaled = (numeric * space["factor"]).nan_to_zero().clip(-LIMIT, LIMIT)
    lengths = scaled.square().sum().sqrt()
    directions = scaled / (is_filled := lengths > 0.0).where(lengths, 1.0)
    size = log1p(lengths / space["length"]) / 2.0
    return concatenate([directions, is_filled.where(0.0, 1.0), size])
