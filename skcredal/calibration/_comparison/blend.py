"""The weights of a mixture of candidates, and who adds nothing to it."""

import numpy as np
from numpy.typing import NDArray

from ..._utils.mixture import mixture_weights

# Each candidate's pseudo-count in the blend, and the least share that is kept.
_PRIOR = 0.3
_LEAST_SHARE = 0.01


def _as_evidence(weight: NDArray) -> NDArray:
    """Scale down weights so large that the prior would be lost to rounding."""
    return weight * min(1.0, 1e8 / weight.sum())


def blend_shares(likelihood: NDArray, weight: NDArray) -> NDArray:
    """Return mixture weights, without those too small to be worth a prediction."""
    shares = mixture_weights(likelihood, _as_evidence(weight), _PRIOR)[0]
    shares[shares < min(_LEAST_SHARE, shares.max())] = 0
    return shares / shares.sum()


def find_needless(
    likelihood: NDArray, weight: NDArray, is_kept: NDArray, least_gain: float
) -> NDArray:
    """Mark the candidates that add less than `least_gain` to a blend's log-likelihood.

    A candidate's own score does not tell, since one that overfits can still be the
    most useful in a blend. They are removed one by one, the last and costliest first,
    so that one of two alike stays.
    """
    weight = _as_evidence(weight)

    def best_blend(is_in: NDArray) -> float:
        shares = mixture_weights(likelihood[:, is_in], weight, 0.01)[0]
        return float(weight @ np.log(likelihood[:, is_in] @ shares))

    is_in = np.full(len(is_kept), True)
    value = best_blend(is_in)
    for candidate in np.flatnonzero(~is_kept)[::-1]:
        is_in[candidate] = False
        without = best_blend(is_in)
        if without > value - least_gain:
            value = without
        else:
            is_in[candidate] = True
    return ~is_in
