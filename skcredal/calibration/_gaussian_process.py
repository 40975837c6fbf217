"""Gaussian process calibration."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .._utils.sklearn_compat import Interval, StrOptions
from .._utils.validation import check_finite_rows, to_float_array
from ._core.base import BaseCalibrator
from ._core.checks import POSITIVE, check_numbers
from ._core.docs import fill_docstring
from ._core.latent import LatentModel
from ._core.scores import Scores
from ._core.steps import (
    Affine,
    Average,
    Chain,
    Clip,
    Elementwise,
    Quantiles,
    Read,
    Softmax,
    Step,
    Table,
)

# JSON leaves these out where nothing is sampled, as in a blend.
_OF_THE_SAMPLES = ("latent_factor_", "intercept_factor_", "draws_")


@fill_docstring
class GaussianProcessCalibration(BaseCalibrator):
    """Pass every score through one learnt function `g`, then take the softmax.

    `g` has a Gaussian process prior around the temperature-scaling map, and a sparse
    variational posterior. The RBF kernel's scales are chosen by the variational
    bound. Outside `domain_`, `g` runs parallel to the temperature map. Samples of `g`
    give intervals, so this calibrator has the credal methods too. They show how
    unsure the calibration is, not how unfamiliar a row is to the classifier.

    With two classes the second also gets an intercept, without which no `g` could move
    the base rate. The prior then lies around Platt scaling.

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
        error of the prior mean is added.
    intercept_ : float
        What is added to `g` of the second of two classes; 0 with more classes.
    intercept_factor_ : ndarray of shape (rank,)
        The intercept's row of the covariance factor.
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

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        fit = LatentModel(
            self._describe_inputs(),
            is_linear=self.input_space != "log_log",
            n_inducing=self.n_inducing,
            is_full=self.covariance == "full",
        ).fit(scores, y, weight)
        self.temperature_, self.domain_ = fit.temperature, fit.domain
        self.length_scale_ = float(fit.posterior.length_scale * np.ptp(fit.domain))
        self.amplitude_, self.elbo_ = fit.posterior.amplitude, fit.posterior.objective
        self.latent_mean_, self.latent_factor_ = fit.mean, fit.factor
        self.intercept_, self.intercept_factor_ = fit.intercept, fit.intercept_factor
        self.draws_ = check_random_state(self.random_state).standard_normal(
            (fit.factor.shape[1], self.n_samples)
        )

    def _tabulate(self, values: NDArray, slope: float) -> Step:
        """Interpolate values that lie evenly over `domain_`, and add a line."""
        knots = np.linspace(self.domain_[0], self.domain_[1], values.shape[-1])
        return Table.linear(
            [knots], [values + slope * knots], end_slope=slope, is_even=True
        )

    def _describe_proba(self, latent: NDArray, intercept: Any) -> Step:
        """Return the steps from the inputs to probabilities, for one `g` or many."""
        steps = [self._tabulate(latent, 1 / self.temperature_)]
        if len(self.classes_) == 2:
            steps.append(Affine(offset=intercept * np.array([0.0, 1.0])))
        return Chain(*steps, Softmax())

    def _describe_samples(self) -> Step:
        latent = self.latent_mean_ + (self.latent_factor_ @ self.draws_).T
        intercept = self.intercept_ + self.intercept_factor_ @ self.draws_
        return self._describe_proba(latent, intercept[:, None, None])

    def _describe_map(self) -> Step:
        proba: Step
        if self.inference == "sample":
            proba = Average(self._describe_samples(), self.draws_.shape[1])
        else:
            proba = self._describe_proba(self.latent_mean_, self.intercept_)
        return Chain(self._describe_inputs(), proba, Clip())

    def _apply_intervals(
        self, scores: Scores, proba: NDArray
    ) -> tuple[NDArray, NDArray]:
        levels = [(1 - self.interval_level) / 2, (1 + self.interval_level) / 2]
        samples = self._steps(self._describe_samples)
        quantiles = Quantiles(samples, self.draws_.shape[1], levels)
        bounds = quantiles(self._describe_inputs()(scores))
        return bounds[..., 0], bounds[..., 1]

    def _exported_attributes(self, with_intervals: bool) -> dict[str, Any]:
        attributes = super()._exported_attributes(with_intervals)
        if with_intervals or self.inference == "sample":
            return attributes
        return {k: v for k, v in attributes.items() if k not in _OF_THE_SAMPLES}

    def _check_loaded(self) -> None:
        check_numbers("temperature_", self.temperature_, (), POSITIVE)
        check_numbers("domain_", self.domain_, (2,), is_sorted=True)
        check_numbers("latent_mean_", self.latent_mean_, (None,))
        check_numbers("intercept_", self.intercept_)
        if any(hasattr(self, name) for name in _OF_THE_SAMPLES):
            check_numbers("draws_", self.draws_, (None, None), (-100, 100))
            shape = len(self.latent_mean_), len(self.draws_)
            check_numbers("latent_factor_", self.latent_factor_, shape)
            check_numbers("intercept_factor_", self.intercept_factor_, shape[1:])
            if not self.draws_.size:
                raise ValueError("draws_ is empty")

    def latent_function(self, z: ArrayLike) -> tuple[NDArray, NDArray]:
        """Evaluate the posterior of the latent function.

        A constant added to the function would not change any prediction. With two
        classes, `intercept_` is added to the second one's value before the softmax.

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
