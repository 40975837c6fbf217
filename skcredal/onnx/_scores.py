"""The views of `Scores`, as nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..calibration._core.reader import AsScores
from ..calibration._core.scores import LARGEST_LOGIT
from ._graph import Tensor, log_softmax, softmax, softplus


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
            x = ((x - x.take([1, 0])) * 0.5).clip(-2 * LARGEST_LOGIT, 2 * LARGEST_LOGIT)
        if reader.order is not None:
            x = x.take(reader.order)
        return cls(x, reader, n_classes)

    @cached_property
    def proba(self) -> Tensor:
        if self.reader.is_logits:
            return softmax(self.values)
        proba = self.values.maximum(0.0)
        # Rows that are right to rounding keep their values, and so their ties.
        total = proba.sum()
        return (abs(total - 1.0) > 1e-6).where(proba / total, proba).minimum(1.0)

    @cached_property
    def raw_log_proba(self) -> Tensor:
        if not self.reader.is_logits:
            return self.proba.log()
        return log_softmax((self.values < -LARGEST_LOGIT).where(-np.inf, self.values))

    @cached_property
    def logits(self) -> Tensor:
        logs, log_floor = self.raw_log_proba, float(self.reader.log_floor)
        if self.reader.add_floor and log_floor > -700:
            return (self.proba + np.exp(log_floor)).log()
        if self.reader.add_floor:
            return log_floor + softplus(logs - log_floor)
        is_zero = logs < -1e300
        floor = (is_zero.where(0.0, logs).min() - 1.0).minimum(log_floor)
        if not self.reader.is_logits:
            return is_zero.where(floor, logs)
        values = self.values
        if self.n_classes == 2:
            values = (values.max() > LARGEST_LOGIT).where(0.0, values)
        return is_zero.where(floor + values.max(), values)

    @cached_property
    def log_proba(self) -> Tensor:
        return log_softmax(self.logits)

    @cached_property
    def log_odds(self) -> Tensor:
        logs = self.logits
        if self.n_classes == 2:
            return logs - logs.take([1, 0])
        return logs - log_sum_of_others(logs, self.n_classes)


def log_sum_of_others(logs: Tensor, n_classes: int) -> Tensor:
    """Return for each class the log-sum-exp of the other classes."""
    # Subtracting the top class from the total would cancel, so it is masked instead.
    is_top = logs.apply("ArgMax", axis=-1).apply("Equal", np.arange(n_classes))
    others = is_top.where(-np.inf, logs)
    second = others.max()
    without_top = second + (others - second).exp().sum().log()
    shares = (logs - (top := logs.max())).exp()
    return is_top.where(without_top, top + (shares.sum() - shares).log())
