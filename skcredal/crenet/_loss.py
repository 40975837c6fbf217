"""Interval SoftMax and the training losses, for any torch loop."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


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
    _check_intervals(midpoint, radius)
    # Taking the top class out of the total would cancel, so it is masked instead.
    top = midpoint.argmax(dim=-1, keepdim=True)
    others = midpoint.scatter(-1, top, -torch.inf).logsumexp(dim=-1, keepdim=True)
    log_proba = midpoint.log_softmax(dim=-1)
    odds = log_proba - (-log_proba.exp().scatter(-1, top, 0)).log1p()
    odds = odds.scatter(-1, top, midpoint.gather(-1, top) - others)
    return (odds - radius).sigmoid(), (odds + radius).sigmoid()


class CreNetLoss(nn.Module):
    """The two-part loss of a credal-set network.

    The upper probabilities are trained on the mean cross-entropy of the batch.
    The lower ones are trained on the mean over the share `delta` of the batch
    that they fit worst, which stands in for a shift of the data. Each vector of
    bounds is normalised to sum to 1 before its cross-entropy is taken.

    Call it as ``loss(output, target, sample_weight=None)``:

    - `output` is the pair ``(midpoint, radius)`` that :class:`IntervalHead`
      returns, both of shape ``(..., n_samples, n_classes)``;
    - `target` holds class indices, of shape ``(..., n_samples)``;
    - `sample_weight` has the shape of `target`. With weights, `delta` is a share
      of the total weight.

    Leading axes index independent networks, whose losses are averaged.

    Parameters
    ----------
    delta : float, default=0.5
        Share of the batch that trains the lower bounds, in [0.5, 1]. The row on
        the boundary counts in part. Smaller values give wider intervals.

    References
    ----------
    K. Wang et al., "Credal Deep Ensembles for Uncertainty Quantification",
    NeurIPS 2024.

    Examples
    --------
    >>> import torch
    >>> from skcredal.crenet import CreNetLoss
    >>> midpoint, radius = torch.zeros(4, 2), torch.ones(4, 2)
    >>> CreNetLoss(delta=0.5)((midpoint, radius), torch.tensor([0, 1, 1, 0]))
    tensor(1.3863)
    """

    def __init__(self, delta: float = 0.5) -> None:
        super().__init__()
        if not 0.5 <= delta <= 1:
            raise ValueError(f"delta must be in the range [0.5, 1], got {delta!r}.")
        self.delta = delta

    def forward(
        self,
        output: tuple[Tensor, Tensor],
        target: Tensor,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss of a batch, as a scalar."""
        midpoint, radius = output
        _check_intervals(midpoint, radius)
        for name, value in (("target", target), ("sample_weight", sample_weight)):
            if value is not None and value.shape != midpoint.shape[:-1]:
                raise ValueError(
                    f"{name} must have one entry for each row, that is the shape "
                    f"{tuple(midpoint.shape[:-1])}, got {tuple(value.shape)}."
                )
        # Half precision has too little range for the exponentials.
        dtype = torch.promote_types(midpoint.dtype, torch.float32)
        # The stacked heads store the rows innermost, where reductions are fastest.
        midpoint, radius = midpoint.mT.to(dtype), radius.mT.to(dtype)
        log_proba = midpoint.log_softmax(dim=-2)
        # This caps the log-odds of a class whose probability rounds to 1.
        rest = (1 + torch.finfo(dtype).eps) - log_proba.exp()
        odds = log_proba - rest.log()
        # The lower and the upper bounds go through each operation together.
        signs = odds.new_tensor([-1, 1]).view(2, *[1] * odds.ndim)
        bounds = torch.addcmul(odds, signs, radius)
        labels = target.long().unsqueeze(-2).expand(2, *target.shape[:-1], 1, -1)
        own = functional.logsigmoid(bounds.gather(-2, labels)).squeeze(-2)
        total = bounds.sigmoid().sum(dim=-2) + torch.finfo(dtype).tiny
        return _two_part_mean(total.log() - own, sample_weight, self.delta)


class SoftmaxLoss(nn.Module):
    """Cross-entropy of stacked networks, called like :class:`CreNetLoss`.

    With `delta`, it is the average of the plain loss and of the loss on the
    worst share `delta` of the batch.
    """

    def __init__(self, delta: float | None = None) -> None:
        super().__init__()
        self.delta = delta

    def forward(
        self, output: tuple[Tensor], target: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        """Compute the loss of a batch, as a scalar."""
        losses = functional.cross_entropy(output[0].mT, target, reduction="none")
        both = losses.expand(2, *losses.shape)
        return _two_part_mean(both, sample_weight, self.delta or 1.0) / 2


def _two_part_mean(losses: Tensor, weight: Tensor | None, delta: float) -> Tensor:
    """Add the mean of the worst share `delta` of `losses[0]` to that of `losses[1]`.

    The rows are on the last axis, and further axes hold networks, which are averaged.
    """
    ranked, order = losses.sort(descending=True)
    n_rows = losses.shape[-1]
    cuts = np.reshape([delta, 1.0], (2, *[1] * (losses.ndim - 1)))
    if weight is None:
        ranks = (np.arange(n_rows + 1) / n_rows / cuts).clip(max=1)
        shares = ranked.new_tensor(np.diff(ranks))
    else:
        sums = weight.to(ranked).expand_as(ranked).gather(-1, order).cumsum(dim=-1)
        whole = sums[..., -1:].clamp(min=torch.finfo(sums.dtype).tiny)
        covered = (sums / (whole * sums.new_tensor(cuts))).clamp_(max=1)
        shares = functional.pad(covered, (1, 0)).diff()
    return (ranked * shares).sum() * (2 * n_rows / losses.numel())


def _check_intervals(midpoint: Tensor, radius: Tensor) -> None:
    """Raise unless the shapes describe intervals for two or more classes."""
    if midpoint.shape != radius.shape or midpoint.ndim < 1 or midpoint.shape[-1] < 2:
        raise ValueError(
            "midpoint and radius must share a shape (..., n_classes) with at least "
            f"2 classes, got {tuple(midpoint.shape)} and {tuple(radius.shape)}."
        )
