"""How much of a metric's value is sampling noise."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from .._utils.sklearn_compat import Interval, StrOptions, validate_params
from .._utils.validation import warn_if_not_counts
from .._utils.warnings import quiet
from ._bins import BIN_OPTIONS, bin_all, forecasts_of, redraw_rates
from ._docs import fill_docstring
from ._inputs import read_predictions

_DRAW_OPTIONS = {
    "n_resamples": [Interval(Integral, 1, None, closed="left")],
    "random_state": ["random_state"],
}


class CalibrationTestResult(NamedTuple):
    """The outcome of :func:`calibration_test`."""

    statistic: float
    """The expected calibration error of the real labels."""
    pvalue: float
    """The chance of an error this large if the probabilities are right."""
    null_distribution: NDArray
    """The errors of the redrawn labels."""


@validate_params(
    {**BIN_OPTIONS, **_DRAW_OPTIONS, "kind": [StrOptions({"top_label", "binary"})]},
    prefer_skip_nested_validation=True,
)
@fill_docstring
def calibration_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    kind: str = "top_label",
    n_bins: int = 15,
    strategy: str = "uniform",
    n_resamples: int = 999,
    random_state: Any = None,
    check_sum: bool = True,
) -> CalibrationTestResult:
    """Test whether a calibration error is more than sampling noise.

    Even perfect probabilities have an error above 0 on finite data. Labels are
    redrawn from the probabilities to show how large it would be.

    Parameters
    ----------
    %(predictions)s
    %(labels)s
    kind : {"top_label", "binary"}, default="top_label"
        Test :func:`top_label_ece` or :func:`binary_ece`.
    %(bins)s
    %(resamples)s
    %(check_sum)s

    Returns
    -------
    CalibrationTestResult
        The named tuple ``(statistic, pvalue, null_distribution)``. A small p-value
        is evidence of miscalibration; a large one is no proof of calibration.

    Examples
    --------
    >>> from skcredal.metrics import calibration_test
    >>> calibration_test([0, 1] * 50, [0.9] * 100, random_state=0).pvalue
    0.001
    """
    data = read_predictions(y_true, y_proba, labels, sample_weight, check_sum)
    warn_if_not_counts(data.weight)
    (forecasts,) = forecasts_of(data, kind)
    (bins,) = bin_all([forecasts], n_bins, strategy)
    rates = redraw_rates(forecasts, bins, n_resamples, check_random_state(random_state))
    gaps = np.abs(np.vstack([bins.rate, rates]) - bins.forecast)
    errors = np.average(gaps, axis=1, weights=bins.weight)
    pvalue = np.mean(errors >= errors[0] - 1e-12)
    return CalibrationTestResult(float(errors[0]), float(pvalue), errors[1:])


class BootstrapInterval(NamedTuple):
    """The outcome of :func:`bootstrap_interval`."""

    estimate: float
    """The metric on all the rows."""
    low: float
    """The interval's lower end."""
    high: float
    """The interval's upper end."""


@validate_params(
    {
        **_DRAW_OPTIONS,
        "metric": [callable],
        "confidence_level": [Interval(Real, 0, 1, closed="neither")],
    },
    prefer_skip_nested_validation=False,
)
@fill_docstring
def bootstrap_interval(
    metric: Callable[..., float],
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    confidence_level: float = 0.95,
    n_resamples: int = 999,
    random_state: Any = None,
    **options: Any,
) -> BootstrapInterval:
    """Estimate the sampling spread of a metric by resampling the rows.

    Resampling inflates calibration errors, so the percentile interval is shifted to
    have its median at the estimate. It does not remove the estimate's own bias: to
    ask whether an error is real, use :func:`calibration_test`.

    Parameters
    ----------
    metric : callable
        A function ``(y_true, y_proba, *, labels, sample_weight)``, such as
        :func:`top_label_ece` or scikit-learn's ``log_loss``.
    %(predictions)s
    %(labels)s
    confidence_level : float, default=0.95
        The central share of the resamples that the interval holds.
    %(resamples)s
    **options : dict
        Further arguments of `metric`.

    Returns
    -------
    BootstrapInterval
        The named tuple ``(estimate, low, high)``.

    Examples
    --------
    >>> from skcredal.metrics import binary_ece, bootstrap_interval
    >>> y, proba = [0, 1] * 50, [0.9] * 100
    >>> result = bootstrap_interval(binary_ece, y, proba, random_state=0)
    >>> [round(value, 1) for value in result]
    [0.4, 0.3, 0.5]
    """
    check_sum = options.get("check_sum", True)
    y, proba, weight = read_predictions(
        y_true, y_proba, labels, sample_weight, check_sum
    )
    warn_if_not_counts(weight)
    columns = np.arange(proba.shape[1])
    scores = proba[:, 1] if len(columns) == 2 and check_sum else proba

    def measure(counts: NDArray) -> float:
        rows = counts > 0
        return metric(
            y[rows], scores[rows], labels=columns, sample_weight=counts[rows], **options
        )

    estimate, rng = float(measure(weight)), check_random_state(random_state)
    size, chance = max(1, round(weight.sum())), weight / weight.sum()
    with quiet():
        values = [measure(rng.multinomial(size, chance)) for _ in range(n_resamples)]
    tail = (1 - confidence_level) / 2
    low, median, high = np.quantile(values, [tail, 0.5, 1 - tail]).tolist()
    floor = 0.0 if min(estimate, *values) >= 0 else -np.inf
    return BootstrapInterval(
        estimate, max(estimate + low - median, floor), estimate + high - median
    )
