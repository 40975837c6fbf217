"""Bin-wise temperature scaling."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._utils.numerics import warn_not_converged, weighted_quantile
from .._utils.sklearn_compat import Interval, StrOptions
from ._core.base import BaseCalibrator
from ._core.checks import POSITIVE, check_numbers
from ._core.docs import fill_docstring
from ._core.scores import Scores
from ._core.steps import (
    Chain,
    Clip,
    Elementwise,
    Product,
    Read,
    RowMax,
    Softmax,
    Step,
    Table,
)
from ._solvers.temperature import fit_temperature, logit_gap_moments

_MAX_ITER = 200
# The prior standard deviation of a bin's log-temperature around the global one.
_PRIOR_SPREAD = 0.25
# The top class's log-odds, which unlike its probability never saturate.
_CONFIDENCE = Chain(Read("log_odds"), RowMax(), Elementwise("round_decimals"))


@fill_docstring
class BinwiseTemperatureScaling(BaseCalibrator):
    """Fit one temperature for each equal-mass bin of the top class's confidence.

    Each is shrunk towards the global temperature by a normal prior on its logarithm,
    with standard deviation 0.25. The predicted class never changes.

    Parameters
    ----------
    %(estimator)s
    n_bins : int or "auto", default="auto"
        The number of bins; ``"auto"`` is half the cube root of the number of rows,
        and at most 20.
    %(common)s

    Attributes
    ----------
    bin_edges_ : ndarray of shape (n_bins - 1,)
        The top class's log-odds between the bins. A bin holds its upper edge.
    temperatures_ : ndarray of shape (n_bins,)
        The temperature of each bin.
    %(attributes)s

    References
    ----------
    B. Ji, H. Jung, J. Yoon, K. Kim and Y. Shin, "Bin-wise temperature scaling", 2019.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import BinwiseTemperatureScaling
    >>> model = BinwiseTemperatureScaling(GaussianNB(), n_bins=2)
    >>> model.fit(*load_iris(return_X_y=True)).temperatures_.shape
    (2,)
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BaseCalibrator._parameter_constraints,
        "n_bins": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        n_bins: int | str = "auto",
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
        self.n_bins = n_bins

    def _fit_map(self, scores: Scores, y: NDArray, weight: NDArray) -> None:
        n_bins = self.n_bins
        if isinstance(n_bins, str):
            n_bins = int(np.clip(np.cbrt(weight.sum()) / 2 + 0.5, 1, 20))
        confidence = np.concatenate(
            [_CONFIDENCE(chunk)[:, 0] for _, chunk in scores.chunks()]
        )
        levels = np.arange(1, n_bins) / n_bins
        edges = np.unique(weighted_quantile(confidence, weight, levels))
        self.bin_edges_ = edges[edges < confidence.max()]
        bins = np.searchsorted(self.bin_edges_, confidence)

        # Newton's method on log(T / T_bin); the largest step halves when it overshoots.
        temperature = fit_temperature(scores, y, weight)
        shift, step = np.zeros((2, len(self.bin_edges_) + 1))
        max_step = np.ones_like(shift)
        for _ in range(_MAX_ITER):
            beta = np.exp(shift) / temperature
            moments = logit_gap_moments(scores, y, beta[bins]) * weight
            label, mean, variance = (np.bincount(bins, row) for row in moments)
            slope = beta * (label - mean)
            curvature = np.maximum(beta**2 * variance + slope, 0) + _PRIOR_SPREAD**-2
            wanted = -(slope + shift / _PRIOR_SPREAD**2) / curvature
            max_step[wanted * step < 0] /= 2
            step = np.clip(wanted, -max_step, max_step)
            shift += step
            if np.abs(step).max() < 1e-5:
                break
        else:
            warn_not_converged("the bins' temperatures")
        self.temperatures_ = temperature * np.exp(-shift)

    def _describe_map(self) -> Step:
        slope = Table.constant([self.bin_edges_], [1 / self.temperatures_])
        return Chain(
            Product(Read("logits"), Chain(_CONFIDENCE, slope)), Softmax(), Clip()
        )

    def _check_loaded(self) -> None:
        check_numbers("bin_edges_", self.bin_edges_, (None,), is_sorted=True)
        shape = (len(self.bin_edges_) + 1,)
        check_numbers("temperatures_", self.temperatures_, shape, POSITIVE)
