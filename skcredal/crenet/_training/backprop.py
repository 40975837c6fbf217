"""The gradient of the default credal network, without autograd.

The layers are so small that recording a graph and walking it back takes a fifth of
a step. Every other kind of network goes through autograd, and a test holds the two
equal.
"""

import torch
from torch import Tensor, nn

from .._heads import EPSILON, MOMENTUM
from .._loss import CreNetLoss, loss_and_gradients
from .._modules import Network, StackedMLP
from .batches import Batch


class Backpropagation:
    """Set the gradients of built-in layers under a normalised interval head."""

    @staticmethod
    def suits(network: Network, criterion: nn.Module, is_weighted: bool) -> bool:
        """Tell whether this class covers a training."""
        return (
            isinstance(network.backbone, StackedMLP)
            and isinstance(criterion, CreNetLoss)
            and network.head.batch_norm
            and not is_weighted
        )

    def __init__(self, network: Network, criterion: CreNetLoss) -> None:
        backbone, head = network.backbone, network.head
        assert isinstance(backbone, StackedMLP)
        self.delta, self.n_members = criterion.delta, network.n_members
        self.layers = list(zip(backbone.weights, backbone.biases, strict=True))
        self.head = head.weight, head.gain, head.bias
        self.running = head.mean.view(-1), head.variance.view(-1)

    @torch.no_grad()
    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the loss and the midpoints of a batch."""
        target = batch.y.view(self.n_members, -1)
        stacked, flat = (self.n_members, -1, target.shape[1]), (1, -1, target.shape[1])
        units = [batch.X.view(*target.shape, -1).mT]
        for weight, bias in self.layers:
            units.append(torch.baddbmm(bias, weight, units[-1]).relu_())
        last, gain, offset = self.head
        linear = torch.bmm(last, units[-1]).view(flat)
        output, *statistics = torch.native_batch_norm(
            linear,
            gain.view(-1),
            offset.view(-1),
            *self.running,
            True,
            MOMENTUM,
            EPSILON,
        )
        midpoint, raw_radius = output.view(stacked).mT.chunk(2, dim=2)
        radius = nn.functional.softplus(raw_radius)
        loss, *errors = loss_and_gradients(midpoint, radius, target, None, self.delta)

        errors[1] *= raw_radius.sigmoid()
        error = torch.cat([part.mT for part in errors], dim=1).view(flat)
        error, grad_gain, grad_offset = (
            torch.ops.aten.native_batch_norm_backward.default(
                error,
                linear,
                gain.view(-1),
                None,
                None,
                *statistics,
                True,
                EPSILON,
                [True] * 3,
            )
        )
        error = error.view(stacked)
        _set_grad(gain, grad_gain.view_as(gain))
        _set_grad(offset, grad_offset.view_as(offset))
        _set_grad(last, torch.bmm(error, units[-1].mT))
        for weight, bias in reversed(self.layers):
            # The sign of a ReLU's output is its slope.
            error = torch.bmm(last.mT, error).mul_(units.pop().sign_())
            _set_grad(weight, torch.bmm(error, units[-1].mT))
            _set_grad(bias, error.sum(dim=-1, keepdim=True))
            last = weight
        return loss, midpoint


def _set_grad(parameter: Tensor, gradient: Tensor) -> None:
    # A callback may have frozen the parameter.
    parameter.grad = gradient if parameter.requires_grad else None
