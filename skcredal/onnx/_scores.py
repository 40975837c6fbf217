"""The views of `Scores`, as nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..calibration._core.reader import AsScores
from ..calibration._core.scores import LARGEST_LOGIT
from ._graph import Tensor
from ._numpy import softmax


def log_softmax(x: Tensor) -> Tensor:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def softplus(x: Tensor) -> Tensor:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-abs(x)))


@dataclass(frozen=True)
class GraphScores:
    """Scores with a column for each class. Each view is computed once."""

    values: Tensor
    reader: AsScores
    n_classes: int

    @classmethod
    def read(cls, x: Tensor, n_classes: int, reader: AsScores) -> Self:
        """Do what `reader` does to an array with a column for each class."""
        if n_classes == 2 and reader.is_logits:
            x = ((x - x[:, [1, 0]]) * 0.5).clip(-2 * LARGEST_LOGIT, 2 * LARGEST_LOGIT)
        if reader.order is not None:
            x = x[:, reader.order]
        return cls(x, reader, n_classes)

    @cached_property
    def proba(self) -> Tensor:
        if self.reader.is_logits:
            return softmax(self.values)
        proba = np.maximum(self.values, 0.0)
        # Rows that are right to rounding keep their values, and so their ties.
        total = proba.sum(-1, keepdims=True)
        return np.minimum(np.where(abs(total - 1.0) > 1e-6, proba / total, proba), 1.0)

    @cached_property
    def raw_log_proba(self) -> Tensor:
        if not self.reader.is_logits:
            return np.log(self.proba)
        return log_softmax(np.where(self.values < -LARGEST_LOGIT, -np.inf, self.values))

    @cached_property
    def logits(self) -> Tensor:
        logs, log_floor = self.raw_log_proba, float(self.reader.log_floor)
        if self.reader.add_floor and log_floor > -700:
            return np.log(self.proba + np.exp(log_floor))
        if self.reader.add_floor:
            return log_floor + softplus(logs - log_floor)
        is_zero = logs < -1e300
        floor = np.minimum(
            np.where(is_zero, 0.0, logs).min(-1, keepdims=True) - 1.0, log_floor
        )
        if not self.reader.is_logits:
            return np.where(is_zero, floor, logs)
        values = self.values
        if self.n_classes == 2:
            values = np.where(
                values.max(-1, keepdims=True) > LARGEST_LOGIT, 0.0, values
            )
        return np.where(is_zero, floor + values.max(-1, keepdims=True), values)

    @cached_property
    def log_proba(self) -> Tensor:
        return log_softmax(self.logits)

    @cached_property
    def log_odds(self) -> Tensor:
        logs = self.logits
        if self.n_classes == 2:
            return logs - logs[:, [1, 0]]
        return logs - log_sum_of_others(logs, self.n_classes)


def log_sum_of_others(logs: Tensor, n_classes: int) -> Tensor:
    """Return for each class the log-sum-exp of the other classes."""
    # Subtracting the top class from the total would cancel, so it is masked instead.
    is_top = logs.argmax(-1, keepdims=True) == np.arange(n_classes)
    others = np.where(is_top, -np.inf, logs)
    second = others.max(-1, keepdims=True)
    without_top = second + np.log(np.exp(others - second).sum(-1, keepdims=True))
    shares = np.exp(logs - (top := logs.max(-1, keepdims=True)))
    return np.where(
        is_top, without_top, top + np.log(shares.sum(-1, keepdims=True) - shares)
    )
