"""Intervals from the disagreement of members that trained on different rows."""

from typing import TypedDict

from torch import Tensor

from .._interval import log_odds


class Spread(TypedDict):
    """How far an interval reaches from the mean log-odds. It is stored in pickles."""

    #: The members' variance of the log-odds, averaged over the training rows. A few
    #: members often agree on a row by chance, so its own variance is pooled with this.
    mean_variance: float
    #: The half-width, in pooled standard deviations.
    n_deviations: float
    #: The cap on that half-width. The mean variance is mostly that of contested rows,
    #: and must not open every class of a sure row.
    widest: float
    #: The bound that faces 0 or 1 reaches further, by this times the squared log-odds.
    #: All members understate extreme odds alike, which their variance cannot show.
    outward: float


def spread_bounds(midpoint: Tensor, spread: Spread) -> tuple[Tensor, Tensor]:
    """Bound each probability, as (n_classes, n_rows), from the members' logits."""
    odds = log_odds(midpoint.mT)
    mean = odds.mean(dim=0)
    variance = (odds - mean).square_().sum(dim=0) / (len(odds) - 1)
    half = spread["n_deviations"] * ((variance + spread["mean_variance"]) / 2).sqrt_()
    half.clamp_(max=spread["widest"])
    lower = mean - half - spread["outward"] * mean.clamp(max=0).square_()
    upper = mean + half + spread["outward"] * mean.clamp(min=0).square_()
    return lower.sigmoid_(), upper.sigmoid_()
