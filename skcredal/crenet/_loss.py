"""Training losses."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ._interval import check_logit_intervals
from ._loss_math import interval_loss, worst_shares

# Up to this many logits, torch spends longer dispatching than NumPy computing.
_NUMPY_SIZE = 2**17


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
        loss: Tensor = _FusedIntervalLoss.apply(
            midpoint, radius, target.long(), sample_weight, self.delta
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
            share = (
                share + worst_shares(torch, losses.detach(), share, self.delta)
            ) / 2
        return (losses * share).sum(dim=-1).mean()


def _row_shares(target: Tensor, weight: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Each row's share of its batch."""
    if weight is None:
        return torch.full_like(target, 1 / target.shape[-1], dtype=dtype)
    total = weight.sum(dim=-1, keepdim=True, dtype=dtype)
    return weight.to(dtype) / total.clamp_(min=torch.finfo(dtype).tiny)


def loss_and_gradients(
    midpoint: Tensor,
    radius: Tensor,
    target: Tensor,
    weight: Tensor | None,
    delta: float,
) -> list[Tensor]:
    """Compute the credal loss and its gradients in `midpoint` and `radius`."""
    inputs = midpoint, radius, target, _row_shares(target, weight, midpoint.dtype)
    if not midpoint.is_cpu or midpoint.numel() > _NUMPY_SIZE:
        return list(interval_loss(torch, *inputs, delta=delta))
    with np.errstate(all="ignore"):
        results = interval_loss(np, *(t.detach().numpy() for t in inputs), delta=delta)
    return [torch.from_numpy(np.asarray(array)) for array in results]


class _FusedIntervalLoss(torch.autograd.Function):
    """`loss_and_gradients` as one node of the graph."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        loss, *gradients = loss_and_gradients(*arguments)
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        grad_midpoint, grad_radius = ctx.saved_tensors
        return grad_midpoint * grad_loss, grad_radius * grad_loss, None, None, None
