"""Spline calibration."""

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline, PPoly

from .._utils.numerics import quantile_index
from ._core.binary import BinaryProblems
from ._core.checks import check_numbers
from ._core.docs import fill_docstring
from ._core.one_vs_rest import OneVsRestCalibrator
from ._core.steps import Chain, Elementwise, Step, Table
from ._solvers.logistic import LogisticData, newton
from ._solvers.temperature import NEGLIGIBLE_GAP

_N_KNOTS = 10
_PENALTIES = 10.0 ** np.arange(1, -8, -1)


def _place_knots(data: LogisticData) -> NDArray:
    """Spread each map's knots over its scores, counting both labels equally."""
    positive = data.weight * data.positive
    mass = sum(
        part / np.maximum(part.sum(axis=1, keepdims=True), 1e-300)
        for part in (positive, np.maximum(data.weight - positive, 0))
    )
    levels = np.linspace(0.005, 0.995, _N_KNOTS)
    pairs = zip(data.score, np.cumsum(mass, axis=1), strict=True)
    knots = np.array([score[quantile_index(total, levels)] for score, total in pairs])
    # A share of even spacing keeps the knots apart where scores are tied.
    span = knots[:, -1:] - knots[:, :1]
    size = np.abs(knots[:, :1])
    span = np.where(span > np.maximum(1e-9 * size, NEGLIGIBLE_GAP), span, 1 + size)
    return 0.9 * knots + 0.1 * (knots[:, :1] + span * np.linspace(0, 1, _N_KNOTS))


def _with_straight_ends(spline: PPoly, x: NDArray) -> NDArray:
    """Evaluate a natural spline, which continues as a line beyond its knots."""
    within = np.clip(x, spline.x[0], spline.x[-1])
    return spline(within) + ((x - within).T * spline(within, 1).T).T


def _basis(knots: NDArray, x: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return three matrices that act on a natural spline's values at its knots.

    They give its values at `x`, its second derivatives at the knots, and the
    quadratic form of the integral of its squared second derivative.
    """
    splines = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    second = splines(knots, 2)
    # The second derivative is linear between the knots, so Simpson's rule is exact.
    ends = np.stack([second[:-1], second[:-1] + second[1:], second[1:]])
    roughness = np.einsum("k,eki,ekj->ij", np.diff(knots) / 6, ends, ends)
    return _with_straight_ends(splines, x), second, roughness


@fill_docstring
class SplineCalibration(OneVsRestCalibrator):
    """Fit a logistic regression on a natural cubic spline of each class's log-odds.

    The penalty on the spline's curvature is chosen for each map by the Laplace
    approximation of the marginal likelihood, so little data gives Platt scaling.
    The fit pools nearby scores into at most 512 points. It need not be monotone.

    Parameters
    ----------
    %(estimator)s
    %(shared)s
    %(common)s

    Attributes
    ----------
    knots_, knot_values_ : ndarray of shape (n_maps, 10)
        The knots, and the calibrated log-odds at them.
    knot_curvatures_ : ndarray of shape (n_maps, 10)
        The spline's second derivative at the knots.
    penalty_ : ndarray of shape (n_maps,)
        The factor on half the integral of the squared second derivative.
    %(map_index)s
    %(attributes)s

    References
    ----------
    B. Lucena, "Spline-based probability calibration", 2018.

    Examples
    --------
    >>> from skcredal import SplineCalibration
    >>> model = SplineCalibration("logits").fit([-2.0, -1.0, 1.0, 2.0], [0, 0, 1, 1])
    >>> model.predict([-1.5, 1.5])
    array([0, 1])
    """

    def _fit_binary(self, problems: BinaryProblems) -> None:
        data = problems.logistic_data().binned()
        self.knots_ = _place_knots(data)
        bases = map(_basis, self.knots_, data.score)
        design, second, roughness = map(np.array, zip(*bases, strict=True))

        # In the penalty's eigenbasis the straight lines stay exactly unpenalised.
        cube = (self.knots_[:, -1] - self.knots_[:, 0]) ** 3
        stiffness, basis = np.linalg.eigh(roughness * cube[:, None, None])
        stiffness[:, :2] = 0
        design = np.ascontiguousarray((design @ basis).transpose(0, 2, 1))

        coef = np.zeros(self.knots_.shape)
        fits, evidence = [], []
        for penalty in _PENALTIES:
            prior = penalty * stiffness[:, :, None] * np.eye(_N_KNOTS)
            coef, loss, hessian = newton(
                data, lambda _, maps: design[maps], coef, prior
            )
            volume = np.linalg.slogdet(hessian)[1] - (_N_KNOTS - 2) * np.log(penalty)
            fits.append(coef)
            evidence.append(-loss - volume / 2)
        # The stiffest spline wins a near tie.
        best = np.argmax(evidence >= np.max(evidence, axis=0) - 0.05, axis=0)
        coef = np.array(fits)[best, np.arange(len(best))]
        self.penalty_ = _PENALTIES[best] * cube
        self.knot_values_ = np.einsum("mkj,mj->mk", basis, coef)
        self.knot_curvatures_ = np.einsum("mkj,mj->mk", second, self.knot_values_)

    def _describe_binary(self) -> Step:
        spline = Table.cubic(
            self.knots_, self.knot_values_, self.knot_curvatures_, self.map_index_
        )
        return Chain(spline, Elementwise("sigmoid"))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        check_numbers("knots_", self.knots_, (self._n_maps, None), is_sorted=True)
        check_numbers("knot_values_", self.knot_values_, self.knots_.shape)
        check_numbers("knot_curvatures_", self.knot_curvatures_, self.knots_.shape)
