"""Checks of fitted attributes that were read from JSON."""

from typing import Any

import numpy as np

# No fit comes near this, and below it no step of a map can overflow.
_HUGE = 1e100
POSITIVE = (1 / _HUGE, _HUGE)
NON_NEGATIVE = (0.0, _HUGE)
# Rates are ratios of sums, which rounding can push just past 1.
PROBABILITY = (0.0, 1 + 1e-6)


def check_numbers(
    name: str,
    value: Any,
    shape: tuple[int | None, ...] = (),
    bounds: tuple[float, float] = (-_HUGE, _HUGE),
    *,
    is_sorted: bool = False,
) -> None:
    """Refuse all but floats of this shape within the bounds; None is any length."""
    is_array = isinstance(value, np.ndarray) and value.dtype == np.float64
    if not (is_array if shape else isinstance(value, float)):
        raise ValueError(
            f"{name} must be {'an array of floats' if shape else 'a number'}"
        )
    actual = np.shape(value)
    if len(actual) != len(shape) or any(
        size not in (None, found) for size, found in zip(shape, actual, strict=True)
    ):
        expected = str(shape).replace("None", "any")
        raise ValueError(f"{name} has the shape {actual}, but needs {expected}")
    if not np.all((bounds[0] <= value) & (value <= bounds[1])):
        raise ValueError(f"{name} must lie between {bounds[0]:g} and {bounds[1]:.3g}")
    if is_sorted and (np.diff(value) < 0).any():
        raise ValueError(f"{name} must be sorted")


def check_tables(
    model: Any,
    edges: str,
    values: str,
    bounds: tuple[float, float] = PROBABILITY,
    n_more_values: int = 1,
) -> None:
    """Check two attributes that list each map's sorted edges and its values."""
    n_maps = model._n_maps
    tables = getattr(model, edges), getattr(model, values)
    if not all(isinstance(table, list) and len(table) == n_maps for table in tables):
        raise ValueError(f"{edges} and {values} must be lists of {n_maps} arrays")
    for x, y in zip(*tables, strict=True):
        check_numbers(edges, x, (None,), is_sorted=True)
        check_numbers(values, y, (len(x) + n_more_values,), bounds)
