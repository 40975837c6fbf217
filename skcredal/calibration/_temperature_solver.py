"""Maximum-likelihood temperature, and the floor under exact zeros."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from .._numerics import (
    at_labels,
    log_softmax,
    row_max,
    row_sum,
    warn_not_converged,
    weighted_quantile,
)
from .._warnings import quiet, warn
from ._scores import Scores

_MAX_ITER = 100
# From this many scores on, a sample of the rows gives the solver its start, and
# float32 input is summed in float32.
_LARGE = 2**21


def shortfall_moments(scores: Scores, y: NDArray, beta: float | NDArray) -> NDArray:
    """Describe how far each row's logits fall short of its top logit.

    Returns three rows: the shortfall of the label, and the mean and variance of the
    shortfall under ``softmax(beta * logits)``. The log loss has the derivatives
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


def _separable_target(scores: Scores, weight: NDArray) -> float:
    """Return the shortfall of one close mistake, for labels that hold none.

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


def fit_temperature(scores: Scores, y: NDArray, weight: NDArray) -> float:
    """Return the temperature that minimises the log loss of the labels."""
    start = None
    if scores.values.size > _LARGE and len(y) >= 2000:
        with quiet():
            start = 1 / fit_temperature(scores[::16], y[::16], weight[::16])
    target = flat = 0.0
    for rows, chunk in scores.chunks():
        logits = chunk.logits(chunk.values.dtype if start else np.float64)
        np.subtract(row_max(logits), logits, out=logits)
        target += weight[rows] @ at_labels(logits, y[rows])
        flat += weight[rows] @ row_sum(logits)[:, 0] / scores.n_classes
    if flat == 0:
        return 1.0
    scale = flat / weight.sum()
    if target >= flat * (1 - 1e-9):
        warn(
            "The scores favour the labels no more than chance, or point away from "
            "them, so the temperature is set very high. Check that the score columns "
            "are in the order of the classes."
        )
        return float(1e4 * scale)
    target = target or min(_separable_target(scores, weight), flat / 2)

    # At the optimum the expected shortfall equals the labels'. Its logarithm is
    # close to linear in log(beta), so Newton's method needs few steps there.
    position = np.log(start or np.log(scores.n_classes + 1) / scale)
    low, high, reach = -np.inf, np.inf, 2.0
    tolerance = 1e-6 if start is None else 1e-3
    for _ in range(_MAX_ITER):
        beta = np.exp(position)
        _, mean, variance = shortfall_moments(scores, y, beta) @ weight
        low, high = (position, high) if mean > target else (low, position)
        step = -reach
        if mean > 0:
            step = np.log(mean / target) * mean / max(beta * variance, mean * 1e-12)
        if abs(step) < tolerance or high - low < 1e-10:
            return float(np.exp(-np.clip(position + step, low, high)))
        position += np.clip(step, -reach, reach)
        if not low < position < high:
            position = (low + high) / 2
        reach = min(1.5 * reach, 20.0)
    warn_not_converged("the temperature")
    return float(np.exp(-position))


def fit_floor(scores: Scores, y: NDArray, weight: NDArray) -> Scores:
    """Give the scores the value that stands in for a probability of zero.

    If they hold zeros, `f` in ``log(p + f)`` is fitted by likelihood together with
    a temperature. If not, only a fallback for later zeros is set.
    """
    if not scores.has_zeros:
        if scores.is_logits:
            least = float(scores.values.min()) - float(scores.values.max())
        else:
            least = np.log(float(scores.values.min()))
        return replace(scores, log_floor=float(least) - 1)

    sample, y, weight = _sample_for_floor(scores, y, weight)
    logs = sample.raw_log_proba()
    is_zero = np.isneginf(logs)
    is_missed = at_labels(is_zero, y).any()

    def loss(depth: float) -> float:
        floored = replace(sample, log_floor=-np.exp(depth), add_floor=True)
        logits = floored.logits()
        with quiet():
            logits /= fit_temperature(Scores(logits, True), y, weight)
        log_proba = log_softmax(logits)
        value = -weight @ at_labels(log_proba, y)
        if not is_missed:
            # Half a pseudo-row falls on a zero, or zeros would stay impossible.
            on_zeros = weight @ row_sum(np.exp(log_proba) * is_zero)[:, 0]
            value -= np.log(on_zeros + 1e-300) / 2
        return float(value)

    # The profile can have several minima, so a coarse scan comes first.
    grid = np.linspace(-1, np.log(20 - 2 * logs[~is_zero].min()), 7)
    best = int(np.argmin(np.round([loss(depth) for depth in grid], 7)))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    depth = minimize_scalar(loss, bounds=bounds, options={"xatol": 5e-3}).x
    return replace(scores, log_floor=float(-np.exp(depth)), add_floor=True)


def _sample_for_floor(
    scores: Scores, y: NDArray, weight: NDArray
) -> tuple[Scores, NDArray, NDArray]:
    """Thin large scores, but keep the rare rows whose label was given a zero."""
    stride = scores.values.size // 2**18
    if stride < 2:
        return scores, y, weight
    is_missed, has_zero = np.empty((2, len(y)), dtype=bool)
    for rows, chunk in scores.chunks():
        is_zero = np.isneginf(chunk.raw_log_proba())
        is_missed[rows] = at_labels(is_zero, y[rows])
        has_zero[rows] = is_zero.any(axis=1)
    picked, scaled = [], []
    for stratum in (is_missed, has_zero & ~is_missed, ~has_zero):
        members = np.flatnonzero(stratum)
        step = max(1, len(members) * stride // len(y))
        picked.append(members[::step])
        scaled.append(weight[picked[-1]] * step)
    index = np.concatenate(picked)
    return scores[index], y[index], np.concatenate(scaled)
