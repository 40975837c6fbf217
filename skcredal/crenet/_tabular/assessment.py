"""What the held-out rows say about trained members: their scale and their spread."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from .._architecture import Architecture
from .._interval import log_odds
from .._network import Network, run_networks
from .._training.split import Sample, Split

# Each member is judged on this many of its held-out rows at most.
_MOST_ROWS = 5000
# A temperature that suits one member leaves their mean underconfident, the more so
# the more they disagree. The logits grow by up to this share to make up for that.
_SHARPENING = 0.2
# The factor on the logits lies within this ratio of 1.
_WIDEST_FACTOR = 5.0


class Assessment(NamedTuple):
    """The map ``factor * logits + offsets``, and how the members do after it."""

    factor: float
    offsets: np.ndarray
    # The variance of the members' log-odds. Its mean over rows and classes counts
    # each as much as its probability moves with the log-odds.
    variance: float
    # A member's log loss on rows that it did not train on, or NaN without any, and
    # about how much lower that of the members' mean is.
    loss: float
    gain: float


def assess(
    network: Network,
    design: Architecture,
    sample: Sample,
    split: Split,
    validation: Sample | None,
) -> Assessment:
    """Calibrate the members on their held-out rows, and measure their disagreement."""
    is_held_out = validation is not None or len(split.valid[0]) > 0
    if validation is None:
        X, y, weight = sample._replace(weight=split.weight)
        members = split.valid if is_held_out else split.train[:1]
    else:
        X, y, weight = validation
        members = [validation.rows] * design.n_members
    members = [rows[:: 1 + len(rows) // _MOST_ROWS] for rows in members]
    rows = np.concatenate(members)
    weight = np.ones(len(rows)) if weight is None else weight[rows]
    share = weight / weight.sum()
    owner = np.repeat(np.arange(len(members)), list(map(len, members)))
    own, spread, slope = [], 0.0, 1e-300
    for chunk in design.chunks(len(rows)):
        logits = run_networks([network], X[rows[chunk]], None).output[0].cpu()
        own.append(logits.numpy()[owner[chunk], np.arange(logits.shape[1])])
        if design.n_members > 1:
            odds = log_odds(logits.mT)
            proba = odds.mean(dim=0).sigmoid().numpy()
            slopes = proba * (1 - proba) * share[chunk]
            spread += float((odds.var(dim=0).numpy() * slopes).sum())
            slope += float(slopes.sum())
    if not is_held_out:
        return Assessment(1.0, np.zeros(design.n_classes), spread / slope, math.nan, 0)
    totals = np.bincount(sample.y, sample.weight)
    factor, offsets, loss = fit_scaling(np.vstack(own), y[rows], share, totals)
    variance = factor**2 * spread / slope
    # To second order, with each confusion counted for both of its classes.
    gain = variance * slope / 4 * (1 - 1 / design.n_members)
    more = 1 + _SHARPENING * variance / (1 + variance)
    return Assessment(more * factor, more * offsets, more**2 * variance, loss, gain)


def fit_scaling(
    logits: np.ndarray, y: np.ndarray, share: np.ndarray, totals: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """Find the factor and the offsets with the least log loss, and that loss.

    The credal loss stresses the rows that fit worst, which flattens the logits and
    favours rare classes. So the offsets are a multiple of the log of the classes'
    `totals`, and two numbers are fitted however many classes there are. A weak prior
    keeps the logits as they are when the rows are few or all right.
    """
    # One over the effective number of rows.
    penalty = share @ share
    direction = np.log(totals / totals.sum() + penalty)
    direction -= direction.mean()
    labels = np.arange(len(y)), y

    def loss_and_gradient(w: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = math.exp(w[0]) * logits
        log_proba = log_softmax(scaled + w[1] * direction, axis=1)
        error = np.exp(log_proba)
        error[labels] -= 1
        slopes = np.column_stack([(error * scaled).sum(axis=1), error @ direction])
        return penalty * w @ w - share @ log_proba[
            labels
        ], 2 * penalty * w + share @ slopes

    bound = math.log(_WIDEST_FACTOR)
    bounds = [(-bound, bound), (None, None)]
    best = minimize(loss_and_gradient, np.zeros(2), jac=True, bounds=bounds)
    loss = best.fun - penalty * best.x @ best.x
    return math.exp(best.x[0]), best.x[1] * direction, float(loss)
