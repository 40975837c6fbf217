"""Inductive Venn-Abers prediction."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from ._core.binary import BinaryProblems
from ._core.checks import check_tables
from ._core.docs import fill_docstring
from ._core.one_vs_rest import OneVsRestCalibrator
from ._core.scores import Scores
from ._core.steps import Step, Table


def _with_one_more_positive(total: NDArray, positive: NDArray) -> NDArray:
    """Return the isotonic value of a new positive in each gap between the scores.

    In the cumulative diagram, the new row moves the points to its left by (-1, -1).
    Its value is the steepest tangent from one of those to the convex minorant on the
    right, and such a tangent always touches a corner of the original minorant.
    """
    x, y = np.r_[0, np.cumsum(total)], np.r_[0, np.cumsum(positive)]
    fit = isotonic_regression(positive / total, weights=total)
    corners = fit.blocks
    onward = np.r_[fit.x[corners[:-1]], np.inf]
    corner_x, corner_y = x[corners], y[corners]

    # Bisect, for all points at once, for the corner after which the minorant rises
    # faster than the line that reaches it.
    low = np.repeat(np.arange(len(corners)), np.diff(corners, prepend=-1))
    high = np.full(len(x), len(corners) - 1)
    for _ in range(len(corners).bit_length()):
        middle = (low + high) >> 1
        # The new row is added last, or huge weights would absorb it.
        run, rise = corner_x[middle] - x + 1, corner_y[middle] - y + 1
        is_past = onward[middle] * run >= rise
        high = np.where(is_past, middle, high)
        low = np.where(is_past, low, middle + 1)
    slope = (corner_y[high] - y + 1) / (corner_x[high] - x + 1)
    return np.minimum(np.maximum.accumulate(slope), 1)


def _point_table(
    thresholds: NDArray, lower: NDArray, upper: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the edges at which the prediction changes, and its values.

    A score equal to a threshold pools with it: from above as a negative, and from
    below as a positive. So each threshold is a piece of its own.
    """
    edges = np.column_stack([np.nextafter(thresholds, -np.inf), thresholds]).ravel()
    lower, upper = lower.repeat(2)[1:], upper.repeat(2)[:-1]
    values = upper / (1 - lower + upper)
    changes = values[1:] != values[:-1]
    return edges[changes], values[np.r_[True, changes]]


@fill_docstring
class VennAbers(OneVsRestCalibrator):
    """Calibrate by isotonic regression with the new row added under either label.

    The two results ``p0 <= p1`` form an interval that is wide where calibration rows
    are few, so this calibrator has the credal methods too. It predicts
    ``p1 / (1 - p0 + p1)``. The method's validity guarantee is for two classes and a
    frozen or precomputed source. For more classes the one-vs-rest intervals are
    widened to hold the normalised prediction.

    Parameters
    ----------
    %(estimator)s
    %(shared)s
    %(common)s

    Attributes
    ----------
    thresholds_ : list of ndarray
        For each map, the log-odds at which a bound changes.
    lower_values_, upper_values_ : list of ndarray
        For each map, `p0` and `p1` below, between and above the thresholds.
    %(map_index)s
    %(attributes)s

    References
    ----------
    V. Vovk, I. Petej and V. Fedorova, "Large-scale probabilistic predictors with and
    without guarantees of validity", NeurIPS 2015.

    Examples
    --------
    >>> from skcredal import VennAbers
    >>> model = VennAbers("logits").fit([-2.0, -1.0, 1.0, 2.0], [0, 0, 1, 1])
    >>> model.predict_interval([3.0])[0, 1].round(2)
    array([0.67, 1.  ])
    """

    _is_step = True
    _has_intervals = True

    def _fit_binary(self, problems: BinaryProblems) -> None:
        self.thresholds_, self.lower_values_, self.upper_values_ = [], [], []
        for problem in problems.sorted():
            score, total, positive = problem.distinct()
            mirrored = _with_one_more_positive(total[::-1], (total - positive)[::-1])
            lower, upper = 1 - mirrored[::-1], _with_one_more_positive(total, positive)
            # Most scores change neither bound, and so no prediction.
            is_kept = np.r_[True, (np.diff(lower) != 0) | (np.diff(upper) != 0)]
            self.thresholds_.append(score[is_kept[1:]])
            self.lower_values_.append(lower[is_kept])
            self.upper_values_.append(upper[is_kept])

    def _tables(self) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        return zip(
            self.thresholds_, self.lower_values_, self.upper_values_, strict=True
        )

    def _describe_binary(self) -> Step:
        tables = (_point_table(*table) for table in self._tables())
        edges, values = zip(*tables, strict=True)
        return Table.constant(edges, values, self.map_index_)

    def _describe_intervals(self) -> Step:
        """Return the step from the scores, twice side by side, to `p0` and `p1`."""
        # A negative at a threshold pools with it from above.
        below = [np.nextafter(edges, -np.inf) for edges in self.thresholds_]
        return Table.constant(
            [*below, *self.thresholds_],
            [*self.lower_values_, *self.upper_values_],
            np.r_[self.map_index_, self.map_index_ + len(below)],
        )

    def _apply_intervals(
        self, scores: Scores, proba: NDArray
    ) -> tuple[NDArray, NDArray]:
        score = self._describe_scores(scores.n_classes)(scores)
        bounds = self._steps(self._describe_intervals)(np.hstack([score, score]))
        lower, upper = bounds[:, : score.shape[1]], bounds[:, score.shape[1] :]
        if scores.n_classes == 2:
            return np.hstack([1 - upper, lower]), np.hstack([1 - lower, upper])
        return lower, upper

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_tables(self, "thresholds_", "lower_values_", (0, 1))
        check_tables(self, "thresholds_", "upper_values_", (0, 1))
        if any((low > high + 1e-6).any() for _, low, high in self._tables()):
            raise ValueError("lower_values_ must not exceed upper_values_")
