"""Beta calibration."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from .._utils.numerics import softplus
from ._core.binary import BinaryProblems
from ._core.checks import NON_NEGATIVE, check_numbers
from ._core.docs import fill_docstring
from ._core.one_vs_rest import OneVsRestCalibrator
from ._core.steps import Affine, Chain, Elementwise, Mixture, Step
from ._solvers.logistic import fit_logistic


def _features(free: tuple[int, int], log_odds: NDArray, maps: NDArray) -> NDArray:
    """Return ln p, -ln(1 - p) and 1; a coefficient that is not free gets zeros."""
    design = np.ones((len(log_odds), 3, log_odds.shape[1]))
    surprise = softplus(log_odds)
    np.multiply(log_odds - surprise, free[0], out=design[:, 0])
    np.multiply(surprise, free[1], out=design[:, 1])
    return design


@fill_docstring
class BetaCalibration(OneVsRestCalibrator):
    """Fit ``sigmoid(a * ln(p) - b * ln(1 - p) + c)`` to each class, with a, b >= 0.

    Unlike Platt scaling, it can bend the two ends of the scale differently. The
    labels are smoothed in the same way.

    Parameters
    ----------
    %(estimator)s
    %(shared)s
    %(common)s

    Attributes
    ----------
    coef_ : ndarray of shape (n_maps, 2)
        The coefficients `a` and `b` of each map.
    intercept_ : ndarray of shape (n_maps,)
        The intercept `c` of each map.
    %(map_index)s
    %(attributes)s

    References
    ----------
    M. Kull, T. Silva Filho and P. Flach, "Beta calibration: a well-founded and easily
    implemented improvement on logistic calibration for binary classifiers",
    AISTATS 2017.

    Examples
    --------
    >>> from skcredal import BetaCalibration
    >>> model = BetaCalibration("probabilities").fit([0.1, 0.3, 0.7, 0.9], [0, 0, 1, 1])
    >>> model.predict([0.2, 0.8])
    array([0, 1])
    """

    def _fit_binary(self, problems: BinaryProblems) -> None:
        data = problems.logistic_data()
        coarse = data.binned()
        coef = fit_logistic(data, coarse, partial(_features, (1, 1)), 3).coef

        # The loss is convex, so a map that breaks a bound has its optimum on one of
        # the faces a = 0 and b = 0, or else on both.
        broken = np.flatnonzero((coef[:, :2] < 0).any(axis=1))
        best = np.full(len(coef), np.inf)
        for free in ((0, 1), (1, 0), (0, 0)):
            maps = broken if any(free) else broken[np.isinf(best[broken])]
            if len(maps):
                fit = fit_logistic(data, coarse, partial(_features, free), 3, maps)
                wins = (fit.coef[:, :2] >= 0).all(axis=1) & (fit.loss < best[maps])
                coef[maps[wins]], best[maps[wins]] = fit.coef[wins], fit.loss[wins]
        self.coef_, self.intercept_ = coef[:, :2].copy(), coef[:, 2].copy()

    def _describe_binary(self) -> Step:
        # For the log-odds s, -ln(1 - p) is softplus(s) and ln(p) is s - softplus(s).
        a, b = self.coef_[self.map_index_].T
        line = Affine(a, self.intercept_[self.map_index_])
        bend = Chain(Elementwise("softplus"), Affine(b - a))
        return Chain(Mixture([line, bend], [1, 1]), Elementwise("sigmoid"))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_numbers("coef_", self.coef_, (self._n_maps, 2), NON_NEGATIVE)
        check_numbers("intercept_", self.intercept_, (self._n_maps,))
