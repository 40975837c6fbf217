"""A classifier's scores, checked once and viewed in the form that each map needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._utils.chunks import row_chunks
from ..._utils.numerics import (
    is_traced,
    log_softmax,
    replace_where,
    row_max,
    row_sum,
    softmax,
)
from ..._utils.probabilities import LARGEST_LOGIT, normalize_rows

_HALVES = np.array([[-0.5], [0.5]])
_SIGNS = 2 * _HALVES


@dataclass(frozen=True)
class Scores:
    """Logits or probabilities with one column for each class, in sorted order.

    The views return new arrays, so large scores are read in `chunks`.

    Attributes
    ----------
    values : the scores, possibly float32 and the caller's own memory.
    is_logits : whether they are logits.
    has_zeros : whether any may stand for a probability of exactly 0.
    log_floor : the log-probability that stands in for a zero.
    add_floor : whether the floor is added to every probability, or only fills zeros.
    """

    values: NDArray
    is_logits: bool
    has_zeros: bool = False
    log_floor: float = -700.0
    add_floor: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, values=self.values[rows])

    @property
    def n_classes(self) -> int:
        return self.values.shape[1]

    def chunks(self, n_copies: float = 12) -> Iterator[tuple[slice, Self]]:
        """Yield pieces small enough that `n_copies` float64 copies stay in cache."""
        for rows in row_chunks(len(self), 8 * n_copies * self.n_classes):
            yield rows, self[rows]

    def _floats(self, dtype: DTypeLike = np.float64) -> NDArray:
        order: Any = "F" if self.n_classes == 2 else "C"
        return self.values.astype(dtype, order=order)

    def proba(self) -> NDArray:
        """Return the probabilities as given, zeros included."""
        if self.is_logits:
            return softmax(self._floats())
        return normalize_rows(self.values)

    def raw_log_proba(self) -> NDArray:
        """Return the log-probabilities as given, with -inf for a zero."""
        if not self.is_logits:
            with np.errstate(divide="ignore"):
                return np.log(self.proba())
        logits = self._floats()
        if self.has_zeros:
            logits = np.where(logits < -LARGEST_LOGIT, -np.inf, logits)
        return log_softmax(logits)

    def logits(self, dtype: DTypeLike = np.float64) -> NDArray:
        """Return finite logits: as given if they are, else log-probabilities."""
        if self.is_logits and not (self.has_zeros or self.add_floor):
            return self._floats(dtype)
        if self.add_floor and self.log_floor > -700:
            floored = self.proba() + np.exp(self.log_floor)
            return np.log(floored).astype(dtype, copy=False)
        logits = self.raw_log_proba()
        if self.add_floor:
            return np.logaddexp(logits, self.log_floor).astype(dtype, copy=False)
        if self.has_zeros:
            is_zero = np.isneginf(logits)
            # A zero must stay below the row's other scores, however small they are.
            least = np.where(is_zero, 0, logits).min(axis=1, keepdims=True)
            floor = np.minimum(least - 1, self.log_floor)
            if self.is_logits:
                logits = self._floats()
                floor += row_max(logits)
            logits = np.where(is_zero, floor, logits)
        return logits.astype(dtype, copy=False)

    def log_proba(self) -> NDArray:
        """Return finite log-probabilities."""
        return log_softmax(self.logits())

    def log_odds(self) -> NDArray:
        """Return each class's log-odds against the rest, without forming 1 - p."""
        logs = self.logits()
        if self.n_classes == 2:
            return (_SIGNS * (logs[:, 1] - logs[:, 0])).T
        total: Any
        if self.is_logits:
            logs -= row_max(logs)
            rest = np.exp(logs)
            total = row_sum(rest)
        else:
            # Using the nominal total keeps equal probabilities exactly tied.
            rest = np.exp(logs)
            total = 1 + self.add_floor * self.n_classes * np.exp(self.log_floor)
        rest = np.subtract(total, rest, out=rest)
        # The subtraction cancels for a sure class, so there the others are added up.
        is_sure = rest < 1e-3
        rest = np.maximum(rest, 1e-3, out=rest)
        rest = np.log(rest, out=rest)
        logs -= replace_where(
            is_sure, rest, _log_sum_of_others, logs, is_sure, copy=False
        )
        return logs


def _log_sum_of_others(logs: NDArray, is_left_out: NDArray) -> NDArray:
    """Return each row's log-sum-exp without the entries in a mask, as a column."""
    others = np.where(is_left_out, -np.inf, logs)
    top = row_max(others)
    return top + np.log(row_sum(np.exp(others - top)))


def any_zero(values: NDArray, is_logits: bool) -> bool:
    """Say whether any checked score may stand for a probability of 0."""
    if is_traced(values):
        return True
    return bool(values.min() < -LARGEST_LOGIT if is_logits else values.min() <= 0)


def as_two_columns(values: NDArray, is_logits: bool, has_zeros: bool) -> NDArray:
    """Write the scores of two classes in one way, from one column or two."""
    if not is_logits:
        return normalize_rows(values.astype(values.dtype, order="F", copy=False))
    # Centred logits make the three ways to write two classes, and both orders of
    # the labels, the same.
    second = values[:, -1].astype(np.float64)
    if values.shape[1] == 2:
        second -= values[:, 0]
    values = (_HALVES * second).T
    if has_zeros:
        values = np.where(values > LARGEST_LOGIT / 4, 0.0, values)
        values = np.where(values < -LARGEST_LOGIT / 4, -np.inf, values)
    return values


def join_scores(parts: list[Scores]) -> Scores:
    """Stack scores that are read alike."""
    if len(parts) == 1:
        return parts[0]
    return replace(
        parts[0],
        values=np.concatenate([part.values for part in parts]),
        has_zeros=any(part.has_zeros for part in parts),
    )
