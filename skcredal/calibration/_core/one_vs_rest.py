"""The base class of calibrators that fit a binary map to each class."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._utils.numerics import (
    SMALLEST,
    clip_proba,
    round_off_absolute_noise,
    round_off_noise,
    row_sum,
)
from .base import BaseCalibrator
from .binary import BinaryProblems
from .scores import Scores

_TIE_BREAK = 1e-6


def class_major(scores: Scores, view: Callable[[Scores], NDArray]) -> NDArray:
    """Return a view of all the scores with a row for each column of the view."""
    out = np.empty((scores.n_classes if scores.n_classes > 2 else 1, len(scores)))
    for rows, chunk in scores.chunks():
        out[:, rows] = view(chunk).T
    return out


def own_columns(values: NDArray) -> NDArray:
    """Keep the columns that have a map: all, or the second of two."""
    return values[:, 1:] if values.shape[1] == 2 else values


def both_columns(values: NDArray) -> NDArray:
    """Undo `own_columns` for probabilities."""
    return np.hstack([1 - values, values]) if values.shape[1] == 1 else values


class OneVsRestCalibrator(BaseCalibrator):
    """Calibrate each class against the rest, then normalise each row.

    A subclass implements `_fit_binary` and `_apply_binary`.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BaseCalibrator._parameter_constraints,
        "shared": ["boolean"],
    }
    # Whether the map reads log-odds or probabilities, and whether it is a staircase.
    _on_log_odds = True
    _is_step = False

    def __init__(
        self,
        estimator: Any,
        *,
        shared: Any = False,
        cv: Any = 5,
        ensemble: bool = False,
        classes: ArrayLike | None = None,
        response_method: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            estimator,
            cv=cv,
            ensemble=ensemble,
            classes=classes,
            response_method=response_method,
            n_jobs=n_jobs,
        )
        self.shared = shared

    @abstractmethod
    def _fit_binary(self, problems: BinaryProblems) -> None:
        """Fit one map for each index in `problems.map_index`."""

    @abstractmethod
    def _apply_binary(self, score: NDArray) -> NDArray:
        """Map scores of shape (n_samples, n_columns) to probabilities."""

    def _binary_scores(self, scores: Scores) -> NDArray:
        if not self._on_log_odds:
            return round_off_noise(own_columns(scores.proba()))
        log_odds = own_columns(scores.log_odds())
        if self._is_step:
            return round_off_absolute_noise(log_odds)
        return log_odds

    def _assign_maps(self, n_classes: int) -> NDArray:
        if n_classes == 2:
            return np.zeros(1, dtype=np.intp)
        return np.arange(n_classes) * (not self.shared)

    def _make_problems(
        self, scores: Scores, y: NDArray, weight: NDArray
    ) -> BinaryProblems:
        self.map_index_ = self._assign_maps(scores.n_classes)
        return BinaryProblems(
            class_major(scores, self._binary_scores),
            y == np.arange(scores.n_classes)[-len(self.map_index_) :, None],
            None if (weight == 1).all() else weight,
            self.map_index_,
        )

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        self._fit_binary(self._make_problems(scores, y, weight))

    def _each_map(
        self, score: NDArray, function: Callable[[int, NDArray], NDArray]
    ) -> NDArray:
        """Apply ``function(map, column)`` to each column of the scores."""
        if not self.map_index_.any():
            return function(0, score)
        columns = zip(self.map_index_.tolist(), score.T.copy(), strict=True)
        return np.array([function(index, column) for index, column in columns]).T

    def _bounded(self, proba: NDArray) -> NDArray:
        return clip_proba(proba)

    def _one_vs_rest(self, scores: Scores) -> NDArray:
        return self._bounded(
            both_columns(self._apply_binary(self._binary_scores(scores)))
        )

    def _apply_map(self, scores: Scores) -> NDArray:
        values = np.ascontiguousarray(self._one_vs_rest(scores))
        if scores.n_classes == 2:
            return values
        if self._is_step:
            # Steps tie whole classes; the raw probabilities then keep their order.
            values += _TIE_BREAK * scores.proba()
        is_empty = row_sum(values)[:, 0] < 2 * SMALLEST * scores.n_classes
        if is_empty.any():
            values[is_empty] = scores[is_empty].proba()
        return self._bounded(values / row_sum(values))

    def predict_one_vs_rest(self, X: Any) -> NDArray:
        """Predict each class against the rest, before the rows are normalised.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            Input as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The output of each class's map. Rows need not sum to 1.
        """
        return self._map_scores(X, self._one_vs_rest)
