"""Checks of what describes a credal set, and the arithmetic of its bounds."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.chunks import row_chunks
from .._utils.numerics import replace_where, row_sum
from .._utils.probabilities import check_probability_rows, sum_tolerance
from .._utils.validation import check_finite_rows, to_float_array

# Bounds computed in float32 miss by about this much.
ROUNDING = 1e-5
# Changes below this are not made, so that points on the boundary stay inside.
_NOISE = 1e-13


def check_bounds(lower: NDArray, upper: NDArray) -> None:
    """Refuse bounds that leave a set empty, naming the first such row."""
    if lower.shape != upper.shape or lower.ndim != 2 or lower.shape[1] < 2:
        raise ValueError(
            "lower and upper must both have shape (n_samples, n_classes) with two or "
            f"more classes, got {lower.shape} and {upper.shape}. Write a single set "
            "as [[...]]."
        )
    check_finite_rows(lower, "lower")
    check_finite_rows(upper, "upper")
    for rows in row_chunks(len(lower), 32 * lower.shape[1]):
        low, high = lower[rows], upper[rows]
        is_crossed = low > high + ROUNDING
        is_outside = (low < -ROUNDING) | (high > 1 + ROUNDING)
        problems = {
            "a lower bound exceeds its upper bound": is_crossed.any(axis=1),
            "a bound is outside [0, 1]": is_outside.any(axis=1),
            "the lower bounds sum to more than 1": low.sum(axis=1) > 1 + ROUNDING,
            "the upper bounds sum to less than 1": high.sum(axis=1) < 1 - ROUNDING,
        }
        bad = np.column_stack(list(problems.values()))
        if bad.any():
            row, problem = np.argwhere(bad)[0]
            raise ValueError(
                f"The bounds in row {rows.start + row} describe no set of "
                f"probabilities: {list(problems)[problem]}. Every row needs "
                "0 <= lower <= upper <= 1 and sum(lower) <= 1 <= sum(upper)."
            )


def check_members(proba: ArrayLike) -> NDArray:
    """Return members' probabilities as a new float64 array of shape (n, members, K)."""
    members = to_float_array(proba, "proba")
    if members.ndim != 3 or 0 in members.shape or members.shape[2] < 2:
        raise ValueError(
            "proba must have shape (n_samples, n_members, n_classes) with two or more "
            f"classes, got {members.shape}. Use np.stack(predictions, axis=1)."
        )
    for member in members.transpose(1, 0, 2):
        check_probability_rows(member, "proba", sum_tolerance(member))
    members = np.maximum(members, 0, dtype=np.float64)
    total = members.sum(axis=2, keepdims=True)
    return np.divide(members, total, out=members, where=np.abs(total - 1) > 1e-14)


def check_row_values(values: ArrayLike, name: str, shape: tuple[int, ...]) -> NDArray:
    """Broadcast a number for each class, given once or for each row, to `shape`."""
    array = to_float_array(values, name).astype(np.float64, copy=False)
    if array.shape not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(
            f"{name} must have shape {shape[1:]} or {shape}, got {array.shape}."
        )
    check_finite_rows(np.atleast_2d(array), name)
    return np.broadcast_to(array, shape)


def tighten(lower: NDArray, upper: NDArray) -> tuple[NDArray, NDArray]:
    """Move each bound to the nearest value that its set reaches."""
    lower = np.clip(lower, 0, 1)
    upper = np.clip(upper, lower, 1)
    # A set that is empty only by rounding becomes the nearest single point.
    for sign in (1, -1):
        bound = lower if sign > 0 else upper
        total = row_sum(bound)
        is_empty = sign * (total - 1) > _NOISE
        lower = replace_where(is_empty, lower, np.divide, bound, total)
        upper = replace_where(is_empty, upper, np.divide, bound, total)
    floor = upper - np.maximum(row_sum(upper) - 1, 0)
    cap = lower + np.maximum(1 - row_sum(lower), 0)
    lower = np.where(floor > lower + _NOISE, floor, lower)
    return lower, np.maximum(np.where(cap < upper - _NOISE, cap, upper), lower)


def mix_with_vacuous(
    lower: NDArray, upper: NDArray, share: NDArray | float
) -> tuple[NDArray, NDArray]:
    """Hand a `share` of each row's belief to the set of all distributions."""
    return (1 - share) * lower, upper + share * (1 - upper)


def intersection_probability(lower: NDArray, upper: NDArray) -> NDArray:
    """Return the point that takes the same share of every interval."""
    width = upper - lower
    total = width.sum(axis=1, keepdims=True)
    free = 1 - lower.sum(axis=1, keepdims=True)
    share = free / np.where(total > 0, total, 1)
    return np.clip(lower + share * width, lower, upper)
