"""How a credal set follows its point prediction through a calibration map."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

# Closer to 1 than this, a float64 no longer holds a probability's log-odds.
_EDGE = 1e-15


def move_bound(bound: NDArray, before: NDArray, after: NDArray) -> NDArray:
    """Keep a bound's log-odds distance to a prediction that has moved.

    A bound that equalled the prediction still does; otherwise 0 and 1 stay.
    """
    start, end = (logit(np.clip(p, _EDGE, 1 - _EDGE)) for p in (before, after))
    is_point = np.abs(bound - before) <= 1e-12 * before
    return np.where(is_point, after, expit(logit(bound) + (end - start)))
