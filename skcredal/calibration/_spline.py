"""Spline calibration."""

import numpy as np
from numpy.typing import NDArray

from .._docs import fill_docstring
from .._numerics import quantile_index, sigmoid
from ._binary import BinaryProblems
from ._logistic import LogisticData, newton
from ._one_vs_rest import OneVsRestCalibrator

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
    span = np.where(span > 1e-9 * np.abs(knots[:, :1]), span, 1 + np.abs(knots[:, :1]))
    return 0.9 * knots + 0.1 * (knots[:, :1] + span * np.linspace(0, 1, _N_KNOTS))


def _curvature(knots: NDArray) -> tuple[NDArray, NDArray]:
    """Return two matrices for each natural spline, acting on its values at the knots.

    The first gives the second derivatives there. The second is the quadratic form
    of the integral of the squared second derivative.
    """
    width = np.diff(knots, axis=1)
    slopes = np.diff(np.eye(_N_KNOTS), axis=0) / width[:, :, None]
    bends = np.diff(slopes, axis=1)
    inner = np.arange(_N_KNOTS - 2)
    overlap = np.zeros((len(knots), len(inner), len(inner)))
    overlap[:, inner, inner] = (width[:, :-1] + width[:, 1:]) / 3
    overlap[:, inner[1:], inner[:-1]] = width[:, 1:-1] / 6
    overlap[:, inner[:-1], inner[1:]] = width[:, 1:-1] / 6
    second = np.linalg.solve(overlap, bends)
    return np.pad(second, ((0, 0), (1, 1), (0, 0))), bends.transpose(0, 2, 1) @ second


def _interpolate(
    knots: NDArray, values: NDArray, second: NDArray, x: NDArray
) -> NDArray:
    """Evaluate splines that continue as straight lines beyond their knots.

    `x` is (maps, n). `values` and `second` are (maps, knots, splines), and the result
    is (maps, n, splines).
    """
    maps = np.arange(len(knots))[:, None]
    piece = np.zeros(x.shape, dtype=np.intp)
    for knot in knots.T[1:-1]:
        piece += x > knot[:, None]
    start = knots[maps, piece]
    width = (knots[maps, piece + 1] - start)[..., None]
    right = (x - start)[..., None] / width
    out = np.zeros((*x.shape, values.shape[2]))
    for share, end in ((1 - right, piece), (right, piece + 1)):
        within = np.clip(share, 0, 1)
        cubic = within * within * (3 * share - 2 * within) - share
        out += share * values[maps, end] + cubic * width**2 / 6 * second[maps, end]
    return out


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
        data = LogisticData.from_problems(problems).binned()
        self.knots_ = _place_knots(data)
        second, roughness = _curvature(self.knots_)
        unit = np.broadcast_to(np.eye(_N_KNOTS), second.shape)
        design = _interpolate(self.knots_, unit, second, data.score)

        # In the penalty's eigenbasis the straight lines stay exactly unpenalised.
        cube = (self.knots_[:, -1] - self.knots_[:, 0]) ** 3
        stiffness, basis = np.linalg.eigh(roughness * cube[:, None, None])
        stiffness[:, :2] = 0
        design = np.ascontiguousarray((design @ basis).transpose(0, 2, 1))

        coef = np.zeros(self.knots_.shape)
        fits, evidence = [], []
        for penalty in _PENALTIES:
            prior = penalty * stiffness[:, :, None] * unit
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

    def _apply_binary(self, score: NDArray) -> NDArray:
        maps = self.map_index_
        values = self.knot_values_[maps, :, None]
        second = self.knot_curvatures_[maps, :, None]
        log_odds = _interpolate(self.knots_[maps], values, second, score.T)
        return sigmoid(log_odds[:, :, 0].T)
