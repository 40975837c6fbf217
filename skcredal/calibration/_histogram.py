"""Histogram binning."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.numerics import round_off_noise
from .._utils.sklearn_compat import StrOptions
from ._core.base import BaseCalibrator
from ._core.binary import BinaryProblems, SortedProblem
from ._core.bins import BinningCalibrator
from ._core.docs import fill_docstring


@fill_docstring
class HistogramBinning(BinningCalibrator):
    """Replace each class's probability by the rate of positives in its bin.

    The rate is smoothed by one pseudo-row, and an empty bin gives its midpoint.

    Parameters
    ----------
    %(estimator)s
    n_bins : int, default=15
        The number of bins. Tied scores can leave fewer bins of equal mass.
    strategy : {"uniform", "quantile"}, default="uniform"
        Bins of equal size or of equal mass. With many classes, equal mass spends
        nearly all bins on tiny probabilities; prefer :class:`IMaxBinning` there.
    %(shared)s
    %(scaler)s
    %(common)s

    Attributes
    ----------
    bin_edges_ : list of ndarray
        For each map, the probabilities between its bins. A bin holds its upper edge.
    bin_values_ : list of ndarray
        For each map, the output of each bin.
    %(map_index)s
    %(attributes)s

    References
    ----------
    B. Zadrozny and C. Elkan, "Obtaining calibrated probability estimates from decision
    trees and naive Bayesian classifiers", ICML 2001.

    Examples
    --------
    >>> from skcredal import HistogramBinning
    >>> model = HistogramBinning("probabilities", n_bins=2)
    >>> model.fit([0.1, 0.2, 0.3, 0.8], [0, 0, 1, 1]).bin_values_
    [array([0.3125, 0.875 ])]
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BinningCalibrator._parameter_constraints,
        "strategy": [StrOptions({"uniform", "quantile"})],
    }
    _on_log_odds = False

    def __init__(
        self,
        estimator: Any,
        *,
        n_bins: int = 15,
        strategy: str = "uniform",
        shared: bool = False,
        scaler: BaseCalibrator | None = None,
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
            shared=shared,
        )
        self.n_bins = n_bins
        self.strategy = strategy
        self.scaler = scaler

    def _place_edges(self, problem: SortedProblem) -> NDArray:
        edges = np.unique(problem.quantiles(np.arange(1, self.n_bins) / self.n_bins))
        return edges[edges < problem.score[-1]]

    def _fit_binary(self, problems: BinaryProblems) -> None:
        if self.strategy == "quantile":
            super()._fit_binary(problems)
            return
        # Edges that are known beforehand spare the sort.
        edges = round_off_noise(np.arange(1, self.n_bins) / self.n_bins)
        maps = range(problems.n_maps)
        self.bin_edges_ = [edges.copy() for _ in maps]
        self.bin_values_ = [self._rates(edges, *problems.count(m, edges)) for m in maps]
