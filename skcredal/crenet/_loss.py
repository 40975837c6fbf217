"""Training losses."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ._interval import check_logit_intervals, sum_of_others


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

    Leading axes index independent networks, whose losses are averaged. The
    gradient is written by hand for speed, and cannot be differentiated again.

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
        check_logit_intervals(midpoint, radius)
        for name, value in (("target", target), ("sample_weight", sample_weight)):
            if value is not None and value.shape != midpoint.shape[:-1]:
                raise ValueError(
                    f"{name} must have one entry for each row, that is the shape "
                    f"{tuple(midpoint.shape[:-1])}, got {tuple(value.shape)}."
                )
        # Half precision has too little range for the exponentials.
        dtype = torch.promote_types(midpoint.dtype, torch.float32)
        midpoint, radius = midpoint.to(dtype), radius.to(dtype)
        share = _row_shares(target, sample_weight, dtype)
        loss: Tensor = _FusedIntervalLoss.apply(
            midpoint.mT, radius.mT, target.long(), share, self.delta
        )
        return loss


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
        losses = nn.functional.cross_entropy(output[0].mT, target, reduction="none")
        share = _row_shares(target, sample_weight, losses.dtype)
        if self.delta is not None:
            share = (share + _worst_shares(losses.detach(), share, self.delta)) / 2
        return (losses * share).sum(dim=-1).mean()


def _row_shares(target: Tensor, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Each row's share of its batch."""
    if weight is None:
        return torch.full_like(target, 1 / target.shape[-1], dtype=dtype)
    total = weight.sum(dim=-1, keepdim=True, dtype=dtype)
    return weight.to(dtype) / total.clamp_(min=torch.finfo(dtype).tiny)


def _worst_shares(losses: Tensor, share: Tensor, delta: float) -> Tensor:
    """Each row's share of the part `delta` of its batch with the highest loss."""
    order = losses.argsort(dim=-1, descending=True)
    ranked = share.gather(-1, order)
    room = (ranked - ranked.cumsum(dim=-1)).add_(delta).clamp_(min=0)
    return torch.empty_like(share).scatter_(-1, order, room.minimum(ranked).div_(delta))


class _FusedIntervalLoss(torch.autograd.Function):
    """Interval SoftMax and the loss, on ``(..., n_classes, n_samples)`` tensors.

    The lower and upper bounds are stacked on a new first axis, so that each
    operation serves both.
    """

    @staticmethod
    def forward(
        ctx: Any,
        midpoint: Tensor,
        radius: Tensor,
        target: Tensor,
        share: Tensor,
        delta: float,
    ) -> Tensor:
        # Terms below exp(floor) change no sum, and would breed slow subnormals.
        floor = math.log(torch.finfo(midpoint.dtype).tiny) / 2
        shifted = midpoint - midpoint.amax(dim=-2, keepdim=True)
        scaled = shifted.clamp(min=floor).exp_()
        is_top = scaled.floor()
        rest = sum_of_others(scaled, is_top)
        log_odds = shifted.sub_(rest.log())

        bounds = midpoint.new_empty((2, *midpoint.shape))
        torch.sub(log_odds, radius, out=bounds[0])
        torch.add(log_odds, radius, out=bounds[1])
        index = target.unsqueeze(-2).expand(2, *target.shape[:-1], 1, -1)
        true_log_odds = bounds.gather(-2, index)
        bounds.clamp_(min=floor).sigmoid_()
        total = bounds.sum(dim=-2, keepdim=True)
        losses = total.log().sub_(nn.functional.logsigmoid(true_log_odds)).squeeze(-2)

        shares = torch.stack([_worst_shares(losses[0], share, delta), share])
        shares.div_(math.prod(target.shape[:-1]))
        ctx.save_for_backward(
            scaled, is_top, rest, bounds, total, true_log_odds, index, shares
        )
        return losses.mul_(shares).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        scaled, is_top, rest, bounds, total, true_log_odds, index, shares = (
            ctx.saved_tensors
        )
        shares = (shares * grad_loss).unsqueeze(-2)
        # A row's loss is log(sum(q)) - log(q_y), where q = sigmoid(z).
        grad = torch.addcmul(bounds, bounds, bounds, value=-1).mul_(shares / total)
        grad.scatter_add_(-2, index, (-true_log_odds).sigmoid_().mul_(shares).neg_())
        grad_lower, grad_upper = grad
        grad_log_odds = grad_upper + grad_lower
        # A midpoint raises its own log-odds and lowers those of the other classes.
        spill = sum_of_others(grad_log_odds / rest, is_top)
        grad_midpoint = grad_log_odds.addcmul_(scaled, spill, value=-1)
        return grad_midpoint, grad_upper - grad_lower, None, None, None
