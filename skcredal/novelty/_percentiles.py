"""From several scores of a row to one, to its percentile, and to a wider set."""

from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

# On a grid, most distances are equal, and a small step must not look like a leap.
_SMALLEST_UNIT = 0.02
_FEWEST_ROWS = 20
# Near 0 the scores are averaged, and at large values the largest one counts.
_HARDNESS = 2.0
# The percentiles are tabulated at multiples of this. Rounding errors then cannot
# move a row across a tie.
_STEP = 2.0**-9


class Widening(NamedTuple):
    """How early and how fast a set opens with novelty: see `Scale`."""

    #: The midpoint lies `margin` above the score of this share of the familiar rows.
    level: float
    margin: float
    steepness: float
    implausibility: float


class Scale(TypedDict):
    """How a row's scores become its novelty. It is stored in pickles.

    The combined score is ``logsumexp(parts * slopes + offsets) * slope + offset``: a
    soft maximum, since a strange row may stand out in one score only. Familiar rows
    have their median at 0 and their 95th percentile at 1.
    """

    slopes: NDArray
    offsets: NDArray
    slope: float
    offset: float
    #: Combined scores in rising order, and the share of familiar rows below each.
    knots: NDArray
    levels: NDArray
    #: The score at which half of a sure belief is withdrawn, and the slope there in
    #: log-odds.
    midpoint: float
    steepness: float
    #: Those odds are divided by the largest upper bound, raised to this power.
    implausibility: float


def fit_scale(
    parts: NDArray,
    is_common: NDArray,
    weight: NDArray,
    importance: NDArray,
    widening: Widening,
) -> Scale:
    """Learn from held-out rows, which have one column of `parts` for each score."""
    ordinary = parts[~is_common] if (~is_common).sum() >= _FEWEST_ROWS else parts
    origins, units = _origin_and_unit(ordinary)
    slopes = _HARDNESS / units * (importance > 0)
    offsets = np.log(importance.clip(1e-30)) - origins * slopes
    origin, unit = _origin_and_unit(_soft_maximum(ordinary * slopes + offsets))
    slope = 1 / max(float(unit), _HARDNESS / 2)
    offset = -slope * float(origin)

    scores = _soft_maximum(parts * slopes + offsets) * slope + offset
    scores = _cap_common(scores, is_common)
    knots, inverse = np.unique(np.ceil(scores / _STEP - 1e-6), return_inverse=True)
    knots = np.append(knots, knots[-1] + 1) * _STEP
    # A new row has the chance of one more row to lie beyond the last.
    total = weight.sum() + (1 if is_common.all() else np.median(weight[~is_common]))
    levels = np.append(0, np.cumsum(np.bincount(inverse, weight))) / total
    doubted = max(float(np.interp(widening.level, levels, knots)), 1)
    return Scale(
        slopes=slopes,
        offsets=offsets,
        slope=slope,
        offset=offset,
        knots=knots,
        levels=levels,
        midpoint=doubted + widening.margin,
        steepness=widening.steepness,
        implausibility=widening.implausibility,
    )


def combine(scale: Scale, parts: NDArray, is_common: NDArray) -> NDArray:
    """Return each row's combined score."""
    scores = _soft_maximum(parts * scale["slopes"] + scale["offsets"])
    return _cap_common(scores * scale["slope"] + scale["offset"], is_common)


def percentile(scale: Scale, scores: NDArray) -> NDArray:
    """Return the share of familiar rows below each score; it rises beyond the last."""
    knots, levels = scale["knots"], scale["levels"]
    beyond = np.maximum(scores - knots[-1], 0)
    return np.interp(scores, knots, levels) + (1 - levels[-1]) * beyond / (1 + beyond)


def vacuous_share(scale: Scale, scores: NDArray, upper: NDArray) -> NDArray:
    """Return, as a column, the share of each row's set to hand to the vacuous one.

    Its odds rise with novelty, and also when no class is plausible. The mixture would
    otherwise leave such a row's uncertainty to be read as aleatoric, and rank it as
    more familiar than a confident row at the same distance.
    """
    log_odds = scale["steepness"] * (scores - scale["midpoint"])
    log_odds -= scale["implausibility"] * np.log(upper.max(axis=1))
    return expit(log_odds)[:, None]


def rank_gap(
    values: NDArray, seen: NDArray, unseen: NDArray, peers: NDArray
) -> NDArray:
    """Return how much higher scores would be if a model had not seen their rows.

    `seen` and `unseen` are samples of each kind, and their gap is read at the rank
    that each of the `values` has among its `peers`.
    """
    levels = np.linspace(0.03, 0.97, 16)
    gaps = np.quantile(unseen, levels) - np.quantile(seen, levels)
    return np.interp(values, np.quantile(peers, levels), gaps)


def _soft_maximum(values: NDArray) -> NDArray:
    return np.logaddexp.reduce(values, axis=1)


def _cap_common(scores: NDArray, is_common: NDArray) -> NDArray:
    """Put common rows below the median, however isolated, and keep their order."""
    return np.where(is_common, -np.logaddexp(0, -scores), scores)


def _origin_and_unit(values: NDArray) -> tuple[NDArray, NDArray]:
    median, high = np.quantile(values, [0.5, 0.95], axis=0)
    return median, np.maximum(high - median, _SMALLEST_UNIT)
