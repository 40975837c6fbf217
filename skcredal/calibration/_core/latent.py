"""Fitting the latent function of Gaussian process calibration to scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from ..._utils.chunks import stack_chunks
from ..._utils.numerics import softmax, weighted_quantile
from ..._utils.warnings import quiet
from .._solvers.gaussian_process import (
    N_CELLS,
    GridData,
    Posterior,
    fit_mode,
    kernel_tables,
    maximize,
)
from .._solvers.logistic import fit_line
from .._solvers.temperature import NEGLIGIBLE_GAP, fit_temperature, logit_gap_moments
from .binary import BinaryProblems
from .scores import Scores
from .steps import Step

# Length scales to try, in units of the distance between inducing points.
_LENGTH_SCALES = (6.0, 3.0, 1.5, 1.0)
# The domain and the kernel are chosen on at most about this many scores.
_SEARCH_SIZE = 2**20
# The stored tables keep every 8th cell and are interpolated.
_STRIDE = 8
# Bounds the intercept's standard error where the rows say nothing about it.
_LARGEST_INTERCEPT_ERROR = 3.0
# More weight than this would make the posterior covariance singular in float64.
_LARGEST_WEIGHT = 1e8


class PriorMean(NamedTuple):
    """The line that the latent function falls back to."""

    temperature: float
    intercept: float
    """Added to the second of two classes; 0 for more."""
    error: NDArray
    """A factor of the covariance of ``1 / temperature`` and `intercept`."""


class LatentFit(NamedTuple):
    """The posterior, tabulated evenly over `domain`."""

    temperature: float
    domain: NDArray
    posterior: Posterior
    mean: NDArray
    factor: NDArray
    intercept: float
    intercept_factor: NDArray


def temperature_prior(scores: Scores, y: NDArray, weight: NDArray) -> PriorMean:
    """Fit temperature scaling."""
    with quiet():
        temperature = fit_temperature(scores, y, weight)
    variance = logit_gap_moments(scores, y, 1 / temperature)[2]
    error = 1 / np.sqrt(max(weight @ variance, 0) + temperature**2)
    return PriorMean(temperature, 0.0, np.array([[error], [0.0]]))


def platt_prior(margin: NDArray, y: NDArray, weight: NDArray) -> PriorMean:
    """Fit Platt scaling, with a positive slope, to the margins of two classes."""
    margin = np.where(np.abs(margin) < NEGLIGIBLE_GAP, 0, margin)
    problem = BinaryProblems(margin[None], y[None] == 1, weight, np.zeros(1, np.intp))
    (slope,), (intercept,) = fit_line(problem.logistic_data())
    size = np.average(np.abs(margin), weights=weight) or 1.0
    if slope * size < 1e-4:
        slope, intercept = 1e-4 / size, logit((weight @ y + 1) / (weight.sum() + 2))
    # Around the margins' centre of curvature the two errors are independent.
    log_odds = slope * margin + intercept
    curvature = weight * expit(log_odds) * expit(-log_odds)
    total = curvature.sum() + _LARGEST_INTERCEPT_ERROR**-2
    center = curvature @ margin / total
    slope_error = 1 / np.sqrt(curvature @ (margin - center) ** 2 + slope**-2)
    error = np.array([[slope_error, 0], [-center * slope_error, total**-0.5]])
    return PriorMean(float(1 / slope), float(intercept), error)


@dataclass(frozen=True)
class LatentModel:
    """The options of a Gaussian process calibrator that bear on its fit.

    Attributes
    ----------
    inputs : the steps from scores to what the latent function reads.
    is_linear : whether those inputs are logits, up to a shift of each row.
    n_inducing : the number of inducing points.
    is_full : whether the covariances between a row's scores are kept.
    """

    inputs: Step
    is_linear: bool
    n_inducing: int
    is_full: bool

    def _fit_prior(self, scores: Scores, y: NDArray, weight: NDArray) -> PriorMean:
        chunks = (self.inputs(chunk) for _, chunk in scores.chunks())
        if scores.n_classes == 2:
            margin = stack_chunks((x[:, 1] - x[:, 0] for x in chunks), len(y))
            return platt_prior(margin, y, weight)
        if not self.is_linear:
            scores = Scores(stack_chunks(chunks, len(y)), is_logits=True)
        return temperature_prior(scores, y, weight)

    def _find_domain(
        self, prior: PriorMean, scores: Scores, y: NDArray, weight: NDArray
    ) -> NDArray:
        """Return the range of the inputs that bear on the likelihood."""
        x = np.ascontiguousarray(self.inputs(scores))
        logits = x / prior.temperature
        logits[:, -1] += prior.intercept
        mass = softmax(logits)
        mass[np.arange(len(y)), y] += 1
        mass *= weight[:, None]
        matters = mass > 1e-9 * weight[:, None]
        low, high = weighted_quantile(
            x[matters], mass[matters], np.array([5e-4, 1 - 5e-4])
        )
        has_width = high - low > max(1e-9 * abs(low), NEGLIGIBLE_GAP)
        return np.array([low, high if has_width else low + 1 + abs(low)])

    def _on_grid(
        self,
        prior: PriorMean,
        domain: NDArray,
        scores: Scores,
        y: NDArray,
        weight: NDArray,
    ) -> GridData:
        is_large = scores.values.size > 2 * _SEARCH_SIZE
        mean = np.empty(scores.values.shape, np.float32 if is_large else np.float64)
        cell = np.empty(scores.values.shape, np.int16)
        low, high = domain
        for rows, chunk in scores.chunks():
            x = self.inputs(chunk)
            mean[rows] = x / prior.temperature
            position = (x - low) * ((N_CELLS - 1) / (high - low))
            cell[rows] = np.clip(position, 0, N_CELLS - 1, out=position) + 0.5
        has_intercept = scores.n_classes == 2
        if has_intercept:
            mean[:, 1] += prior.intercept
            cell[:, 1] += N_CELLS
        return GridData(mean, cell, y, weight, has_intercept)

    def _choose_kernel(self, data: GridData) -> Posterior:
        """Return the mode under the best kernel; the smoothest wins a near tie."""
        modes: list[Posterior] = []
        for factor in _LENGTH_SCALES:
            start = modes[-1] if modes else None
            length_scale = factor / self.n_inducing
            modes.append(
                fit_mode(data, self.n_inducing, length_scale, self.is_full, start)
            )
        top = max(mode.objective for mode in modes)
        return next(mode for mode in modes if mode.objective >= top - 1e-3)

    def fit(self, scores: Scores, y: NDArray, weight: NDArray) -> LatentFit:
        """Fit the prior mean, then the kernel, then the variational posterior."""
        weight = weight * min(1, _LARGEST_WEIGHT / weight.sum())
        prior = self._fit_prior(scores, y, weight)
        stride = max(1, min(scores.values.size // _SEARCH_SIZE, len(y) // 2000))
        sample = scores[::stride], y[::stride], weight[::stride]
        domain = self._find_domain(prior, *sample)
        data = self._on_grid(prior, domain, *sample)
        start = self._choose_kernel(data)
        if stride > 1:
            data = self._on_grid(prior, domain, scores, y, weight)
        return self._tabulate(prior, domain, maximize(data, self.is_full, start))

    def _tabulate(
        self, prior: PriorMean, domain: NDArray, posterior: Posterior
    ) -> LatentFit:
        tables = kernel_tables(self.n_inducing, posterior.length_scale)
        features, residual = (posterior.amplitude * t[::_STRIDE] for t in tables)
        # The mean and the covariance's factor, for the inducing values and for the
        # change of the intercept, if there is one.
        both = np.column_stack(
            [posterior.mean, np.linalg.cholesky(posterior.covariance)]
        )
        table = features @ both[: self.n_inducing]
        change = posterior.amplitude * both[self.n_inducing :].sum(axis=0)
        # The prior mean is an estimate too. Without its error, few rows would give a
        # tiny amplitude and so the narrowest intervals.
        ramp = np.ptp(domain) * np.linspace(-0.5, 0.5, len(table))
        factor = np.column_stack(
            [table[:, 1:], residual, np.outer(ramp, prior.error[0])]
        )
        intercept_factor = np.r_[change[1:], 0 * residual[0], prior.error[1]]
        # Directions of the intercept alone follow its sign, so that swapping the two
        # labels mirrors each sample.
        intercept_factor[~factor.any(axis=0)] *= np.copysign(1, prior.intercept)
        return LatentFit(
            prior.temperature,
            domain,
            posterior,
            table[:, 0].copy(),
            factor,
            prior.intercept + float(change[0]),
            intercept_factor,
        )
