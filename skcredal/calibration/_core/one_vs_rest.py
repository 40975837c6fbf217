"""The base class of calibrators that fit a binary map to each class."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .base import BaseCalibrator
from .binary import BinaryProblems
from .fold_models import pool_one_vs_rest
from .scores import Scores
from .steps import (
    BothColumns,
    Chain,
    Clip,
    Elementwise,
    Mixture,
    Normalize,
    Read,
    SecondColumn,
    Step,
)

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


class OneVsRestCalibrator(BaseCalibrator):
    """Calibrate each class against the rest, then normalise each row.

    A subclass implements `_fit_binary` and `_describe_binary`.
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
        ensemble: bool = True,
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
    def _describe_binary(self) -> Step:
        """Return the steps from each column of scores to its probability."""

    def _describe_scores(self, n_classes: int) -> Step:
        """Return the steps that give the input of the binary maps."""
        steps: list[Step] = [Read("log_odds" if self._on_log_odds else "proba")]
        if n_classes == 2:
            steps.append(SecondColumn())
        if not self._on_log_odds:
            steps.append(Elementwise("round_relative"))
        elif self._is_step:
            steps.append(Elementwise("round_absolute"))
        return Chain(*steps)

    def _assign_maps(self, n_classes: int) -> NDArray:
        if n_classes == 2:
            return np.zeros(1, dtype=np.intp)
        return np.arange(n_classes) * (not self.shared)

    def _make_problems(
        self, scores: Scores, y: NDArray, weight: NDArray
    ) -> BinaryProblems:
        self.map_index_ = self._assign_maps(scores.n_classes)
        positive = np.zeros((scores.n_classes, len(y)), dtype=bool)
        positive[y, np.arange(len(y))] = True
        return BinaryProblems(
            class_major(scores, self._describe_scores(scores.n_classes)),
            positive[-len(self.map_index_) :],
            None if (weight == 1).all() else weight,
            self.map_index_,
        )

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        self._fit_binary(self._make_problems(scores, y, weight))

    def _describe_bounds(self) -> Step:
        """Return the step that keeps probabilities off 0 and 1."""
        return Clip()

    def _describe_one_vs_rest(self) -> Step:
        n_classes = len(self.classes_)
        return Chain(
            self._describe_scores(n_classes),
            self._describe_binary(),
            BothColumns() if n_classes == 2 else Chain(),
            self._describe_bounds(),
        )

    def _describe_map(self) -> Step:
        values = self._describe_one_vs_rest()
        if len(self.classes_) == 2:
            return values
        if self._is_step:
            # Steps tie whole classes; the raw probabilities then keep their order.
            values = Mixture([Read("proba"), values], [_TIE_BREAK, 1])
        return Chain(Normalize(values, Read("proba")), self._describe_bounds())

    def _one_vs_rest(self, scores: Scores) -> NDArray:
        return self._steps(self._describe_one_vs_rest)(scores)

    @property
    def _n_maps(self) -> int:
        return int(self.map_index_.max()) + 1

    def _check_loaded(self) -> None:
        index, n_classes = self.map_index_, len(self.classes_)
        if (
            index.dtype.kind != "i"
            or index.shape != (n_classes if n_classes > 2 else 1,)
            or not 0 <= index.min() <= index.max() < len(index)
        ):
            raise ValueError("map_index_ must give the number of each class's map")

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
        self._check_fitted()
        return self._map_scores(X, self._one_vs_rest, pool_one_vs_rest)
