"""Small, overflow-free array functions that maps and metrics share."""

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from ._warnings import warn

SMALLEST = 1e-300
LARGEST = 1 - 2.0**-53


def row_max(values: NDArray) -> NDArray:
    """Return each row's largest value, as a column."""
    # NumPy reduces short rows slowly, one call of its inner loop for each.
    if values.ndim == 2 and values.shape[1] <= 32 and len(values) > 64:
        values = np.asfortranarray(values)
    return values.max(axis=-1, keepdims=True)


def row_sum(values: NDArray) -> NDArray:
    """Return each row's sum, as a column."""
    return np.einsum("...k->...", values)[..., None]


def softmax(logits: NDArray) -> NDArray:
    """Return the softmax along the last axis."""
    out = logits - row_max(logits)
    np.exp(out, out=out)
    out /= row_sum(out)
    return out


def log_softmax(logits: NDArray) -> NDArray:
    """Return the logarithm of the softmax along the last axis."""
    out = logits - row_max(logits)
    out -= np.log(row_sum(np.exp(out)))
    return out


def softplus(x: NDArray) -> NDArray:
    """Return ``log(1 + exp(x))``."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def sigmoid(x: NDArray) -> NDArray:
    """Return the logistic function; several times faster than SciPy's."""
    return 1 / (1 + np.exp(np.minimum(-x, 700)))


def inside(proba: NDArray) -> NDArray:
    """Keep probabilities off 0 and 1, which only rounding makes them reach."""
    return np.clip(proba, SMALLEST, LARGEST)


def shorten(values: NDArray) -> NDArray:
    """Round to 40 significant bits, to keep ties that arithmetic noise would split."""
    scaled = values * (2.0**13 + 1)
    return scaled - (scaled - values)


def at_labels(values: NDArray, y: NDArray) -> NDArray:
    """Return each row's entry for its label."""
    return values[np.arange(len(y)), y]


def weighted_quantile(values: NDArray, weight: NDArray, levels: NDArray) -> NDArray:
    """Return quantiles by the inverted CDF, so that weights act as repeated rows."""
    order = np.argsort(values)
    return values[order[quantile_index(np.cumsum(weight[order]), levels)]]


def quantile_index(cumulative: NDArray, levels: NDArray) -> NDArray:
    """Return the first positions at which cumulative weights reach the levels."""
    # The slack keeps a level that is met exactly from depending on rounding.
    return np.searchsorted(
        cumulative, np.multiply(levels, cumulative[-1] * (1 - 1e-12))
    )


def warn_not_converged(what: str) -> None:
    """Warn that a solver stopped at its iteration limit."""
    warn(
        f"The solver for {what} did not converge, so the map may be off its optimum. "
        "Use more calibration rows, a stronger penalty or a simpler calibrator.",
        ConvergenceWarning,
    )
