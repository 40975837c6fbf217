"""Checks of the arguments that the set classes share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.probabilities import check_probability_rows, sum_tolerance
from .._utils.validation import check_finite_rows, to_float_array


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


def check_costs(costs: ArrayLike, n_classes: int) -> NDArray:
    """Return a cost matrix with one row for each action."""
    table = to_float_array(costs, "costs").astype(np.float64, copy=False)
    if table.ndim != 2 or len(table) == 0 or table.shape[1] != n_classes:
        raise ValueError(
            f"costs must have shape (n_actions, {n_classes}), one column for each "
            f"class, got {table.shape}."
        )
    check_finite_rows(table, "costs")
    return table
