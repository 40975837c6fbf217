"""Interval SoftMax: from intervals of logits to intervals of probabilities."""

from typing import Any

import torch
from torch import Tensor


def interval_softmax(midpoint: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    """Turn intervals of logits into intervals of probabilities.

    The bounds of a class come from moving its logit to either end of
    ``midpoint ± radius`` while the other classes stay at their midpoints. They
    enclose ``softmax(midpoint)``, so the lower bounds sum to at most 1 and the
    upper bounds to at least 1. Time and memory are linear in the number of
    classes, and the result is differentiable.

    Parameters
    ----------
    midpoint : Tensor of shape (..., n_classes)
        Centres of the logit intervals.
    radius : Tensor of shape (..., n_classes)
        Non-negative half-lengths of the logit intervals.

    Returns
    -------
    lower, upper : Tensor of shape (..., n_classes)
        Probability bounds. :class:`skcredal.CredalSet` tightens them to the
        reachable ones.

    References
    ----------
    K. Wang et al., "Credal Deep Ensembles for Uncertainty Quantification",
    NeurIPS 2024.

    Examples
    --------
    >>> import torch
    >>> from skcredal.crenet import interval_softmax
    >>> interval_softmax(torch.tensor([1.0, 0.0]), torch.tensor([1.0, 0.0]))
    (tensor([0.5000, 0.2689]), tensor([0.8808, 0.2689]))
    """
    check_logit_intervals(midpoint, radius)
    # Working on the last axis but one lets the stacked networks, which store
    # the rows innermost, vectorise over rows however few classes there are.
    odds = log_odds(torch.atleast_2d(midpoint).mT).mT.reshape(midpoint.shape)
    return (odds - radius).sigmoid_(), (odds + radius).sigmoid_()


def predict_bounds(midpoint: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    """Compute `interval_softmax` of float64 tensors faster, with no gradient.

    Odds need no logarithm or sigmoid. They would overflow for a huge radius.
    """
    if not radius.amax() < 300:
        return interval_softmax(midpoint, radius)
    midpoint, factor = midpoint.mT, radius.mT.exp()
    scaled = (midpoint - midpoint.amax(dim=-2, keepdim=True)).clamp_(min=-350).exp_()
    rest = sum_of_others(scaled, scaled.floor())
    lower = scaled / torch.addcmul(scaled, rest, factor)
    scaled *= factor
    return lower.mT, scaled.div_(rest.add_(scaled)).mT


def point_prediction(output: tuple[Tensor, ...]) -> Tensor:
    """Give each member's softmax, or the intersection probability of its intervals."""
    if len(output) == 1:
        return output[0].softmax(dim=-1)
    lower, upper = interval_softmax(*output)
    free = (1 - lower.sum(dim=-1, keepdim=True)).clamp_(min=0)
    width = (upper - lower).minimum(free)
    return lower + width * free / width.sum(dim=-1, keepdim=True).clamp_(min=1e-30)


def sum_of_others(values: Any, is_top: Any) -> Any:
    """Leave-one-out sums along axis -2, where the top class may dwarf the rest."""
    top = values * is_top
    low = values - top
    others = low.sum(axis=-2, keepdims=True) - low
    top -= top.sum(axis=-2, keepdims=True)
    others -= top
    return others


def check_logit_intervals(midpoint: Tensor, radius: Tensor) -> None:
    """Raise unless the shapes describe intervals for two or more classes."""
    if midpoint.shape != radius.shape or midpoint.ndim < 1 or midpoint.shape[-1] < 2:
        raise ValueError(
            "midpoint and radius must share a shape (..., n_classes) with at least "
            f"2 classes, got {tuple(midpoint.shape)} and {tuple(radius.shape)}."
        )


def log_odds(logits: Tensor) -> Tensor:
    """Each logit minus the log-sum-exp of the others, along axis -2."""
    # Subtracting the top class from the total would cancel, so it is masked.
    top, index = logits.max(dim=-2, keepdim=True)
    others = logits.scatter(-2, index, -torch.inf)
    second = others.detach().amax(dim=-2, keepdim=True)
    scaled = (others - second).exp_()
    total = scaled.sum(dim=-2, keepdim=True)
    rest = ((total - scaled) * (second - top).exp_() + 1).log()
    return (logits - top - rest).scatter_(-2, index, top - second - total.log())
