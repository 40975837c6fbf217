"""Exact upper and lower Shannon entropy of probability intervals, in bits."""

import numpy as np
from numpy.typing import NDArray

from .._utils.chunks import row_chunks

_TINY = np.finfo(np.float64).tiny
_LN2 = np.log(2)


def _h(q: NDArray) -> NDArray:
    """Return -q ln q, which is 0 at 0."""
    out = np.log(np.maximum(q, _TINY))
    out *= q
    return np.negative(out, out=out)


def entropy(proba: NDArray) -> NDArray:
    """Return the Shannon entropy along the last axis."""
    return _h(proba).sum(axis=-1) / _LN2


def upper_entropy(lower: NDArray, upper: NDArray) -> NDArray:
    """Return the largest entropy in each set, by water-filling.

    The maximiser is ``clip(level, lower, upper)``. Its sum is piecewise linear in
    the level, with a kink at every bound.
    """
    n_rows, n_classes = lower.shape
    bounds = np.concatenate([lower, upper], axis=1)
    order = np.argsort(bounds, axis=1)
    kinks = np.take_along_axis(bounds, order, axis=1)
    n_rising = np.cumsum(np.where(order < n_classes, 1, -1), axis=1)[:, :-1]
    poured = np.cumsum(n_rising * np.diff(kinks, axis=1), axis=1)
    free = 1 - lower.sum(axis=1)
    rows = np.arange(n_rows)
    piece = np.minimum((poured < free[:, None]).sum(axis=1), 2 * n_classes - 2)
    excess = poured[rows, piece] - free
    level = kinks[rows, piece + 1] - excess / np.maximum(n_rising[rows, piece], 1)
    return entropy(np.clip(level[:, None], lower, upper))


def lower_entropy(
    lower: NDArray, upper: NDArray, tol: float, max_nodes: int
) -> tuple[NDArray, NDArray]:
    """Return the smallest entropy found in each set, and how far off it can be.

    Branch and bound over boxes. The open boxes of many rows share one array, and
    those of one row are never separated, so a row's result is its own.
    """
    n_rows, n_classes = lower.shape
    best = np.full(n_rows, np.inf)
    proven = np.full(n_rows, np.inf)
    spent = np.zeros(n_rows, dtype=np.intp)
    box_bytes = 512 * n_classes
    stack = [(np.arange(n_rows), lower, upper)] if n_rows else []
    while stack:
        row, low, high = stack.pop()
        if row[0] != row[-1] and next(row_chunks(len(row), box_bytes)).stop < len(row):
            cut = np.searchsorted(row, (row[0] + row[-1]) // 2, side="right")
            stack += [(row[s], low[s], high[s]) for s in (np.s_[cut:], np.s_[:cut])]
            continue
        bound, value, split, point, slope = _relax(low, high)
        np.minimum.at(best, row, value)
        np.add.at(spent, row, 1)
        room = best[row] - bound
        is_open = (room > tol * _LN2) & (spent[row] < max_nodes)
        np.minimum.at(proven, row[~is_open], bound[~is_open])
        if not is_open.any():
            continue
        row, low, high, split, point, slope, room = (
            a[is_open] for a in (row, low, high, split, point, slope, room)
        )
        low, high = _shrink(low, high, slope, split, room)
        row, low, high = _branch(row, low, high, split, point)
        if len(row):
            stack.append((row, low, high))
    return best / _LN2, np.maximum(best - proven, 0) / _LN2


def _relax(low: NDArray, high: NDArray) -> tuple[NDArray, ...]:
    """Minimise the chords of -q ln q, which lie below it, over each box.

    Returns that lower bound, the entropy of the minimiser, the one class that it
    leaves inside its interval, that class's probability, and the chords' slopes.
    """
    boxes = np.arange(len(low))
    width = high - low
    h_low = _h(low)
    rise = _h(high) - h_low
    slope = rise / np.maximum(width, _TINY)
    order = np.argsort(slope, axis=1)
    order += low.shape[1] * boxes[:, None]
    filled = np.cumsum(width.take(order), axis=1)
    free = 1 - low.sum(axis=1)
    is_full = filled < free[:, None]
    is_full[:, -1] = False
    last = is_full.sum(axis=1)
    flat = order[boxes, last]
    start, span = low.take(flat), width.take(flat)
    share = np.clip(free - (filled[boxes, last] - span), 0, span)
    base = h_low.sum(axis=1) + (rise.take(order) * is_full).sum(axis=1)
    value = base + _h(start + share) - h_low.take(flat)
    bound = base + share * slope.take(flat)
    return bound, value, flat % low.shape[1], start + share, slope


def _shrink(
    low: NDArray, high: NDArray, slope: NDArray, split: NDArray, room: NDArray
) -> tuple[NDArray, NDArray]:
    """Cut off what cannot beat the best point, by the relaxation's reduced costs."""
    cost = slope - slope[np.arange(len(low)), split][:, None]
    reach = room[:, None] / np.maximum(np.abs(cost), 1e-100)
    return (
        np.where(cost < 0, np.maximum(low, high - reach), low),
        np.where(cost > 0, np.minimum(high, low + reach), high),
    )


def _branch(
    row: NDArray, low: NDArray, high: NDArray, split: NDArray, point: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Halve each box at `point` along the class `split`; keep the feasible halves.

    If both bounds of one class are at least those of another, swapping the two
    shows that some optimum gives the first no less. So a cap also holds for the
    classes below `split`, and a floor for those above it. Without this, wide sets
    would visit every order of their near-identical classes.
    """
    boxes = np.arange(len(row))
    own_low, own_high = low[boxes, split][:, None], high[boxes, split][:, None]
    above = (low >= own_low) & (high >= own_high)
    below = (low <= own_low) & (high <= own_high)
    offset = np.arange(low.shape[1]) - split[:, None]
    twin = above & below
    above &= ~(twin & (offset > 0))
    below &= ~(twin & (offset < 0))

    point = point[:, None]
    lows, highs = np.repeat(low, 2, axis=0), np.repeat(high, 2, axis=0)
    np.minimum(high, point, out=highs[::2], where=below)
    np.maximum(low, point, out=lows[1::2], where=above)

    free = 1 - lows.sum(axis=1, keepdims=True)
    spare = highs.sum(axis=1, keepdims=True) - 1
    feasible = (np.minimum(free, spare) >= -1e-14).ravel()
    lows, highs = lows[feasible], highs[feasible]
    free, spare = np.maximum(free[feasible], 0), np.maximum(spare[feasible], 0)
    reachable_high = np.minimum(highs, lows + free)
    reachable_low = np.minimum(np.maximum(lows, highs - spare), reachable_high)
    return np.repeat(row, 2)[feasible], reachable_low, reachable_high
