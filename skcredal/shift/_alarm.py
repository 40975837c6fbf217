"""What recalibrating would gain, and whether that surely exceeds a tolerance.

A slope and a bias for each class are fitted to a window of the latest labelled periods.
The root of the fit's deviance is its distance from the identity map, in standard errors
of independent rows. An alarm needs the fit's whole confidence ellipsoid (Scheffé's) to
lie further out than a gain of the tolerance does. Related rows widen the ellipsoid by
their design effect.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import fdtri

from .._meta.hashing import hash_rows
from .._meta.units import find_repeats

_FALSE_ALARM_RATE = 0.05
# Without groups, a period is cut into so many runs of consecutive rows.
_N_RUNS = 8
# Above this design effect, the runs show that rows are related.
_RELATED = 2
# A weak penalty keeps the fit finite for separable rows and absent classes.
_RIDGE = 0.1


class _Fit(NamedTuple):
    """A recalibration of some rows."""

    coef: NDArray
    hessian: NDArray
    loss: float
    """The summed log loss before."""
    deviance: float
    """Twice the loss that was saved."""
    effect: float
    """The design effect among the units."""
    df: float
    """The degrees of freedom of that estimate."""


def _recalibrate(y: NDArray, z: NDArray, unit: NDArray) -> _Fit:
    """Fit ``softmax((1 + a) z + b)`` by Newton's method.

    `z` holds the log-probabilities with a row for each class, and `unit` the unit of
    each label. The first class has no bias, so `a` takes its place in the coefficients.
    """
    n_classes, columns = len(z), np.arange(len(y))

    def evaluate(coef: NDArray) -> tuple[float, NDArray]:
        logits = (1 + coef[0]) * z + np.r_[0, coef[1:]][:, None]
        logits -= logits.max(axis=0)
        total = (proba := np.exp(logits)).sum(axis=0)
        loss = np.log(total).sum() - logits[y, columns].sum()
        return loss + _RIDGE * coef @ coef / 2, proba / total

    coef = np.zeros(n_classes)
    before, proba = evaluate(coef)
    loss = before
    for _ in range(50):
        centred = z - (proba * z).sum(axis=0)
        hessian = np.diag(proba.sum(axis=1)) - proba @ proba.T
        hessian[0] = hessian[:, 0] = (proba * centred).sum(axis=1)
        hessian[0, 0] = np.vdot(proba, centred**2)
        hessian += _RIDGE * np.eye(n_classes)
        scores = proba - (y == np.arange(n_classes)[:, None])
        scores[0] = -centred[y, columns]
        gradient = scores.sum(axis=1) + _RIDGE * coef
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < 0.01:
            break
        while (trial := evaluate(coef - step))[0] > loss:
            step /= 2
        coef, (loss, proba) = coef - step, trial

    # The design effect is the cluster-robust variance over the model's, on average.
    unit = np.unique(unit, return_inverse=True)[1]
    sums = sparse.csr_array((np.ones(len(y)), (unit, columns))) @ scores.T
    n_units = len(y) ** 2 / np.sum(np.bincount(unit) ** 2)
    effect = np.trace(np.linalg.solve(hessian, sums.T @ sums)) / n_classes
    # The slope and the biases each take up about one unit's error.
    df = max(round(n_units) - 2, 0)
    effect *= n_units / df if df else 0
    return _Fit(coef, hessian, before, 2 * (before - loss), effect, df)


def _change(first: _Fit, second: _Fit) -> float:
    """Return the design effect that the change between two periods' fits suggests."""
    change = first.coef - second.coef
    variance = np.linalg.inv(first.hessian) + np.linalg.inv(second.hessian)
    return change @ np.linalg.solve(variance, change) / len(change)


def _runs(y: NDArray, proba: NDArray) -> NDArray:
    """Cut a period into runs of consecutive rows; copies join their first row's."""
    unit = find_repeats(hash_rows(proba)[:, None], y)
    return unit * _N_RUNS // (unit.max() + 1)


def _log_proba(proba: NDArray) -> NDArray:
    """Return a row of logarithms for each class. An exact 0 is taken as rounded."""
    floor = max(min(proba[proba > 0].min(), 0.01) / 4, np.finfo(np.float64).eps)
    return np.log(np.maximum(proba, floor)).T.copy()


def find_alarms(
    periods: list[tuple[NDArray, NDArray]],
    groups: list[NDArray] | None,
    tolerance: float,
) -> list[tuple[float, bool]]:
    """Return the gain and the alarm of each period, from it and those before it.

    A period is the label codes and the probabilities of its labelled rows, of which it
    has at least one. `groups` are those rows' groups, or None.
    """
    units = groups or [_runs(*p) + _N_RUNS * t for t, p in enumerate(periods)]
    parts = [y for y, _ in periods], [_log_proba(p) for _, p in periods], units

    @lru_cache(32)
    def fit(start: int, stop: int) -> _Fit:
        return _recalibrate(*(np.concatenate(p[start:stop], axis=-1) for p in parts))

    results: list[tuple[float, bool]] = []
    changes, past_df, past_effect = np.zeros(len(periods)), 0.0, 0.0
    for t in range(len(periods)):
        own = fit(t, t + 1)
        past_df, past_effect = past_df + own.df, past_effect + own.df * own.effect
        changes[t] = _change(own, fit(t - 1, t)) if t and not groups else 0
        n_coef, n_windows = len(own.coef), t.bit_length() + 1
        # These levels sum to the rate over all windows and any number of periods.
        level = 1 - _FALSE_ALARM_RATE / ((t + 1) * (t + 2) * n_windows)
        shown, is_alarm = own, False
        for length in [1 << power for power in range(n_windows)]:
            # A long window moves in steps of a quarter, which bounds the total work.
            stop = t + 1 - (t + 1) % max(length // 4, 1)
            window = fit(start := max(stop - length, 0), stop)
            # The critical value of an F test, scaled by the design effect.
            df = max(past_df, window.df)
            effect = max(1, window.effect, past_effect / max(past_df, 1))
            if effect > _RELATED and not groups:
                # Related rows may reach across runs, so only periods count in full.
                df = min(df, t + 1)
            critical = effect * fdtri(n_coef, df, level) if df else np.inf
            if (n_changes := t - (start > 0)) and not groups:
                # Changes between periods show related rows in any order of the file.
                # That at the window's start is left out: it may be the break itself.
                between = max((changes.sum() - changes[start]) / n_changes, 1)
                alone = between * fdtri(n_coef, n_changes, level)
                critical = min(
                    alone, max(critical, between * fdtri(n_coef, 1e6, level))
                )
            distance, allowed = np.sqrt([window.deviance, 2 * tolerance * window.loss])
            if is_alarm := distance - np.sqrt(n_coef * critical) > allowed:
                shown = window
            # Once the latest rows are clearly fine, older ones no longer matter.
            if is_alarm or distance + np.sqrt(n_coef) < allowed:
                break
        # Fitting alone lowers the deviance by 1 for each coefficient.
        gain = max(shown.deviance - n_coef, 0) / (2 * shown.loss + 1e-300)
        # An alarm stays on until the gain is back within the tolerance.
        is_alarm = is_alarm or (t > 0 and results[-1][1] and gain > tolerance)
        results.append((gain, bool(is_alarm)))
    return results
