"""The one rule for related rows, which folds, tests and guarantees all follow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .folds import check_groups
from .repeats import find_copies


def find_units(X: Any, y: NDArray, groups: Any = None) -> NDArray[np.intp]:
    """Number the independent units 0, 1, ... and return the unit of each row."""
    if groups is not None:
        return np.unique(check_groups(groups, len(y)), return_inverse=True)[1]
    copies = find_copies(X, y)
    return np.arange(len(y)) if copies is None else copies
