"""Isotonic calibration."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import isotonic_regression
from scipy.special import logit

from .._utils.numerics import LARGEST, SMALLEST, clip_proba
from .._utils.sklearn_compat import StrOptions
from ._core.binary import BinaryProblems, SortedProblem
from ._core.checks import check_tables
from ._core.docs import fill_docstring
from ._core.one_vs_rest import OneVsRestCalibrator
from ._core.steps import Chain, Clip, Elementwise, Mixture, Step, Table

# Beyond the outer knots the map rises just enough to keep the scores' order.
_TAIL_SLOPE = 1e-3


def _points(
    score: NDArray, positive: NDArray, weight: NDArray | None, is_step: bool
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the distinct scores in order, with their weights and positive weights.

    The negatives below every positive always end up in one block. With many classes
    they are nearly all rows, so they are not sorted but become one point: at their
    largest score, which bounds a step, or else at their mean.
    """
    is_low = score < score[positive].min(initial=score.max())
    if 2 * np.count_nonzero(is_low) < len(score):
        return SortedProblem(score, positive, weight).distinct()
    low, rest = score[is_low], np.flatnonzero(~is_low)
    if weight is None:
        total, mean = len(low), low.mean()
    else:
        mean, total = np.average(low, weights=weight[is_low], returned=True)
        weight = weight[rest]
    points = SortedProblem(score[rest], positive[rest], weight).distinct()
    first = [[low.max() if is_step else mean], [total], [0]]
    score, totals, positives = np.concatenate([first, points], axis=1)
    return score, totals, positives


def _steps(
    score: NDArray, total: NDArray, positive: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the edges between the blocks of the regression, and their values."""
    fit = isotonic_regression(positive / total, weights=total)
    starts = fit.blocks[:-1]
    return (score[starts[1:] - 1] + score[starts[1:]]) / 2, np.clip(fit.x[starts], 0, 1)


def _centers(
    score: NDArray, total: NDArray, positive: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the mean score of each block, and its strictly rising value."""
    moment = score * total
    padded = total.copy()
    # Half a contrary row at each end keeps the values off 0 and 1.
    positive[0] += 0.5
    padded[0] += 0.5
    padded[-1] += 0.5
    fit = isotonic_regression(positive / padded, weights=padded)
    starts = fit.blocks[:-1]
    starts = starts[np.diff(fit.x[starts], prepend=-1) > 1e-12]
    centers = np.add.reduceat(moment, starts) / np.add.reduceat(total, starts)
    return centers, clip_proba(fit.x[starts])


@fill_docstring
class IsotonicCalibration(OneVsRestCalibrator):
    """Fit the best non-decreasing map to each class.

    Parameters
    ----------
    %(estimator)s
    interpolation : {"linear", "step"}, default="linear"
        ``"step"`` is the isotonic regression itself, which ties scores and can give
        exactly 0 or 1. ``"linear"`` joins the centres of its blocks by straight lines
        in log-odds, which keeps the scores' order and stays inside (0, 1).
    %(shared)s
    %(common)s

    Attributes
    ----------
    thresholds_ : list of ndarray
        For each map, log-odds of the input: the blocks' centres, or with ``"step"``
        the edges between blocks.
    values_ : list of ndarray
        For each map, the probability of each block.
    %(map_index)s
    %(attributes)s

    References
    ----------
    B. Zadrozny and C. Elkan, "Transforming classifier scores into accurate multiclass
    probability estimates", KDD 2002.

    Examples
    --------
    >>> from skcredal import IsotonicCalibration
    >>> scores, y = [0, 0.25, 0.25, 0.5, 0.75], [0, 0, 1, 0, 1]
    >>> model = IsotonicCalibration("probabilities", interpolation="step")
    >>> model.fit(scores, y).predict_proba(scores)[:, 1].round(2)
    array([0.  , 0.33, 0.33, 0.33, 1.  ])
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **OneVsRestCalibrator._parameter_constraints,
        "interpolation": [StrOptions({"linear", "step"})],
    }
    _is_step = True

    def __init__(
        self,
        estimator: Any,
        *,
        interpolation: str = "linear",
        shared: bool = False,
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
        self.interpolation = interpolation

    def _fit_binary(self, problems: BinaryProblems) -> None:
        is_step = self.interpolation == "step"
        fit = _steps if is_step else _centers
        tables = [fit(*_points(*problem, is_step)) for problem in problems.each()]
        self.thresholds_, self.values_ = map(list, zip(*tables, strict=True))

    def _describe_bounds(self) -> Step:
        return Chain() if self.interpolation == "step" else Clip()

    def _describe_binary(self) -> Step:
        if self.interpolation == "step":
            return Table.constant(self.thresholds_, self.values_, self.map_index_)
        log_odds = [logit(values) for values in self.values_]
        line = Table.linear(self.thresholds_, log_odds, self.map_index_)
        ends = np.array([knots[[0, -1]] for knots in self.thresholds_])
        beyond = Mixture([Clip(*ends[self.map_index_].T), Chain()], [-1, 1])
        tail = Chain(beyond, Elementwise("arcsinh"))
        return Chain(Mixture([tail, line], [_TAIL_SLOPE, 1]), Elementwise("sigmoid"))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if self.interpolation == "step":
            check_tables(self, "thresholds_", "values_", (0, 1))
        else:
            check_tables(self, "thresholds_", "values_", (SMALLEST, LARGEST), 0)
