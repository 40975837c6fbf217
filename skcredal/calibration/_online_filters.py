"""Kalman filters that track how the probabilities err, and the mixture of them.

Each class has a logistic model against the rest, ``z + θ · (1, 1, z - centre, u)``,
where ``z`` is its log-odds under the static model and ``u`` are the features. The first
coefficient is a transient shift, which decays towards 0 and takes up runs of related
labels. The others are a random walk. A batch moves them by one Newton step with a line
search, as in the extended Kalman filter. Two classes need only the second's model.

No one pace of drift suits all streams, so several filters run side by side. Their
probabilities are mixed by how well they predicted rows when those were scored.
"""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd

from .._utils.numerics import clip_proba
from .._utils.scaling import Scaling, fit_scaling, squash
from .._utils.table import MIN_ROWS, Table
from ._correction.search import FLOOR

# A line for each filter: the variance of the transient shift and its half-life in rows;
# then the variances of the bias, the slope and a feature's effect at the start, and
# what each row adds to those three. The first group sees the scores alone.
_FILTERS = (
    np.array(
        [
            [0.0, 100, 1, 0.1, 0, 1e-6, 1e-7, 0],
            [4.0, 300, 1, 0.1, 0, 1e-5, 1e-6, 0],
        ]
    ),
    np.array(
        [
            [0.0, 100, 1, 0.1, 0.03, 1e-6, 1e-7, 1e-7],
            [0.3, 100, 1, 0.1, 0.1, 1e-5, 1e-6, 2e-6],
            [0.0, 100, 1, 0.1, 0.1, 1e-4, 1e-5, 2e-5],
            [0.0, 100, 1, 0.3, 1.0, 1e-4, 1e-5, 3e-4],
        ]
    ),
)
# The mixture's prior weights: the static model's, then the filters'. With late labels
# it favours slow ones, which do the least harm when wrong; with prompt ones it is even.
_PRIOR_WEIGHTS = np.array([0.03, 0.5, 0.08, 0.08, 0.26, 0.04, 0.01])
_N_MEMBERS = len(_PRIOR_WEIGHTS)
# A variance stops growing here, or it would without end where the rows never vary.
_MOST_VARIANCE = 10.0
_STEP_SIZES = np.array([1, 0.5, 0.2, 0.05, 0.01, 0.001, 0])[:, None, None, None]
# The filters take at most this many rows a step.
_STEP_ROWS = 100
# Half-lives in rows: of the columns' moments, and of the mixture's evidence. The latter
# grows with the delay, since what did well lately then says less about what will.
_MOMENT_ROWS, _MIXTURE_ROWS, _MIXTURE_DELAYS = 1000, 2000, 20
# The precision of the mixture's prior, and the share that always follows it.
_PRECISION, _FIXED_SHARE = 30.0, 0.01
# Limits on a class's features, on the levels among them, and on all the covariances.
_MOST_FEATURES, _MOST_LEVELS, _MOST_COVARIANCES = 128, 48, 60_000
# Past forecasts are kept at this many points of the delay.
_N_PAST = 16


class Basis(TypedDict):
    """The fixed part of the features: some levels, and a wide table's main axes."""

    level_column: NDArray
    level_code: NDArray
    level_share: NDArray
    scaling: Scaling | None
    projection: NDArray | None


class Forecast(TypedDict):
    """All that changes in the predictions."""

    #: The recent mean and standard deviation of each number.
    mean: NDArray
    scale: NDArray
    #: Each member's intercept, slope and effects, as (n_members, n_models, 2 + width).
    coef: NDArray
    weights: NDArray


class OnlineState(TypedDict):
    """What `update` carries on. It is never written into, so a copy is a snapshot."""

    basis: Basis
    forecast: Forecast
    #: Earlier forecasts, stacked with the oldest first, and `n_seen` at each.
    past: Forecast
    starts: NDArray
    n_seen: int
    #: The weight behind the moments, and the number and total of all rows' weights.
    moment_weight: float
    weight_totals: NDArray
    centre: NDArray
    #: For each group of filters, arrays that start with (n_filters, n_models).
    means: list[NDArray]
    covariances: list[NDArray]
    #: The quadratic approximation of the mixture's recent log-likelihood.
    gradient: NDArray
    curvature: NDArray


def predict(basis: Basis, forecast: Forecast, table: Table, proba: NDArray) -> NDArray:
    """Turn the static model's probabilities into today's, by NumPy calls alone."""
    features = _features(basis, forecast, _numbers(basis, table), table.codes)
    members = _member_proba(forecast["coef"], features, _log_odds(proba))
    return clip_proba((members * forecast["weights"][:, None]).sum(axis=1))


def _log_odds(proba: NDArray) -> NDArray:
    is_binary = proba.shape[1] == 2
    own, rest = (proba[:, 1:], proba[:, :1]) if is_binary else (proba, 1 - proba)
    return np.log(np.maximum(own, FLOOR) / np.maximum(rest, FLOOR))


def _numbers(basis: Basis, table: Table) -> NDArray:
    if basis["scaling"] is None:
        return table.numeric
    return squash(basis["scaling"], table.numeric) @ basis["projection"]


def _features(basis: Basis, moments: Any, numbers: NDArray, codes: NDArray) -> Any:
    """Return each number and its distance from its mean, then the levels; or None."""
    parts = []
    if len(moments["mean"]):
        z = np.clip((numbers - moments["mean"]) / moments["scale"], -1e9, 1e9)
        z = np.where(np.isnan(z), 0.0, z / np.sqrt(1 + z * z / 9))
        parts += [z, 1.5 * (np.abs(z) - 0.75)]
    if len(basis["level_code"]):
        has_level = np.take(codes, basis["level_column"], axis=1) == basis["level_code"]
        parts.append(1.5 * (has_level - basis["level_share"]))
    return np.concatenate(parts, axis=1) if parts else None


def _member_proba(coef: NDArray, features: Any, log_odds: NDArray) -> NDArray:
    """Return each member's probabilities, as (n_rows, n_members, n_classes)."""
    logits = coef[:, :, 0] + coef[:, :, 1] * log_odds[:, None, :]
    if features is not None:
        effects = features @ coef[:, :, 2:].reshape(-1, coef.shape[2] - 2).T
        logits = logits + effects.reshape(-1, *coef.shape[:2])
    if coef.shape[1] == 1:
        return expit(logits * np.array([-1.0, 1.0]))
    proba = expit(np.maximum(logits, -600.0))
    return proba / proba.sum(axis=2, keepdims=True)


def start(
    table: Table,
    level_counts: list[NDArray],
    proba: NDArray,
    weight: NDArray,
    delay: int,
    rng: np.random.RandomState,
) -> OnlineState:
    """Return the state that predicts as the static model does.

    `table`, `proba` and `weight` describe the rows of the fit, which set the scales.
    `level_counts` has the weight of each code, one array a column.
    """
    log_odds = _log_odds(proba)
    basis = _fit_basis(table, level_counts, log_odds.shape[1], rng)
    numbers, weight = _numbers(basis, table), weight / weight.mean()
    robust = fit_scaling(numbers, weight)
    scale = np.where(robust["low"] < robust["high"], robust["scale"], 0)
    moments = _absorb({"mean": robust["centre"], "scale": scale}, 0, numbers, weight)
    information = expit(log_odds) * expit(-log_odds) * weight[:, None]
    centre = (information * log_odds).sum(axis=0) / information.sum(axis=0)

    means, covariances = [], []
    width = 2 * numbers.shape[1] + len(basis["level_code"])
    for filters, size in zip(_FILTERS, (0, width), strict=True):
        variance = _by_coefficient(filters[:, 0], filters[:, 2:5], size)
        means.append(np.zeros((len(filters), len(centre), 3 + size)))
        covariances.append((variance + means[-1])[..., None] * np.eye(3 + size))
    coef, static = _forecast_coef(means, centre, delay), np.eye(_N_MEMBERS)[0]
    forecast: Any = {**moments, "coef": coef, "weights": static}
    n_past = 1 + min(delay, _N_PAST)
    past: Any = {key: np.array([part] * n_past) for key, part in forecast.items()}
    return OnlineState(
        basis=basis,
        forecast=forecast,
        past=past,
        starts=np.zeros(n_past, dtype=np.int64),
        n_seen=0,
        moment_weight=float(min(len(weight), _MOMENT_ROWS)),
        weight_totals=np.zeros(2),
        centre=centre,
        means=means,
        covariances=covariances,
        gradient=np.zeros(_N_MEMBERS),
        curvature=np.zeros((_N_MEMBERS, _N_MEMBERS)),
    )


def _fit_basis(
    table: Table, counts: list[NDArray], n_models: int, rng: np.random.RandomState
) -> Basis:
    """Keep the levels that vary most, and project numbers that are too many."""
    room = min(_MOST_FEATURES, int(np.sqrt(_MOST_COVARIANCES / n_models)))
    levels = [
        (column, code, count / own.sum())
        for column, own in enumerate(counts)
        for code, count in enumerate(own)
    ]
    levels.sort(key=lambda level: -level[2] * (1 - level[2]))
    n_rows, n_numbers = table.numeric.shape
    n_levels = min(len(levels), _MOST_LEVELS, max(room // 2, room - 2 * n_numbers))
    column, code, share = np.reshape(levels[:n_levels], (-1, 3)).T.copy()
    scaling = projection = None
    if n_numbers > (n_axes := (room - n_levels) // 2):
        if n_rows >= MIN_ROWS * n_axes:
            scaling = fit_scaling(table.numeric)
            scaled = squash(scaling, table.numeric)
            projection = randomized_svd(scaled, n_axes, random_state=rng)[2].T.copy()
        else:
            # So few rows show no scales, and their axes would give the rows away.
            ones = np.ones(n_numbers)
            ends = {"low": -1e9 * ones, "high": 1e9 * ones, "limit": 3.0}
            scaling = Scaling(centre=0 * ones, scale=ones, **ends)  # type: ignore[typeddict-item]
            projection = rng.normal(size=(n_numbers, n_axes))
    return Basis(
        level_column=column.astype(np.intp),
        level_code=code.astype(np.intp),
        level_share=share,
        scaling=scaling,
        projection=projection,
    )


def _absorb(moments: Any, before: float, numbers: NDArray, weight: NDArray) -> Any:
    """Add rows to a mean and a scale that rest on the weight `before`.

    A value counts as at most ten scales from the mean, so a wild cell does no harm. A
    constant column has a scale of rounding size, and takes its first change in full.
    """
    mean, scale = moments["mean"], moments["scale"]
    reach = np.where(scale > 2 * _least_scale(mean), 10 * scale, 1e12)
    deviation = np.clip(numbers - mean, -reach, reach)
    is_present = ~np.isnan(deviation)
    deviation = np.where(is_present, deviation, 0)
    total = np.maximum(before + weight @ is_present, 1e-300)
    shift = weight @ deviation / total
    variance = (before * scale**2 + weight @ deviation**2) / total - shift**2
    scale = np.maximum(np.sqrt(np.maximum(variance, 0)), _least_scale(mean + shift))
    return {"mean": mean + shift, "scale": scale}


def _least_scale(mean: NDArray) -> NDArray:
    return 1e-6 * np.abs(mean) + 1e-15


def _by_coefficient(transient: NDArray, variances: NDArray, width: int) -> NDArray:
    """Spread the variances of bias, slope and effects as (n_filters, 1, 3 + width).

    More than ten features share what ten would get.
    """
    effects = np.repeat(variances[:, 2:] * 10 / max(width, 10), width, axis=1)
    return np.column_stack([transient, variances[:, :2], effects])[:, None]


def _forecast_coef(means: list[NDArray], centre: NDArray, horizon: int) -> NDArray:
    """Return the members' `coef` for rows that lie `horizon` rows after the labels.

    By then the transient shift has decayed, and a new one has arisen. Averaging over
    that one flattens the log-odds, by MacKay's probit approximation (1992).
    """
    coef = np.zeros((_N_MEMBERS, len(centre), means[-1].shape[2] - 1))
    coef[0, :, 1], first = 1, 1
    for filters, mean in zip(_FILTERS, means, strict=True):
        own, first = coef[first : first + len(mean)], first + len(mean)
        remains = 0.5 ** (horizon / filters[:, 1:2])
        # A slope below 0 would reverse the scores, and any monotone constraint.
        slope = np.maximum(mean[..., 2], -1)
        own[..., 0] = remains * mean[..., 0] + mean[..., 1] - slope * centre
        own[..., 1] = 1 + slope
        own[..., 2 : mean.shape[2] - 1] = mean[..., 3:]
        own /= np.sqrt(1 + np.pi / 8 * filters[:, :1] * (1 - remains**2))[..., None]
    return coef


def as_scored(
    state: OnlineState, n_rows: int, delay: int
) -> Iterator[tuple[slice, Forecast]]:
    """Yield runs of the next labelled rows, each with the forecast that scored it.

    That is the last one that had seen at most ``j - delay`` labels, for the row ``j``.
    """
    firsts = np.append(state["starts"][1:], state["n_seen"]) + delay - state["n_seen"]
    edges = [0, *firsts.clip(0, n_rows).tolist(), n_rows]
    for i in np.flatnonzero(np.diff(edges)):
        past: Any = state["past"]
        is_past = i < len(state["starts"])
        then: Any = {k: v[i] for k, v in past.items()} if is_past else state["forecast"]
        yield slice(edges[i], edges[i + 1]), then


def update(
    state: OnlineState,
    table: Table,
    proba: NDArray,
    y: NDArray,
    weight: NDArray,
    delay: int,
) -> OnlineState:
    """Return the state after some rows, given their static probabilities and labels."""
    basis, new = state["basis"], state.copy()
    # Only the weights' ratios count, or survey weights would look like a flood of rows.
    totals = new["weight_totals"] = state["weight_totals"] + [
        sum(weight > 0),
        weight.sum(),
    ]
    weight = weight * (totals[0] / totals[1])
    moments: Any = state["forecast"]
    shares = _mixture_weights(state, delay)
    for run, then in as_scored(state, len(y), delay):
        kept = run.start + np.flatnonzero(weight[run])
        for first in range(0, len(kept), _STEP_ROWS):
            rows = kept[first : first + _STEP_ROWS]
            part, log_odds, w = table.take(rows), _log_odds(proba[rows]), weight[rows]
            numbers = _numbers(basis, part)

            features = _features(basis, then, numbers, part.codes)
            members = _member_proba(then["coef"], features, log_odds)
            likelihood = members[np.arange(len(rows)), :, y[rows]] + FLOOR
            gain = likelihood / (likelihood @ shares)[:, None] - 1
            kept_share = 0.5 ** (len(rows) / (_MIXTURE_ROWS + _MIXTURE_DELAYS * delay))
            new["gradient"] = kept_share * new["gradient"] + w @ gain
            new["curvature"] = kept_share * new["curvature"] + (gain.T * w) @ gain
            shares = _mixture_weights(new, delay)

            before = new["moment_weight"] * 0.5 ** (len(rows) / _MOMENT_ROWS)
            moments = _absorb(moments, before, numbers, w)
            new["moment_weight"] = before + w.sum()
            features = _features(basis, moments, numbers, part.codes)
            targets = y[rows] == np.arange(proba.shape[1])[-len(new["centre"]) :, None]
            new["means"], new["covariances"] = _step(
                new, features, log_odds.T, targets, w
            )

    # The next rows to be scored are taken to be about as many as these.
    horizon = delay + int(np.count_nonzero(weight))
    coef = _forecast_coef(new["means"], state["centre"], horizon)
    forecast: Any = {**moments, "coef": coef, "weights": shares}
    new["forecast"], new["n_seen"] = forecast, state["n_seen"] + len(y)
    if delay and new["n_seen"] - state["starts"][-1] >= delay / _N_PAST:
        past: Any = state["past"]
        last = slice(-min(delay, _N_PAST), None)
        past = {k: np.concatenate([v[last], [forecast[k]]]) for k, v in past.items()}
        new["past"] = past
        new["starts"] = np.append(state["starts"][last], new["n_seen"])
    return new


def _mixture_weights(state: OnlineState, delay: int) -> NDArray:
    """Maximise the approximate log-likelihood of the mixture over the simplex.

    This is an online Newton step on the mixture's log loss, with forgetting. A large
    penalty holds the weights' sum at 1.
    """
    prior = _PRIOR_WEIGHTS ** (delay / (delay + _STEP_ROWS))
    prior /= prior.sum()
    matrix = state["curvature"] + _PRECISION * np.eye(_N_MEMBERS)
    penalty = 100 * matrix.trace()
    lower = np.linalg.cholesky(matrix + penalty)
    target = state["gradient"] + _PRECISION * prior + penalty
    weights = nnls(lower.T, np.linalg.solve(lower, target))[0]
    return (1 - _FIXED_SHARE) * weights / weights.sum() + _FIXED_SHARE * prior


def _step(
    state: OnlineState, features: Any, log_odds: NDArray, y: NDArray, weight: NDArray
) -> tuple[list[NDArray], list[NDArray]]:
    """Return the filters' means and covariances after they drift and see some rows.

    `log_odds` and the boolean `y` have the shape (n_models, n_rows).
    """
    n_rows = len(weight)
    design = np.ones((len(y), n_rows, state["means"][-1].shape[2]))
    design[..., 2] = log_odds - state["centre"][:, None]
    if features is not None:
        design[..., 3:] = features
    means, covariances = [], []
    for group, filters in enumerate(_FILTERS):
        mean, prior = state["means"][group].copy(), state["covariances"][group].copy()
        size = mean.shape[2]
        remains = 0.5 ** (n_rows / filters[:, 1:2])
        mean[..., 0] *= remains
        prior[..., 0, :] *= remains[..., None]
        prior[..., :, 0] *= remains[..., None]
        renewed = filters[:, 0] * (1 - remains[:, 0] ** 2)
        drift = _by_coefficient(renewed, n_rows * filters[:, 5:], size - 3)
        variances = np.einsum("...ii->...i", prior)
        variances += drift * (variances < _MOST_VARIANCE)

        rows = design[..., :size]
        columns = rows.transpose(0, 2, 1)
        logits = log_odds + (rows @ mean[..., None])[..., 0]
        proba = expit(logits)
        hessian = (columns * (weight * proba * (1 - proba))[:, :, None]) @ rows
        gradient = columns @ (weight * (y - proba))[..., None]
        posterior = np.linalg.solve(np.eye(size) + prior @ hessian, prior)
        step = posterior @ gradient
        # The prior's term, step' prior⁻¹ step, follows from Newton's equation.
        distance = (step * (gradient - hessian @ step)).sum(axis=(2, 3))
        tried = logits + _STEP_SIZES * (rows @ step)[..., 0]
        losses = np.maximum(tried, 0) - y * tried + np.log1p(np.exp(-np.abs(tried)))
        objective = losses @ weight + _STEP_SIZES[..., 0] ** 2 * distance / 2
        means.append(mean + _STEP_SIZES[objective.argmin(axis=0), 0, 0] * step[..., 0])
        covariances.append((posterior + posterior.swapaxes(2, 3)) / 2)
    return means, covariances
