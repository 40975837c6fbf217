"""The steps that do arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ...._utils.numerics import (
    LARGEST,
    SMALLEST,
    log_softmax,
    round_off_absolute_noise,
    round_off_noise,
    row_max,
    softmax,
    softplus,
)
from ..scores import Scores
from .compose import Step

FUNCTIONS: dict[str, Callable[[NDArray], NDArray]] = {
    "sigmoid": expit,
    "softplus": softplus,
    "log": np.log,
    "arcsinh": np.arcsinh,
    "log_log": lambda x: -np.log1p(-x),
    # Rounding keeps tied scores on one side of a table's edge, whatever their noise.
    "round_relative": round_off_noise,
    "round_absolute": lambda x: round_off_absolute_noise(x.copy(order="K")),
    "round_decimals": lambda x: x.round(10),
}


@dataclass(frozen=True, eq=False)
class Read(Step):
    """Take one view of `Scores`. All but ``"proba"`` floor zeros and take the log."""

    view: Literal["proba", "logits", "log_proba", "log_odds"]

    def __call__(self, x: Scores) -> NDArray:
        return getattr(x, self.view)()


@dataclass(frozen=True, eq=False)
class Affine(Step):
    """Return ``x * scale + offset``, or for a matrix ``x @ scale + offset``."""

    scale: float | NDArray | None = None
    offset: float | NDArray | None = None

    def __call__(self, x: NDArray) -> NDArray:
        if self.scale is not None:
            is_matrix = isinstance(self.scale, np.ndarray) and self.scale.ndim == 2
            x = x @ self.scale if is_matrix else x * self.scale
        return x if self.offset is None else x + self.offset


@dataclass(frozen=True, eq=False)
class Elementwise(Step):
    """Apply one of `FUNCTIONS` to every value."""

    function: str

    def __call__(self, x: NDArray) -> NDArray:
        return FUNCTIONS[self.function](x)


@dataclass(frozen=True, eq=False)
class Clip(Step):
    """Bound every value; by default, keep probabilities off 0 and 1."""

    low: float | NDArray = SMALLEST
    high: float | NDArray = LARGEST

    def __call__(self, x: NDArray) -> NDArray:
        return x.clip(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Softmax(Step):
    """Take the softmax along the last axis."""

    def __call__(self, x: NDArray) -> NDArray:
        return softmax(x)


@dataclass(frozen=True, eq=False)
class LogSoftmax(Step):
    """Take the logarithm of the softmax along the last axis."""

    def __call__(self, x: NDArray) -> NDArray:
        return log_softmax(x)


@dataclass(frozen=True, eq=False)
class RowMax(Step):
    """Keep each row's largest value, as one column."""

    def __call__(self, x: NDArray) -> NDArray:
        return row_max(x)


@dataclass(frozen=True, eq=False)
class SecondColumn(Step):
    """Keep the second of two columns."""

    def __call__(self, x: NDArray) -> NDArray:
        return x[:, 1:]


@dataclass(frozen=True, eq=False)
class BothColumns(Step):
    """Turn one column of probabilities `p` into the two columns ``1 - p`` and `p`."""

    def __call__(self, x: NDArray) -> NDArray:
        return np.concatenate((1 - x, x), axis=1)
