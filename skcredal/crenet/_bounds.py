"""From the members' logits to the ensemble's probability intervals, in NumPy.

The logits and their radii have the shape (n_members, n_rows, n_classes). Every
function is a pure formula of its arguments, so the ONNX export can trace it.
"""

from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

# The exponential of this is finite in double precision.
_LARGEST_EXPONENT = 700.0


class Spread(TypedDict):
    """How far an interval reaches from the mean log-odds. It is stored in pickles."""

    #: The variance of the log-odds on a typical training row. A few members often
    #: agree on a row by chance, so its own variance is pooled with this.
    mean_variance: float
    #: The half-width, in pooled standard deviations.
    n_deviations: float
    #: The cap on that half-width. The mean variance is mostly that of rows near the
    #: decision boundary, and must not open every class of a sure row.
    widest: float
    #: The bound that faces 0 or 1 reaches further, by this times the squared log-odds.
    #: All members understate extreme odds alike, which their variance cannot show.
    outward: float


def log_odds(logits: NDArray) -> NDArray:
    """Return each logit minus the log-sum-exp of the other classes' logits."""
    shifted = logits - np.max(logits, axis=-1, keepdims=True)
    scaled = np.exp(np.maximum(shifted, -_LARGEST_EXPONENT))
    # Taking the top class out of the total would cancel, so it is summed apart.
    top = np.floor(scaled)
    low = scaled - top
    others = (np.sum(low, axis=-1, keepdims=True) - low) + (
        np.sum(top, axis=-1, keepdims=True) - top
    )
    return shifted - np.log(others)


def ensemble_bounds(
    logits: NDArray, radius: NDArray, rule: str, spread: Spread | None
) -> tuple[NDArray, NDArray]:
    """Return lower and upper probabilities of shape (n_rows, n_classes), untightened.

    Each member's bounds are those of :func:`~skcredal.crenet.interval_softmax`. The
    `rule` "mean" averages them. "envelope" spans them all, and also the `spread`
    around the members' mean log-odds if there is one.
    """
    odds, n_members = log_odds(logits), logits.shape[0]
    if rule == "mean":
        lower, upper = _sigmoid(odds - radius), _sigmoid(odds + radius)
        return np.mean(lower, axis=0), np.mean(upper, axis=0)
    low, high = np.min(odds - radius, axis=0), np.max(odds + radius, axis=0)
    if spread is not None and n_members > 1:
        mean = np.mean(odds, axis=0)
        variance = np.sum(np.square(odds - mean), axis=0) / (n_members - 1)
        deviation = np.sqrt((variance + spread["mean_variance"]) / 2)
        half = np.minimum(spread["n_deviations"] * deviation, spread["widest"])
        extreme = mean + spread["outward"] * mean * np.abs(mean)
        low = np.minimum(low, np.minimum(mean, extreme) - half)
        high = np.maximum(high, np.maximum(mean, extreme) + half)
    return _sigmoid(low), _sigmoid(high)


def _sigmoid(x: NDArray) -> NDArray:
    return 1 / (1 + np.exp(np.minimum(-x, _LARGEST_EXPONENT)))
