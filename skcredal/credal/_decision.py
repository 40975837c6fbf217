"""Expected costs, under one distribution or over probability intervals.

A cost may be infinite. It then counts for nothing where its class has probability 0,
and makes the expectation infinite anywhere else.
"""

from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.validation import to_float_array

# An advantage below this share of the costs that are compared is rounding error.
TIE = 1e-12
# So is this much probability, if it is all that is left after a subtraction from 1.
_NO_MASS = 1e-15


def check_costs(costs: Any, n_classes: int, classes: Any = None) -> NDArray:
    """Return a matrix with a row for each action and a column for each class.

    The columns of a frame are read by name if they are named after the `classes`.
    """
    table = to_float_array(costs, "costs").astype(np.float64, copy=False)
    if table.ndim != 2 or len(table) == 0 or table.shape[1] != n_classes:
        raise ValueError(
            f"costs must have shape (n_actions, {n_classes}), one column for each "
            f"class, got {table.shape}."
        )
    if not (is_valid := (table > -np.inf).all(axis=1)).all():
        raise ValueError(
            f"costs contains NaN or minus infinity, first in row {is_valid.argmin()}. "
            "Use numbers, and infinity to forbid an action."
        )
    header = list(map(str, getattr(costs, "columns", ())))
    names = [] if classes is None else list(map(str, classes))
    if names and sorted(header) == sorted(names):
        return table[:, [header.index(name) for name in names]]
    return table


def _minimiser(lower: NDArray, upper: NDArray, values: NDArray) -> NDArray:
    """Return the `q` in each set with the smallest ``q @ values``.

    It starts at `lower`, and gives the free mass to the smallest values first.
    """
    order = np.argsort(np.atleast_2d(values), axis=1)
    width = np.take_along_axis(upper - lower, order, axis=1)
    left = 1 - lower.sum(axis=1, keepdims=True) - (np.cumsum(width, axis=1) - width)
    added = np.where(left > _NO_MASS, np.minimum(left, width), 0)
    return lower + np.take_along_axis(added, np.argsort(order, axis=1), axis=1)


def lower_expectation(lower: NDArray, upper: NDArray, values: NDArray) -> NDArray:
    """Minimise ``q @ values``, for values of shape (n_classes,) or that of `lower`."""
    point = _minimiser(lower, upper, values)
    return (point * np.where(point > 0, values, 0)).sum(axis=1)


def upper_expectation(lower: NDArray, upper: NDArray, values: NDArray) -> NDArray:
    """Maximise ``q @ values``."""
    return -lower_expectation(lower, upper, -values)


def _parts(costs: NDArray) -> NDArray:
    """Stack the finite costs, their sizes, and a 1 for each infinite cost."""
    finite = np.where(np.isinf(costs), 0, costs)
    return np.stack([finite, np.abs(finite), np.isinf(costs)])


def _first_cheapest(cost: NDArray, size: NDArray, danger: NDArray) -> NDArray:
    """Pick each row's action from the expectations of `_parts`, (n_rows, n_actions).

    The chance of an infinite cost decides first. Rounding must not settle a tie, or a
    row's action would depend on its batch. Each action has its own allowance for that,
    so a huge cost does not blur the others.
    """
    is_safest = danger <= danger.min(axis=1, keepdims=True) * (1 + TIE)
    cost = np.where(is_safest, cost, np.inf)
    least = (cost + TIE * size).min(axis=1, keepdims=True)
    return (cost - TIE * size <= least).argmax(axis=1)


def cheapest_on_average(proba: NDArray, costs: NDArray) -> NDArray:
    """Return the action with the smallest expected cost in each row."""
    # What a class costs under every action changes no choice, and may be huge.
    shared = np.clip(0, costs.min(axis=0), costs.max(axis=0))
    parts = _parts(costs - np.where(np.isinf(shared), 0, shared))
    return _first_cheapest(*(proba @ part.T for part in parts))


def cheapest_at_extreme(
    lower: NDArray, upper: NDArray, costs: NDArray, sign: int
) -> NDArray:
    """Return the action with the smallest best (`sign` 1) or worst (-1) case."""
    expectations = [
        _parts(action) @ _minimiser(lower, upper, sign * action).T for action in costs
    ]
    return _first_cheapest(*np.stack(expectations, axis=2))


def undominated(lower: NDArray, upper: NDArray, costs: NDArray) -> NDArray:
    """Mark the actions that no single other action undercuts at every point."""
    mask = np.ones((len(lower), len(costs)), dtype=bool)
    margin = TIE * _parts(costs)[1]
    least, most = costs - margin, costs + margin
    # Infinity less infinity is NaN, with which neither action undercuts the other.
    with np.errstate(invalid="ignore"):
        for action, rival in permutations(range(len(costs)), 2):
            rows = np.flatnonzero(mask[:, action])
            is_same = costs[action] == costs[rival]
            extra = np.where(is_same, 0, least[action] - most[rival])
            saving = lower_expectation(lower[rows], upper[rows], extra)
            mask[rows[saving > 0], action] = False
    return mask
