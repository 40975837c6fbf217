"""The sampling noise of an event's rate within groups of rows."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, ndtri

from ._bins import Bins, Forecasts


def event_weight_ratio(forecasts: Forecasts) -> float:
    """Return the mean weight of an observation with the event over one without."""
    weight, count = (
        np.bincount(forecasts.outcome, values, 2) for values in forecasts[2:]
    )
    return float(weight[1] / weight[0] * count[0] / count[1]) if count.all() else 1.0


def _excess_variance(
    forecasts: Forecasts, member: NDArray, ratio: float = 1
) -> NDArray:
    """Return the factor by which redrawn outcomes understate each group's variance.

    Redrawing keeps each row's weight, but weights may depend on the outcome, as when
    one class was subsampled. The factor compares the weight of an observation where
    the errors are with its weight where they were expected. It is 1 for counts.

    A group may happen to lack the heavier outcome. The factor is therefore at least
    what follows from `ratio`, the `event_weight_ratio` of all the data.
    """
    probability, outcome, weight, _ = forecasts
    unit = forecasts.unit_weight()

    def mean_unit(unit: NDArray, variance: NDArray) -> NDArray:
        mass = weight / weight.max() * (variance + 1e-100)
        return np.bincount(member, mass * unit) / np.bincount(member, mass)

    variance = probability * (1 - probability)
    seen = mean_unit(unit, (outcome - probability) ** 2)
    # Of a row's variance, the share 1 - p comes from the event and p from its absence.
    unit_if_absent = np.where(outcome, unit / ratio, unit)
    implied = mean_unit(unit_if_absent * (ratio + probability * (1 - ratio)), variance)
    return np.maximum(np.maximum(seen, implied) / mean_unit(unit, variance), 1)


def redraw_rates(
    forecasts: Forecasts, bins: Bins, n_resamples: int, rng: np.random.RandomState
) -> NDArray:
    """Draw outcomes from the forecasts; return the rates, (n_resamples, n_bins)."""
    probability, _, weight, count = forecasts
    unit, trials = weight / count, count.astype(np.int64)
    are_single = (trials == 1).all()
    rates = np.empty((n_resamples, len(bins.weight)))
    for row in rates:
        hits = (
            rng.random_sample(len(unit)) < probability
            if are_single
            else rng.binomial(trials, probability)
        )
        row[:] = np.bincount(bins.member, unit * hits) / bins.weight
    stretch = np.sqrt(_excess_variance(forecasts, bins.member)) - 1
    return rates + stretch * (rates - bins.forecast)


def rate_interval(forecasts: Forecasts, level: float) -> tuple[float, float]:
    """Return a confidence interval for the rate of the event among these rows.

    It is Wilson's interval at an effective sample size. Unequal weights lower that
    size, and forecasts that explain the outcomes raise it, since the rows are given.
    """
    probability, outcome, weight, count = forecasts
    unit, rate = forecasts.unit_weight(), np.average(outcome, weights=weight)
    squares = count * unit**2
    residual = outcome - shift_to_rate(probability, rate, weight)
    # One more observation on both sides steadies the ratio where events are few.
    prior = squares.sum() / count.sum()
    gain = (squares.sum() * rate * (1 - rate) + prior) / (squares @ residual**2 + prior)
    size = gain * (count @ unit) ** 2 / squares.sum()
    spread = ndtri((1 + level) / 2) ** 2 / size
    half = np.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    low, high = (rate + spread / 2 + np.array([-half, half])) / (1 + spread)
    return float(max(low, 0)), float(min(high, 1))


def shift_to_rate(probability: NDArray, rate: float, weight: NDArray) -> NDArray:
    """Add the constant to the log-odds that makes the mean probability `rate`."""
    log_odds = logit(np.clip(probability, 1e-12, 1 - 1e-12))
    rate = np.clip(rate, 1e-12, 1 - 1e-12)

    def excess(shift: float) -> float:
        return np.average(expit(log_odds + shift), weights=weight) - rate

    return expit(log_odds + brentq(excess, -60, 60, xtol=1e-9))


def excess_pvalue(forecasts: Forecasts, sign: int, ratio: float = 1) -> float:
    """Return the chance of so many events (`sign` 1) or so few (-1), if calibrated.

    A normal approximation would raise false alarms where events are rare or weights
    skewed. This is the normal tail of the signed root of the likelihood ratio, which
    follows the skew, with a continuity correction of half an observation.

    `ratio` is the `event_weight_ratio` of the data that these rows are a part of.
    """
    probability, outcome, _, count = forecasts
    if not len(count):
        return 1.0
    (factor,) = _excess_variance(forecasts, np.zeros(len(count), dtype=np.intp), ratio)
    if sign < 0:
        probability, outcome = 1 - probability, ~outcome
    probability = np.clip(probability, 1e-12, 1 - 1e-12)
    unit, log_odds = forecasts.unit_weight(), logit(probability)
    unit = unit / np.average(unit, weights=count)
    total = (count * unit) @ outcome - min(0.5, unit.min() / 2)
    if total <= (count * unit) @ probability:
        return 1.0

    def excess(tilt: float) -> float:
        return (count * unit) @ expit(log_odds + tilt * unit) - total

    limit = 80 / unit.min()
    tilt = brentq(excess, 0, limit, maxiter=1000) if excess(limit) > 0 else limit
    cumulant = np.logaddexp(0, log_odds + tilt * unit) - np.logaddexp(0, log_odds)
    deviance = 2 * max(tilt * total - count @ cumulant, 0)
    # No tail is less likely than its far end, where the approximation is weakest.
    only_events = np.exp(count @ np.log(probability))
    return float(max(ndtr(-np.sqrt(deviance / factor)), only_events))
