"""The generalised Hartley measure of probability intervals, in bits.

With P the lower probability and p any point of the set, the measure equals
``sum over subsets R of c(|R|) * (p(R) - P(R))``, where
``c(s) = integral of exp(-t s) (1 - exp(-t))**(K - s) / (t ln 2) dt`` over t > 0.
Unlike the Moebius inverse that defines it, this sum has no negative term, so it
loses no precision and can be sampled when there are too many subsets.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln
from scipy.stats import qmc

MAX_EXACT_CLASSES = 12
N_SUBSETS = 2**MAX_EXACT_CLASSES
# Classes are sorted by width, and only the first gain from even coverage.
_N_QUASI_RANDOM = 128


def hartley(lower: NDArray, upper: NDArray, point: NDArray) -> NDArray:
    """Return the measure of each set, given reachable bounds and a `point` in it."""
    members, weight = _subsets(lower.shape[1])
    order = np.lexsort((lower, lower - upper), axis=1)
    down = np.take_along_axis(point - lower, order, axis=1)
    up = np.take_along_axis(upper - point, order, axis=1)
    slack = up.sum(axis=1, keepdims=True) - up @ members
    slack = np.minimum(slack, down @ members, out=slack)
    return np.clip(slack @ weight, 0, np.log2(lower.shape[1]))


def _log_binomial(n: int, k: NDArray) -> NDArray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _size_weights(n_classes: int) -> NDArray:
    """Return c(s) times the number of subsets of size s, for s in 1..K-1."""
    step = min(0.1, 0.5 / np.sqrt(n_classes))
    t = np.exp(np.arange(-40 - np.log(n_classes), 4, step))
    log_out = np.log(-np.expm1(-t))
    sizes = np.arange(1, n_classes)
    integrals = [
        np.exp(log_count - size * t + (n_classes - size) * log_out).sum()
        for size, log_count in zip(sizes, _log_binomial(n_classes, sizes), strict=True)
    ]
    return np.array(integrals) * step / np.log(2)


@lru_cache(maxsize=2)
def _subsets(n_classes: int) -> tuple[NDArray, NDArray]:
    """Return subsets as the 0/1 columns of a matrix, and the weight of each."""
    size_weight = _size_weights(n_classes)
    if n_classes <= MAX_EXACT_CLASSES:
        members = np.arange(1, 2**n_classes - 1) >> np.arange(n_classes)[:, None] & 1
        size = members.sum(axis=0)
        weight = size_weight[size - 1] / np.exp(_log_binomial(n_classes, size))
        return members.astype(np.float64), weight

    rng = np.random.default_rng(0)
    n_even = min(n_classes, _N_QUASI_RANDOM)
    even = qmc.Sobol(1 + n_even, seed=rng).random(N_SUBSETS)
    keys = np.hstack([even[:, 1:], rng.random((N_SUBSETS, n_classes - n_even))])
    # Small subsets have little slack, so they are drawn less often than they weigh.
    chance = size_weight * np.sqrt(np.arange(1, n_classes))
    index = np.searchsorted(np.cumsum(chance[:-1]) / chance.sum(), even[:, 0])
    members = keys <= np.sort(keys, axis=1)[np.arange(N_SUBSETS), index][:, None]
    counts = np.bincount(index, minlength=n_classes - 1)
    if counts.all():
        weight = size_weight[index] / counts[index]
    else:
        weight = (size_weight / chance)[index] * chance.sum() / N_SUBSETS
    return np.ascontiguousarray(members.T, dtype=np.float64), weight
