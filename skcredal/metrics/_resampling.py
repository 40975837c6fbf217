"""How much of a metric's value is sampling noise."""

from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from .._utils.sklearn_compat import Interval, StrOptions, validate_params
from .._utils.warnings import quiet
from ._bins import BIN_OPTIONS, bin_all, forecasts_of
from ._docs import fill_docstring
from ._inputs import Predictions, read_predictions
from ._noise import centred, design_effect, few_units_factor, null_rates

Measure = Callable[[NDArray, NDArray, NDArray], float]

_DRAW_OPTIONS = {
    "n_resamples": [Interval(Integral, 1, None, closed="left")],
    "random_state": ["random_state"],
}
# The share of labels that are redrawn to find a calibration error's bias. A larger
# share overstates the bias of a real error, and a smaller one gives a noisy estimate.
_REDRAWN_SHARE = 0.5
# That estimate adds noise of its own, for which the margin is widened.
_WIDENING = 1.2


class CalibrationTestResult(NamedTuple):
    """The outcome of :func:`calibration_test`."""

    statistic: float
    """The expected calibration error of the real labels."""
    pvalue: float
    """The chance of an error this large if the probabilities are right."""
    null_distribution: NDArray
    """The errors that calibrated probabilities would have by chance."""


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
        **BIN_OPTIONS,
        **_DRAW_OPTIONS,
        "kind": [StrOptions({"auto", "top_label", "binary"})],
    },
    prefer_skip_nested_validation=True,
)
@fill_docstring
def calibration_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    kind: str = "auto",
    n_bins: int = 15,
    strategy: str = "uniform",
    n_resamples: int = 999,
    random_state: Any = None,
    check_sum: bool = True,
) -> CalibrationTestResult:
    """Test whether a calibration error is more than sampling noise.

    Even perfect probabilities have an error above 0 on finite data. Labels are
    redrawn from the probabilities to show how large it would be, which is exact for
    independent rows of equal weight. With weights or related rows, the errors of each
    unit get a random sign instead (a wild cluster bootstrap). That assumes only that
    the units are independent, and needs six or more to reach a p-value of 0.05.

    Parameters
    ----------
    %(predictions)s
    %(labels)s
    %(groups)s
    kind : {"auto", "top_label", "binary"}, default="auto"
        Test :func:`top_label_ece` or :func:`binary_ece`. ``"auto"`` is the binary one
        for two classes, where the top label's errors on either side of one half can
        cancel and hide a wrong base rate.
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
    (forecasts,) = forecasts_of(data.with_units(y_true, groups), kind)
    (bins,) = bin_all([forecasts], n_bins, strategy)
    rates = null_rates(forecasts, bins, n_resamples, check_random_state(random_state))
    gaps = np.abs(np.vstack([bins.rate, rates]) - bins.forecast)
    errors = np.average(gaps, axis=1, weights=bins.weight)
    pvalue = np.mean(errors >= errors[0] - 1e-12)
    return CalibrationTestResult(float(errors[0]), float(pvalue), errors[1:])


def _is_calibration_error(measure: Measure, data: Predictions) -> bool:
    """Say whether a metric is 0 for predictions that are calibrated, but often wrong.

    That is what sets calibration errors apart from losses and accuracies, and it also
    holds for a user's own function.
    """
    classes = np.union1d(data.y, [0, 1])
    certain = (classes[:, None] == np.arange(data.proba.shape[1])).astype(float)
    y = np.r_[classes, classes[0]]
    unsure = np.bincount(y, minlength=data.proba.shape[1]) / len(y)
    proba = np.vstack([certain, np.tile(unsure, (len(y), 1))])
    return abs(measure(np.r_[classes, y], proba, np.ones(len(proba)))) < 1e-7


def _resample(measure: Measure, data: Predictions, rng: np.random.Generator) -> float:
    """Measure a bootstrap sample of the units."""
    n_units = data.unit.max() + 1
    drawn = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)
    rows = np.flatnonzero(drawn[data.unit])
    weight = drawn[data.unit] * data.weight
    return measure(data.y[rows], data.proba[rows], weight[rows])


def _redraw(
    measure: Measure, data: Predictions, n_resamples: int, rng: np.random.Generator
) -> Iterator[float]:
    """Measure the rows, with the labels of some units drawn from the probabilities.

    The new labels should be as related as the real ones. So a row draws with its
    unit's random number as often as their correlation asks, and else with its own.
    """
    y, proba, weight, unit, *_ = data
    n_units, totals = unit.max() + 1, np.bincount(unit, weight)
    effect = design_effect(centred(forecasts_of(data, "auto")[0]))
    correlation = (effect - 1) / max(totals @ totals / (weight @ weight) - 1, 1e-9)
    cumulative = proba.cumsum(axis=1)
    for _ in range(n_resamples):
        is_shared = rng.random(len(y)) ** 2 < correlation
        chance = np.where(is_shared, rng.random(n_units)[unit], rng.random(len(y)))
        drawn = (cumulative < chance[:, None] * cumulative[:, -1:]).sum(axis=1)
        is_redrawn = (rng.random(n_units) < _REDRAWN_SHARE)[unit]
        yield measure(np.where(is_redrawn, drawn, y), proba, weight)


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
    groups: ArrayLike | None = None,
    confidence_level: float = 0.95,
    n_resamples: int = 999,
    random_state: Any = None,
    **options: Any,
) -> BootstrapInterval:
    """Find a confidence interval for the value that a metric has on endless data.

    Whole units of related rows are resampled. The percentile interval is shifted to
    have its median at the estimate, and widened as Student's is if the units are few.

    A calibration error is biased upwards, since noise alone opens gaps in its bins.
    Its interval therefore reaches further down, to 0 if noise can explain all of the
    estimate. The bias is found by drawing half of the labels from the probabilities,
    which halves the real error and leaves the noise. Any `metric` that is 0 for exactly
    calibrated predictions is treated in this way.

    Parameters
    ----------
    metric : callable
        A function ``(y_true, y_proba, *, labels, sample_weight)``, such as
        :func:`top_label_ece` or scikit-learn's ``log_loss``.
    %(predictions)s
    %(labels)s
    %(groups)s
    confidence_level : float, default=0.95
        How often the interval should hold the true value.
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
    >>> result = bootstrap_interval(
    ...     binary_ece, y, proba, n_resamples=200, random_state=0
    ... )
    >>> [round(value, 1) for value in result]
    [0.4, 0.3, 0.5]
    """
    check_sum = options.get("check_sum", True)
    data = read_predictions(y_true, y_proba, labels, sample_weight, check_sum)
    data = data.with_units(y_true, groups)
    columns = np.arange(data.proba.shape[1])

    def measure(y: NDArray, proba: NDArray, weight: NDArray) -> float:
        scores = proba[:, 1] if len(columns) == 2 and check_sum else proba
        return float(metric(y, scores, labels=columns, sample_weight=weight, **options))

    if not data.unit.any():
        raise ValueError("An interval needs at least two rows or groups, got one.")
    estimate = measure(data.y, data.proba, data.weight)
    tail = (1 - confidence_level) / 2
    factor = few_units_factor(data.unit, data.weight, confidence_level)
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    with quiet():
        values = np.array([_resample(measure, data, rng) for _ in range(n_resamples)])
        ends = np.quantile(values, [tail, 1 - tail])
        below, above = factor * (ends - np.median(values))
        low, high = estimate + below, estimate + above
        is_non_negative = min(estimate, values.min()) >= 0
        if is_non_negative and _is_calibration_error(measure, data):
            mixed = np.fromiter(_redraw(measure, data, n_resamples, rng), float)
            bias = (mixed.mean() - (1 - _REDRAWN_SHARE) * estimate) / _REDRAWN_SHARE
            bias = max(bias, values.mean() - estimate, 0)
            # With few events, resampling alone understates the spread.
            margin = max(above, -below, np.quantile(mixed, 1 - tail) - mixed.mean())
            low = estimate - bias - _WIDENING * margin
            high = estimate + _WIDENING * margin
    return BootstrapInterval(
        estimate, float(max(low, 0) if is_non_negative else low), float(high)
    )
