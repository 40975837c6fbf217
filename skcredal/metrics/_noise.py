"""The sampling noise of an event's rate, with unequal weights and related rows.

Only the ratios of weights matter, so they never add evidence. The rows of one unit may
depend on each other in any way; different units are taken to be independent.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, ndtri, stdtrit

from ._bins import Bins, Forecasts


def design_effect(forecasts: Forecasts) -> float:
    """Return the factor by which related rows raise the variance of the summed errors.

    It is the cluster-robust variance over the row-wise one, and at least 1: 3 if each
    row comes three times.
    """
    residual = forecasts.residual()
    by_unit = np.bincount(forecasts.unit, residual)
    return max(by_unit @ by_unit / (residual @ residual + 1e-300), 1.0)


def few_units_factor(unit: NDArray, weight: NDArray, level: float) -> float:
    """Return how much wider than a normal interval one from so few units must be.

    It is Student's correction, at Kish's effective number of units.
    """
    total = np.bincount(unit, weight)
    n_units = max(total.sum() ** 2 / (total @ total), 1.5)
    ratio = stdtrit(n_units - 1, (1 + level) / 2) / ndtri((1 + level) / 2)
    return float(ratio * np.sqrt(n_units / (n_units - 1)))


def null_rates(
    forecasts: Forecasts, bins: Bins, n_resamples: int, rng: np.random.RandomState
) -> NDArray:
    """Draw the rates that the bins could have if calibrated, (n_resamples, n_bins).

    Independent rows of equal weight get new outcomes from their probabilities, which
    is exact. That would lose the ties between related rows, and between an outcome and
    its weight, as when one class was subsampled. So there the errors of each unit get
    one random sign: the wild cluster bootstrap (Cameron, Gelbach and Miller, 2008).
    """
    probability, _, weight, unit = forecasts
    n_units, draws = unit.max() + 1, range(n_resamples)
    if n_units == len(unit) and np.ptp(weight) == 0:
        outcomes = (rng.random_sample(n_units) < probability for _ in draws)
        hits = [np.bincount(bins.member, outcome) for outcome in outcomes]
        return hits / np.bincount(bins.member)
    residual = forecasts.residual()
    expected, seen = (
        np.bincount(bins.member, squares)
        for squares in (weight**2 * probability * (1 - probability), residual**2)
    )
    # A bin that happens to lack its rare outcome would understate its own noise.
    scale = np.sqrt(np.maximum(expected / (seen + 1e-300), 1)) / bins.weight
    by_unit = sparse.csr_array((residual * scale[bins.member], (bins.member, unit)))
    signs = (np.where(rng.random_sample(n_units) < 0.5, 1.0, -1.0) for _ in draws)
    return bins.forecast + [by_unit @ sign for sign in signs]


def shift_to_rate(probability: NDArray, rate: float, weight: NDArray) -> NDArray:
    """Add the constant to the log-odds that makes the mean probability `rate`."""
    log_odds = logit(np.clip(probability, 1e-12, 1 - 1e-12))
    rate = np.clip(rate, 1e-12, 1 - 1e-12)

    def excess(shift: float) -> float:
        return np.average(expit(log_odds + shift), weights=weight) - rate

    return expit(log_odds + brentq(excess, -60, 60, xtol=1e-9))


def centred(forecasts: Forecasts) -> Forecasts:
    """Return forecasts that are right on average, so that their errors are noise."""
    probability, outcome, weight, _ = forecasts
    rate = np.average(outcome, weights=weight)
    return forecasts._replace(probability=shift_to_rate(probability, rate, weight))


def rate_interval(forecasts: Forecasts, level: float) -> tuple[float, float]:
    """Return a confidence interval for the rate of the event among these rows.

    It is Wilson's interval at an effective sample size. Unequal weights and related
    rows lower that size. Forecasts that explain the outcomes raise it, since the rows
    are given.
    """
    _, outcome, weight, unit = forecasts = centred(forecasts)
    rate, squares = np.average(outcome, weights=weight), weight @ weight
    # One more row on both sides steadies the ratio where events are few.
    prior, errors = squares / len(weight), np.sum(forecasts.residual() ** 2)
    gain = (squares * rate * (1 - rate) + prior) / (errors + prior)
    size = gain * weight.sum() ** 2 / squares
    if (n_units := len(np.unique(unit))) < len(unit):
        # The centred errors of a lone unit sum to 0, which says nothing of its noise.
        effect = design_effect(forecasts) if n_units > 1 else len(unit)
        size /= effect * few_units_factor(unit, weight, level) ** 2
    spread = ndtri((1 + level) / 2) ** 2 / size
    half = np.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    low, high = (rate + spread / 2 + np.array([-half, half])) / (1 + spread)
    return float(max(low, 0)), float(min(high, 1))


def event_weight_ratio(forecasts: Forecasts) -> float:
    """Return the mean weight of a row with the event over that of one without."""
    _, outcome, weight, _ = forecasts
    if outcome.all() or not outcome.any():
        return 1.0
    return float(weight[outcome].mean() / weight[~outcome].mean())


def _excess_variance(forecasts: Forecasts, ratio: float) -> float:
    """Return the factor by which weights that depend on the outcome add variance.

    It compares the rows' weight where the errors are with their weight where errors
    were expected. These rows may happen to lack the heavier outcome, so it is at least
    what follows from `ratio`, the `event_weight_ratio` of all the data.
    """
    probability, outcome, weight, _ = forecasts
    errors = weight * (outcome - probability) ** 2 + 1e-100
    variance = weight * probability * (1 - probability) + 1e-100
    # Of a row's variance, the share 1 - p comes from the event and p from its absence.
    if_absent = np.where(outcome, weight / ratio, weight)
    implied = if_absent * (ratio + probability * (1 - ratio))
    largest = max(
        np.average(weight, weights=errors), np.average(implied, weights=variance)
    )
    return max(largest / np.average(weight, weights=variance), 1)


def excess_pvalue(forecasts: Forecasts, sign: int, ratio: float = 1) -> float:
    """Return the chance of so many events (`sign` 1) or so few (-1), if calibrated.

    A normal approximation would raise false alarms where events are rare or weights
    skewed. This is the normal tail of the signed root of the likelihood ratio, which
    follows the skew, with a continuity correction of half an observation. Related rows
    each count as a fraction of one, by their design effect.

    `ratio` is the `event_weight_ratio` of the data that these rows are a part of.
    """
    probability, outcome, weight, _ = forecasts
    if not len(weight):
        return 1.0
    effect, factor = design_effect(forecasts), _excess_variance(forecasts, ratio)
    if sign < 0:
        probability, outcome = 1 - probability, ~outcome
    probability = np.clip(probability, 1e-12, 1 - 1e-12)
    weight, log_odds = weight / weight.mean(), logit(probability)
    total = weight @ outcome - effect * weight.min() / 2
    if total <= weight @ probability:
        return 1.0

    def excess(tilt: float) -> float:
        return weight @ expit(log_odds + tilt * weight) - total

    limit = 80 / weight.min()
    tilt = brentq(excess, 0, limit, maxiter=1000) if excess(limit) > 0 else limit
    cumulant = np.logaddexp(0, log_odds + tilt * weight) - np.logaddexp(0, log_odds)
    deviance = 2 * max(tilt * total - cumulant.sum(), 0)
    # No tail is less likely than its far end, where the approximation is weakest.
    only_events = np.exp(np.log(probability).sum() / effect)
    return float(max(ndtr(-np.sqrt(deviance / factor / effect)), only_events))
