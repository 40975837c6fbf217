"""Gaussian process calibration."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._utils.chunks import row_chunks, stack_chunks
from .._utils.numerics import softmax, weighted_quantile
from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.validation import check_finite_rows, to_float_array
from .._utils.warnings import quiet
from ._core.base import BaseCalibrator
from ._core.checks import POSITIVE, check_numbers
from ._core.docs import fill_docstring
from ._core.scores import Scores
from ._core.steps import Average, Chain, Clip, Elementwise, Read, Softmax, Step, Table
from ._solvers.gaussian_process import (
    N_CELLS,
    GridData,
    fit_mode,
    kernel_tables,
    maximize,
)
from ._solvers.temperature import fit_temperature, logit_gap_moments

# Length scales to try, in units of the distance between inducing points.
_LENGTH_SCALES = (6.0, 3.0, 1.5, 1.0)
# The domain and the kernel are chosen on at most about this many scores.
_SEARCH_SIZE = 2**20
# The stored tables keep every 8th cell and are interpolated.
_STRIDE = 8
# JSON leaves these out where nothing is sampled, as in a blend.
_OF_THE_SAMPLES = ("latent_factor_", "draws_")


@fill_docstring
class GaussianProcessCalibration(BaseCalibrator):
    """Pass every score through one learnt function `g`, then take the softmax.

    `g` has a Gaussian process prior around the temperature-scaling map, and a sparse
    variational posterior. The RBF kernel's scales are chosen by the variational
    bound. Outside `domain_`, `g` runs parallel to the temperature map. Samples of `g`
    give intervals, so this calibrator has the credal methods too. They show how
    unsure the calibration is, not how unfamiliar a row is to the classifier.

    Parameters
    ----------
    %(estimator)s
    n_inducing : int, default=10
        The number of inducing points, at most 100. More allow a less smooth `g`.
    covariance : {"diag", "full"}, default="diag"
        Whether the objective keeps the covariances between a row's scores. Both
        take memory in proportion to the scores.
    inference : {"mean", "sample"}, default="mean"
        Predict with the posterior mean of `g`, or average over its samples.
    input_space : {"log_proba", "logits", "log_log"}, default="log_proba"
        What `g` reads. Only log-probabilities ignore a shift of a row's logits, but
        that shift can carry information. Two-class logits are centred.
        ``"log_log"`` is ``-log(1 - log(p))``, which tames extreme scores such as those
        of naive Bayes.
    n_samples : int, default=100
        The number of samples of `g`, drawn once in `fit`.
    interval_level : float, default=0.9
        The central share of the samples that an interval holds.
    random_state : int, RandomState instance or None, default=None
        The seed of the samples. The mean does not depend on it.
    %(common)s

    Attributes
    ----------
    temperature_ : float
        The temperature of the prior mean.
    domain_ : ndarray of shape (2,)
        The range of inputs over which `g` is learnt.
    length_scale_, amplitude_ : float
        The kernel's scales.
    elbo_ : float
        The variational objective at its maximum.
    latent_mean_ : ndarray of shape (257,)
        The posterior mean of ``g(x) - x / temperature_``, evenly over `domain_`.
    latent_factor_ : ndarray of shape (257, rank)
        A factor of the posterior covariance at the same points, to which the sampling
        error of the temperature is added.
    draws_ : ndarray of shape (rank, n_samples)
        The standard normal numbers behind the samples.
    %(attributes)s

    References
    ----------
    J. Wenger, H. Kjellström and R. Triebel, "Non-parametric calibration for
    classification", AISTATS 2020.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import GaussianProcessCalibration
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GaussianProcessCalibration(GaussianNB(), random_state=0).fit(X, y)
    >>> mean, std = model.latent_function([-4.0, -1.0])
    >>> bool(mean[0] < mean[1])
    True
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BaseCalibrator._parameter_constraints,
        "n_inducing": [Interval(Integral, 1, 100, closed="both")],
        "covariance": [StrOptions({"diag", "full"})],
        "inference": [StrOptions({"mean", "sample"})],
        "input_space": [StrOptions({"log_proba", "logits", "log_log"})],
        "n_samples": [Interval(Integral, 1, None, closed="left")],
        "interval_level": [Interval(Real, 0, 1, closed="right")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        n_inducing: int = 10,
        covariance: str = "diag",
        inference: str = "mean",
        input_space: str = "log_proba",
        n_samples: int = 100,
        interval_level: float = 0.9,
        random_state: Any = None,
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
        self.n_inducing = n_inducing
        self.covariance = covariance
        self.inference = inference
        self.input_space = input_space
        self.n_samples = n_samples
        self.interval_level = interval_level
        self.random_state = random_state

    @property
    def _has_intervals(self) -> bool:  # type: ignore[override]
        return hasattr(self, "draws_") or not hasattr(self, "latent_mean_")

    def _describe_inputs(self) -> Step:
        if self.input_space == "log_log":
            return Chain(Read("log_proba"), Elementwise("log_log"))
        return Read("logits" if self.input_space == "logits" else "log_proba")

    def _inputs(self, scores: Scores) -> NDArray:
        return np.ascontiguousarray(self._describe_inputs()(scores))

    def _find_domain(self, scores: Scores, y: NDArray, weight: NDArray) -> NDArray:
        """Return the range of the inputs that bear on the likelihood."""
        x = self._inputs(scores)
        mass = softmax(x / self.temperature_)
        mass[np.arange(len(y)), y] += 1
        mass *= weight[:, None]
        matters = mass > 1e-9 * weight[:, None]
        low, high = weighted_quantile(
            x[matters], mass[matters], np.array([5e-4, 1 - 5e-4])
        )
        return np.array(
            [low, high if high - low > 1e-9 * abs(low) else low + 1 + abs(low)]
        )

    def _on_grid(self, scores: Scores, y: NDArray, weight: NDArray) -> GridData:
        is_large = scores.values.size > 2 * _SEARCH_SIZE
        prior = np.empty(scores.values.shape, np.float32 if is_large else np.float64)
        cell = np.empty(scores.values.shape, np.int16)
        low, high = self.domain_
        for rows, chunk in scores.chunks():
            x = self._inputs(chunk)
            prior[rows] = x / self.temperature_
            position = (x - low) * ((N_CELLS - 1) / (high - low))
            cell[rows] = np.clip(position, 0, N_CELLS - 1, out=position) + 0.5
        return GridData(prior, cell, y, weight)

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        linear = scores
        if self.input_space == "log_log":
            chunks = (self._inputs(chunk) for _, chunk in scores.chunks())
            linear = Scores(stack_chunks(chunks, len(y)), is_logits=True)
        with quiet():
            self.temperature_ = fit_temperature(linear, y, weight)
        variance = logit_gap_moments(linear, y, 1 / self.temperature_)[2]
        slope_error = 1 / np.sqrt(weight @ variance + self.temperature_**2)
        del linear
        stride = max(1, min(scores.values.size // _SEARCH_SIZE, len(y) // 2000))
        sample = scores[::stride], y[::stride], weight[::stride]
        self.domain_ = self._find_domain(*sample)

        data, is_full = self._on_grid(*sample), self.covariance == "full"
        modes, table = [], np.zeros(N_CELLS)
        for factor in _LENGTH_SCALES:
            mode = fit_mode(
                data, self.n_inducing, factor / self.n_inducing, is_full, table
            )
            table = kernel_tables(self.n_inducing, mode.length_scale)[0] @ mode.mean
            table *= mode.amplitude
            modes.append(mode)
        top = max(mode.objective for mode in modes)
        start = next(mode for mode in modes if mode.objective >= top - 1e-3)
        if stride > 1:
            data = self._on_grid(scores, y, weight)
        posterior = maximize(data, is_full, start)

        tables = kernel_tables(self.n_inducing, posterior.length_scale)
        features, residual = (posterior.amplitude * t[::_STRIDE] for t in tables)
        spread = features @ np.linalg.cholesky(posterior.covariance)
        self.length_scale_ = float(posterior.length_scale * np.ptp(self.domain_))
        self.amplitude_, self.elbo_ = posterior.amplitude, posterior.objective
        self.latent_mean_ = features @ posterior.mean
        # The temperature is an estimate too. Without its error, few rows would give
        # a tiny amplitude and so the narrowest intervals.
        tilt = slope_error * np.ptp(self.domain_) * np.linspace(-0.5, 0.5, len(spread))
        self.latent_factor_ = np.column_stack([spread, residual, tilt])
        self.draws_ = check_random_state(self.random_state).standard_normal(
            (self.latent_factor_.shape[1], self.n_samples)
        )

    def _tabulate(self, values: NDArray, slope: float) -> Step:
        """Interpolate values that lie evenly over `domain_`, and add a line."""
        knots = np.linspace(*self.domain_, values.shape[-1])
        return Table.linear(
            [knots], [values + slope * knots], end_slope=slope, is_even=True
        )

    def _describe_samples(self) -> Step:
        """Return the steps from the inputs to each sample's probabilities."""
        samples = self.latent_mean_ + (self.latent_factor_ @ self.draws_).T
        return Chain(self._tabulate(samples, 1 / self.temperature_), Softmax())

    def _describe_map(self) -> Step:
        proba: Step
        if self.inference == "sample":
            proba = Average(self._describe_samples(), self.draws_.shape[1])
        else:
            latent = self._tabulate(self.latent_mean_, 1 / self.temperature_)
            proba = Chain(latent, Softmax())
        return Chain(self._describe_inputs(), proba, Clip())

    def _apply_intervals(
        self, scores: Scores, proba: NDArray
    ) -> tuple[NDArray, NDArray]:
        levels = [(1 - self.interval_level) / 2, (1 + self.interval_level) / 2]
        x, sample = self._inputs(scores), self._cached(self._describe_samples)
        bounds = np.empty((2, *x.shape))
        for rows in row_chunks(len(x), 32 * self.draws_.shape[1] * x.shape[1]):
            bounds[:, rows] = np.quantile(sample(x[rows]), levels, axis=0)
        return bounds[0], bounds[1]

    def _exported_attributes(self, with_intervals: bool) -> dict[str, Any]:
        attributes = super()._exported_attributes(with_intervals)
        if with_intervals or self.inference == "sample":
            return attributes
        return {k: v for k, v in attributes.items() if k not in _OF_THE_SAMPLES}

    def _check_loaded(self) -> None:
        check_numbers("temperature_", self.temperature_, (), POSITIVE)
        check_numbers("domain_", self.domain_, (2,), is_sorted=True)
        check_numbers("latent_mean_", self.latent_mean_, (None,))
        if any(hasattr(self, name) for name in _OF_THE_SAMPLES):
            check_numbers("draws_", self.draws_, (None, None), (-100, 100))
            shape = len(self.latent_mean_), len(self.draws_)
            check_numbers("latent_factor_", self.latent_factor_, shape)
            if not self.draws_.size:
                raise ValueError("draws_ is empty")

    def latent_function(self, z: ArrayLike) -> tuple[NDArray, NDArray]:
        """Evaluate the posterior of the latent function.

        A constant added to the function would not change any prediction.

        Parameters
        ----------
        z : array-like
            Points in `input_space`, of any shape.

        Returns
        -------
        mean, std : ndarray of the shape of `z`
            The posterior mean and standard deviation.
        """
        check_is_fitted(self)
        if not self._has_intervals:
            raise ValueError(
                "This map was exported as part of a blend, without the posterior's "
                "spread. Use the calibrator that was fitted, or a pickle of it."
            )
        x = to_float_array([z] if np.isscalar(z) else z, "z").astype(np.float64)
        check_finite_rows(x, "z")
        mean = self._tabulate(self.latent_mean_, 1 / self.temperature_)(x)
        std = self._tabulate(np.linalg.norm(self.latent_factor_, axis=1), 0)(x)
        return mean.reshape(np.shape(z)), std.reshape(np.shape(z))
