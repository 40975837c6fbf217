"""The base class of calibrators that give each bin of scores one value."""

from abc import abstractmethod
from numbers import Integral
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ..._utils.sklearn_compat import Interval
from .base import BaseCalibrator
from .binary import BinaryProblems, SortedProblem
from .checks import check_tables
from .inner import InnerData, check_on_logits, raw_logits
from .one_vs_rest import OneVsRestCalibrator, class_major, own_columns
from .scores import Scores
from .steps import Step, Table


class StepCalibrator(OneVsRestCalibrator):
    """Look up `bin_values_` by `bin_edges_`; a bin holds its upper edge."""

    _is_step = True

    @abstractmethod
    def _fit_table(self, problem: SortedProblem) -> tuple[NDArray, NDArray]:
        """Return the inner edges of one map, and the value of each bin."""

    def _fit_binary(self, problems: BinaryProblems) -> None:
        tables = [self._fit_table(problem) for problem in problems.sorted()]
        self.bin_edges_, self.bin_values_ = map(list, zip(*tables, strict=True))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_tables(self, "bin_edges_", "bin_values_")

    def _describe_binary(self) -> Step:
        return Table.constant(self.bin_edges_, self.bin_values_, self.map_index_)


class BinningCalibrator(StepCalibrator):
    """Place `n_bins` bins, and fill them with rates of positives or from a scaler."""

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **OneVsRestCalibrator._parameter_constraints,
        "n_bins": [Interval(Integral, 1, None, closed="left")],
        "scaler": [BaseCalibrator, None],
    }
    n_bins: int
    scaler: BaseCalibrator | None

    @abstractmethod
    def _place_edges(self, problem: SortedProblem) -> NDArray:
        """Return the inner edges of one map, strictly increasing."""

    def _check_options(self, n_classes: int) -> None:
        if self.scaler is not None:
            check_on_logits(self.scaler, "scaler")

    def _fit_table(self, problem: SortedProblem) -> tuple[NDArray, NDArray]:
        edges = self._place_edges(problem)
        total, positive = np.diff(problem.up_to(np.r_[-np.inf, edges, np.inf]))
        return edges, self._rates(edges, total, np.minimum(positive, total))

    def _rates(self, edges: NDArray, total: NDArray, positive: NDArray) -> NDArray:
        """Return each bin's smoothed rate of positives, given their weights."""
        limits = np.r_[0, expit(edges) if self._on_log_odds else edges, 1]
        middle = (limits[:-1] + limits[1:]) / 2
        # One pseudo-row sits at the midpoint, but no nearer to 0 or 1 than with
        # equal sizes: the raw scores may be the very thing that is overconfident.
        prior = np.clip(middle, 0.5 / self.n_bins, 1 - 0.5 / self.n_bins)
        return np.where(total > 0, (positive + prior) / (total + 1), middle)

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        problems = self._make_problems(scores, y, weight)
        self._fit_binary(problems)
        if self.scaler is None:
            return
        scaler = InnerData.build(scores, y, weight).fit(self.scaler)
        scaled = class_major(
            scores, lambda chunk: own_columns(scaler.predict_proba(raw_logits(chunk)))
        )
        mass = [np.zeros((2, len(values))) for values in self.bin_values_]
        for index, score, proba in zip(
            self.map_index_, problems.score, scaled, strict=True
        ):
            bins = np.searchsorted(self.bin_edges_[index], score)
            for row, amount in zip(mass[index], (weight, weight * proba), strict=True):
                row += np.bincount(bins, amount, len(row))
        for values, (total, expected) in zip(self.bin_values_, mass, strict=True):
            np.divide(expected, total, out=values, where=total > 0)
