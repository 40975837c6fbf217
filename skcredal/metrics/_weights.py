"""Whether weights are whole numbers."""

import numpy as np
from numpy.typing import NDArray


def are_whole(weight: NDArray) -> bool:
    """Say whether weights are whole numbers whose sum a float holds exactly."""
    return np.array_equal(weight, np.round(weight)) and weight.sum() < 2**53
