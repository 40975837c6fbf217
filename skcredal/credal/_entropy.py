"""Exact upper and lower Shannon entropy of probability intervals, in bits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.chunks import row_chunks
from .._utils.numerics import row_sum

_TINY = np.finfo(np.float64).tiny
_LN2 = np.log(2)
_ROUNDING = 1e-12
# Rows are searched together if their open classes round up to the same of these.
_SEARCH_SIZES = 2 ** np.r_[1, 2:40:2]
# Dropping columns from narrower boxes costs more calls than it saves arithmetic.
_NARROW = 16


def _row_sums(values: NDArray) -> NDArray:
    """Sum each row; for few columns this is several times as fast as `sum`."""
    return np.einsum("ij->i", values)


def _flatten(order: NDArray) -> NDArray:
    """Turn positions within rows into positions for `take`, in place."""
    order += order.shape[1] * np.arange(len(order))[:, None]
    return order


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
    bounds = np.concatenate([lower, upper], axis=1)
    is_lower = np.argsort(bounds, axis=1)[:, :-1] < lower.shape[1]
    n_rising = np.cumsum(is_lower - 0.5, axis=1)
    n_rising *= 2
    kinks = np.sort(bounds, axis=1)
    steps = kinks[:, 1:] - kinks[:, :-1]
    # The level climbs each step with the mass that is left at its foot.
    poured = n_rising * steps
    left = poured - np.cumsum(poured, axis=1)
    left += 1 - row_sum(lower)
    left /= np.maximum(n_rising, _ROUNDING, out=n_rising)
    left = np.maximum(left, 0, out=left)
    level = kinks[:, :1] + row_sum(np.minimum(left, steps, out=left))
    return row_sum(_h(np.minimum(np.maximum(level, lower), upper)))[:, 0] / _LN2


def lower_entropy(
    lower: NDArray, upper: NDArray, tol: float, max_nodes: int
) -> tuple[NDArray, NDArray]:
    """Return the smallest entropy found in each set, and how far off it can be.

    Most classes can be fixed at one of their bounds, which leaves a small search.
    """
    low, high = _fix_at_lower(lower, upper, 1)
    # The mirror image of the same argument fixes classes at their upper bounds.
    high, low = (-bound for bound in _fix_at_lower(-high, -low, -1))
    value, gap = _search(low, high, np.ones(len(low)), tol * _LN2, max_nodes)
    return value / _LN2, gap / _LN2


def _fix_at_lower(low: NDArray, high: NDArray, mass: float) -> tuple[NDArray, NDArray]:
    """Fix the classes that some minimiser leaves at their lower bound, and reorder.

    Take the classes with the largest lower bounds, until they have room for all the
    free mass. A class with neither bound above any of theirs needs none of that mass:
    passing it on to one of them, or swapping the two, never raises the entropy.
    """
    order = _flatten(np.argsort(-low, axis=1))
    low, high = low.take(order), high.take(order)
    width = high - low
    free = (mass - _row_sums(low)) * (1 - _ROUNDING)
    is_large = np.cumsum(width, axis=1) - width < free[:, None]
    ceiling = np.where(is_large, high, np.inf)
    ceiling = ceiling[np.arange(len(low)), ceiling.argmin(axis=1)]
    return low, np.where(is_large | (high > ceiling[:, None]), high, low)


class _Boxes(NamedTuple):
    """Open nodes of the search, sorted by row: bounds on the classes still in play."""

    row: NDArray
    low: NDArray
    high: NDArray
    mass: NDArray
    """The probability that these classes share."""
    fixed: NDArray
    """The entropy of all other classes."""

    def take(self, boxes: NDArray) -> "_Boxes":
        return _Boxes(*(part.take(boxes, axis=0) for part in self))


def _search(
    lower: NDArray, upper: NDArray, mass: NDArray, tol: float, max_nodes: int
) -> tuple[NDArray, NDArray]:
    """Minimise the entropy, in nats, of classes whose probabilities sum to `mass`.

    Branch and bound over boxes. The open boxes of many rows share one array, and
    those of one row are never separated, so a row's result is its own.
    """
    n_rows = len(lower)
    best, proven = np.full((2, n_rows), np.inf)
    spent = np.zeros(n_rows, dtype=np.intp)
    roots = _Boxes(np.arange(n_rows), lower, upper, mass, np.zeros(n_rows))
    stack = [_reachable(boxes)[0] for boxes in _drop_fixed_classes(roots)]
    while stack:
        row, low, high, mass, fixed = boxes = stack.pop()
        capacity = next(row_chunks(len(row), 512 * low.shape[1])).stop
        if row[0] != row[-1] and capacity < len(row):
            cut = np.searchsorted(row, (row[0] + row[-1]) // 2, side="right")
            stack += map(boxes.take, np.split(np.arange(len(row)), [cut]))
            continue
        bound, value, split, point, slope = _relax(low, high, mass)
        bound += fixed
        np.minimum.at(best, row, value + fixed)
        np.add.at(spent, row, 1)
        room = best[row] - bound
        is_open = (room > tol) & (spent[row] < max_nodes)
        np.minimum.at(proven, row[~is_open], bound[~is_open])
        if not len(kept := np.flatnonzero(is_open)):
            continue
        low, high, split, point, slope, room = (
            a.take(kept, axis=0) for a in (low, high, split, point, slope, room)
        )
        low, high = _branch(*_shrink(low, high, slope, split, room), split, point)
        kept = kept.repeat(2)
        boxes, is_feasible = _reachable(
            _Boxes(row[kept], low, high, mass[kept], fixed[kept])
        )
        if is_feasible.any():
            boxes = boxes.take(np.flatnonzero(is_feasible))
            stack += _drop_fixed_classes(boxes) if low.shape[1] > _NARROW else [boxes]
    return best, np.maximum(best - proven, 0)


def _drop_fixed_classes(boxes: _Boxes) -> Iterator[_Boxes]:
    """Yield the boxes in groups of equal width, without most classes that are fixed."""
    is_open = boxes.high > boxes.low
    n_open = np.count_nonzero(is_open, axis=1)
    most = np.zeros(boxes.row.max(initial=0) + 1, dtype=np.intp)
    np.maximum.at(most, boxes.row, n_open)
    sizes = _SEARCH_SIZES[np.searchsorted(_SEARCH_SIZES, most[boxes.row])]
    sizes = np.minimum(sizes, is_open.shape[1])
    is_kept = is_open | (np.cumsum(~is_open, axis=1) <= (sizes - n_open)[:, None])
    dropped = boxes.low * ~is_kept
    mass, fixed = boxes.mass - _row_sums(dropped), boxes.fixed + _row_sums(_h(dropped))
    for size in np.unique(sizes):
        group = sizes == size
        cells = np.flatnonzero(is_kept & group[:, None]).reshape(-1, size)
        low, high = boxes.low.take(cells), boxes.high.take(cells)
        yield _Boxes(boxes.row[group], low, high, mass[group], fixed[group])


def _reachable(boxes: _Boxes) -> tuple[_Boxes, NDArray]:
    """Tighten each box to its points that sum to its mass, and say if it has any."""
    _, low, high, mass, _ = boxes
    free, spare = mass - _row_sums(low), _row_sums(high) - mass
    cap = np.minimum(high, low + np.maximum(free, 0)[:, None])
    floor = np.minimum(np.maximum(low, high - np.maximum(spare, 0)[:, None]), cap)
    return boxes._replace(low=floor, high=cap), np.minimum(free, spare) >= -1e-14


def _relax(low: NDArray, high: NDArray, mass: NDArray) -> tuple[NDArray, ...]:
    """Minimise the chords of -q ln q, which lie below it, over each box.

    Returns that lower bound, the entropy of the minimiser, the one class that it
    leaves inside its interval, that class's probability, and the chords' slopes.
    """
    boxes = np.arange(len(low))
    width = high - low
    h_low = _h(low)
    rise = _h(high) - h_low
    slope = rise / np.maximum(width, _TINY)
    order = _flatten(np.argsort(slope, axis=1))
    filled = np.cumsum(width.take(order), axis=1)
    free = mass - _row_sums(low)
    is_full = filled < free[:, None]
    is_full[:, -1] = False
    last = is_full.argmin(axis=1)
    flat = order[boxes, last]
    start, span = low.take(flat), width.take(flat)
    share = np.minimum(np.maximum(free - (filled[boxes, last] - span), 0), span)
    base = _row_sums(h_low + rise.take(order) * is_full)
    value = base + _h(start + share) - h_low.take(flat)
    bound = base + share * slope.take(flat)
    return bound, value, flat % low.shape[1], start + share, slope


def _shrink(
    low: NDArray, high: NDArray, slope: NDArray, split: NDArray, room: NDArray
) -> tuple[NDArray, NDArray]:
    """Fix classes that cannot cross their interval and still beat the best point.

    By the relaxation's reduced costs, such a move would raise the entropy by more than
    the `room` between the bound and that point. An optimum is a vertex, so at most one
    of these classes leaves its bound at all. Of those at their lower bound, the largest
    gains mass most cheaply, and of those at their upper bound the smallest loses it
    most cheaply. All others are fixed, which keeps the search small at any number of
    classes.
    """
    cost = (slope - slope[np.arange(len(low)), split][:, None]) * (high - low)
    stays_low = _needless(cost > room[:, None], low, high)
    stays_high = _needless(-cost > room[:, None], -high, -low)
    return np.where(stays_high, high, low), np.where(stays_low, low, high)


def _needless(is_costly: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """Mark the costly classes but the largest, and all classes that lie below it.

    The latter would do better to hand any mass on to it, as in `_fix_at_lower`.
    """
    largest = np.arange(len(low)), np.where(is_costly, low, -2).argmax(axis=1)
    is_below = (low <= low[largest][:, None]) & (high <= high[largest][:, None])
    marked = is_costly | (is_below & is_costly[largest][:, None])
    marked[largest] = False
    return marked


def _branch(
    low: NDArray, high: NDArray, split: NDArray, point: NDArray
) -> tuple[NDArray, NDArray]:
    """Halve each box at `point` along the class `split`.

    If both bounds of one class are at least those of another, swapping the two
    shows that some optimum gives the first no less. So a cap also holds for the
    classes below `split`, and a floor for those above it. Without this, wide sets
    would visit every order of their near-identical classes.
    """
    boxes = np.arange(len(low))
    own_low, own_high = low[boxes, split][:, None], high[boxes, split][:, None]
    above = (low >= own_low) & (high >= own_high)
    below = (low <= own_low) & (high <= own_high)
    offset = np.arange(low.shape[1]) - split[:, None]
    equal = above & below
    above &= ~(equal & (offset > 0))
    below &= ~(equal & (offset < 0))

    point = point[:, None]
    lows, highs = np.repeat(low, 2, axis=0), np.repeat(high, 2, axis=0)
    np.minimum(high, point, out=highs[::2], where=below)
    np.maximum(low, point, out=lows[1::2], where=above)
    return lows, highs
