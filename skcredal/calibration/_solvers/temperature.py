"""The maximum-likelihood temperature."""

from collections.abc import Iterator
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._utils.numerics import (
    at_labels,
    row_max,
    row_sum,
    warn_not_converged,
    weighted_quantile,
)
from ..._utils.warnings import quiet, warn

_MAX_ITER = 100
# From this many scores on, a sample of the rows gives the solver its start, and
# float32 input is summed in float32.
_LARGE = 2**21
# Logits that differ by less count as equal: their squares would underflow.
NEGLIGIBLE_GAP = 1e-50


class Logits(Protocol):
    """What the solver needs of a matrix of scores."""

    @property
    def values(self) -> NDArray: ...
    @property
    def n_classes(self) -> int: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any) -> Self: ...
    def chunks(self, n_copies: float = ...) -> Iterator[tuple[slice, Self]]: ...
    def logits(self, dtype: DTypeLike = ...) -> NDArray: ...


def logit_gap_moments(scores: Logits, y: NDArray, beta: float | NDArray) -> NDArray:
    """Describe the gaps between each row's top logit and its other logits.

    Returns three rows: the gap of the label, and the mean and variance of the
    gap under ``softmax(beta * logits)``. The log loss has the derivatives
    ``label - mean`` and ``variance`` in beta, which may differ between rows.
    """
    dtype = scores.values.dtype if scores.values.size > _LARGE else np.dtype(np.float64)
    factor = -np.broadcast_to(np.asarray(beta, dtype=dtype), len(y))[:, None]
    moments = np.empty((3, len(y)))
    for rows, chunk in scores.chunks(2 * dtype.itemsize):
        gap = chunk.logits(dtype)
        np.subtract(row_max(gap), gap, out=gap)
        mass = gap * (factor[rows] if np.ndim(beta) else factor[0, 0])
        np.exp(mass, out=mass)
        total = row_sum(mass)[:, 0]
        mass *= gap
        mean = row_sum(mass)[:, 0] / total
        square = np.einsum("nk,nk->n", mass, gap) / total
        moments[:, rows] = at_labels(gap, y[rows]), mean, square - mean**2
    return moments


def _separable_target(scores: Logits, weight: NDArray) -> float:
    """Return the gap of one close mistake, for labels that hold none.

    The likelihood alone would send the temperature to zero. Where all margins are
    equal, this gives Platt's confidence of (n + 1) / (n + 2).
    """
    margin = np.empty(len(scores))
    for rows, chunk in scores.chunks():
        logits = chunk.logits()
        gap = row_max(logits) - logits
        margin[rows] = np.where(gap > 0, gap, np.inf).min(axis=1)
    is_clear = np.isfinite(margin)
    close = weighted_quantile(margin[is_clear], weight[is_clear], np.array([0.1]))[0]
    total = weight[is_clear].sum()
    return float(close * total / (total + 2.0))


def fit_temperature(scores: Logits, y: NDArray, weight: NDArray) -> float:
    """Return the temperature that minimises the log loss of the labels."""
    start = None
    if scores.values.size > _LARGE and len(y) >= 2000:
        with quiet():
            start = 1 / fit_temperature(scores[::16], y[::16], weight[::16])
    target = uniform_gap = 0.0
    for rows, chunk in scores.chunks():
        logits = chunk.logits(chunk.values.dtype if start else np.float64)
        np.subtract(row_max(logits), logits, out=logits)
        target += weight[rows] @ at_labels(logits, y[rows])
        uniform_gap += weight[rows] @ row_sum(logits)[:, 0] / scores.n_classes
    scale = uniform_gap / weight.sum()
    if scale < NEGLIGIBLE_GAP:
        return 1.0
    if target >= uniform_gap * (1 - 1e-9):
        warn(
            "The scores favour the labels no more than chance, or point away from "
            "them, so the temperature is set very high. Check that the score columns "
            "are in the order of the classes."
        )
        return float(1e4 * scale)
    target = target or min(_separable_target(scores, weight), uniform_gap / 2)

    # At the optimum the expected gap equals the labels'. Its logarithm is
    # close to linear in log(beta), so Newton's method needs few steps there.
    position = np.log(start or np.log(scores.n_classes + 1) / scale)
    low, high, max_step = -np.inf, np.inf, 2.0
    tolerance = 1e-6 if start is None else 1e-3
    for _ in range(_MAX_ITER):
        beta = np.exp(position)
        _, mean, variance = logit_gap_moments(scores, y, beta) @ weight
        low, high = (position, high) if mean > target else (low, position)
        step = -max_step
        if mean > 0:
            step = np.log(mean / target) * mean / max(beta * variance, mean * 1e-12)
        if abs(step) < tolerance or high - low < 1e-10:
            return float(np.exp(-np.clip(position + step, low, high)))
        position += np.clip(step, -max_step, max_step)
        if not low < position < high:
            position = (low + high) / 2
        max_step = min(1.5 * max_step, 20.0)
    warn_not_converged("the temperature")
    return float(np.exp(-position))
