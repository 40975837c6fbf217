"""Expectations and decisions over probability intervals."""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

# An advantage below this share of the costs' scale is rounding error.
TIE = 1e-12


def lower_expectation(lower: NDArray, upper: NDArray, values: NDArray) -> NDArray:
    """Minimise ``q @ values`` by giving the free mass to the smallest values first."""
    values = np.atleast_2d(values)
    order = np.argsort(values, axis=1)
    width = np.take_along_axis(upper - lower, order, axis=1)
    free = 1 - lower.sum(axis=1, keepdims=True)
    added = np.clip(free - (np.cumsum(width, axis=1) - width), 0, width)
    ordered = np.take_along_axis(values, order, axis=1)
    return (lower * values).sum(axis=1) + (added * ordered).sum(axis=1)


def upper_expectation(lower: NDArray, upper: NDArray, values: NDArray) -> NDArray:
    """Maximise ``q @ values``."""
    return -lower_expectation(lower, upper, -values)


def lower_costs(lower: NDArray, upper: NDArray, costs: NDArray) -> NDArray:
    """Return the smallest expected cost of each action, shape (n, n_actions)."""
    return np.stack([lower_expectation(lower, upper, c) for c in costs], axis=1)


def undominated(lower: NDArray, upper: NDArray, costs: NDArray) -> NDArray:
    """Mark the actions that no single other action undercuts at every point."""
    mask = np.ones((len(lower), len(costs)), dtype=bool)
    tie = TIE * np.abs(costs).max()
    for action, rival in permutations(range(len(costs)), 2):
        rows = np.flatnonzero(mask[:, action])
        if len(rows):
            extra = costs[action] - costs[rival]
            mask[rows, action] = (
                lower_expectation(lower[rows], upper[rows], extra) <= tie
            )
    return mask
