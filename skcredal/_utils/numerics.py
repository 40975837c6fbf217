"""Small, overflow-free array functions that maps and metrics share.

The ONNX export runs the code of predictions on tensors, which record NumPy's calls and
hold no values. So that code neither branches on its rows nor assigns to parts of them.
Where it would, to save time, it calls `replace_where` or asks `is_traced`.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from .warnings import warn

SMALLEST = 1e-300
LARGEST = 1 - 2.0**-53
# Keeps a quantile whose level is met exactly from depending on rounding.
_JUST_BELOW = 1 - 1e-12


def is_traced(values: Any) -> bool:
    """Tell a tensor of the ONNX export from an array."""
    return not isinstance(values, np.ndarray)


def replace_where(
    mask: NDArray,
    values: NDArray,
    function: Callable[..., Any],
    *inputs: Any,
    copy: bool = True,
) -> NDArray:
    """Return ``np.where(mask, function(*inputs), values)``, for a mask of few rows.

    `mask` is a column or has the shape of the matrix `values`. `function` is given only
    the marked rows of the `inputs`, and is not called if there are none. Without
    `copy`, `values` may be overwritten.
    """
    if is_traced(mask):
        return np.where(mask, function(*inputs), values)
    rows = mask.ravel().nonzero()[0]
    if len(rows):
        rows, values = rows // mask.shape[1], values.copy(order="K") if copy else values
        found = function(*(each[rows] for each in inputs))
        values[rows] = np.where(mask[rows], found, values[rows])
    return values


def row_max(values: NDArray) -> NDArray:
    """Return each row's largest value, as a column."""
    # NumPy reduces short rows slowly, one call of its inner loop for each.
    is_narrow = not is_traced(values) and values.ndim == 2 and values.shape[1] <= 32
    if is_narrow and len(values) > 64:
        values = np.asfortranarray(values)
    return values.max(axis=-1, keepdims=True)


def row_sum(values: NDArray) -> NDArray:
    """Return each row's sum, as a column."""
    if is_traced(values):
        return values.sum(axis=-1, keepdims=True)
    return np.einsum("...k->...", values)[..., None]


@singledispatch
def softmax(logits: Any) -> Any:
    """Return the softmax along the last axis; with few classes, faster than SciPy's."""
    out = logits - row_max(logits)
    out = np.exp(out, out=out)
    out /= row_sum(out)
    return out


def log_softmax(logits: NDArray) -> NDArray:
    """Return the logarithm of the softmax along the last axis."""
    out = logits - row_max(logits)
    out -= np.log(row_sum(np.exp(out)))
    return out


def softplus(x: NDArray) -> NDArray:
    """Return ``log(1 + exp(x))``."""
    return np.logaddexp(0, x)


def clip_proba(proba: NDArray) -> NDArray:
    """Keep probabilities off 0 and 1, which only rounding makes them reach."""
    return np.clip(proba, SMALLEST, LARGEST)


def round_off_noise(values: NDArray) -> NDArray:
    """Round to 40 significant bits, to keep ties that arithmetic noise would split."""
    scaled = values * (2.0**13 + 1)
    return scaled - (scaled - values)


def round_off_absolute_noise(values: NDArray) -> NDArray:
    """Round log-odds to about 1e-11, since their noise is not relative."""
    # A sum of this size has no bits left below 2**-36.
    out = values + 1.5 * 2**16
    out -= 1.5 * 2**16
    return out


def at_labels(values: NDArray, y: NDArray) -> NDArray:
    """Return each row's entry for its label."""
    return values[np.arange(len(y)), y]


def weighted_quantile(values: NDArray, weight: NDArray, levels: NDArray) -> NDArray:
    """Return quantiles by the inverted CDF, so that weights act as repeated rows."""
    return np.quantile(
        values, levels * _JUST_BELOW, weights=weight, method="inverted_cdf"
    )


def quantile_index(cumulative: NDArray, levels: NDArray) -> NDArray:
    """Return the first positions at which cumulative weights reach the levels."""
    return np.searchsorted(
        cumulative, np.multiply(levels, cumulative[-1] * _JUST_BELOW)
    )


def warn_not_converged(what: str) -> None:
    """Warn that a solver stopped at its iteration limit."""
    warn(
        f"The solver for {what} did not converge, so the map may be off its optimum. "
        "Use more calibration rows, a stronger penalty or a simpler calibrator.",
        ConvergenceWarning,
    )
