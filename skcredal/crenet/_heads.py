"""Output layers.

Stacked layers hold every member of an ensemble, and work on tensors of shape
``(n_members, n_units, n_samples)``. One batched product then serves all the
members, and reductions over a handful of classes still vectorise over rows.
"""

import numpy as np
import torch
from torch import Tensor, nn

MOMENTUM = 0.1
EPSILON = 1e-5


def uniform_parameter(
    shape: tuple[int, ...], fan_in: int, generator: torch.Generator | None
) -> nn.Parameter:
    """Draw a parameter as :class:`torch.nn.Linear` does, from `generator`."""
    bound = fan_in**-0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


class StackedHead(nn.Module):
    """Linear output layers with weighted batch normalisation.

    The output is ``(midpoint, radius)`` if `interval` is true and ``(logits,)``
    if not, each of shape ``(n_members, n_samples, n_classes)``.
    """

    mean: Tensor
    variance: Tensor

    def __init__(
        self,
        n_members: int,
        in_features: int,
        n_classes: int,
        *,
        interval: bool,
        batch_norm: bool,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.n_classes = n_classes
        self.interval = interval
        self.batch_norm = batch_norm
        shape = (n_members, 2 * n_classes if interval else n_classes)
        self.weight = uniform_parameter((*shape, in_features), in_features, generator)
        self.bias = nn.Parameter(torch.zeros(shape))
        if batch_norm:
            gain = torch.ones(shape)
            # Unit variance is too little for confident predictions. Two logits
            # mirror each other, so their difference needs less.
            gain[:, :n_classes] = 2.0 if n_classes > 2 else 1.5
            self.gain = nn.Parameter(gain)
            self.register_buffer("mean", torch.zeros(shape))
            self.register_buffer("variance", torch.ones(shape))

    @torch.no_grad()
    def start_at_prior(self, counts: np.ndarray) -> None:
        """Offset the logits by the log frequencies of the classes.

        Normalised logits have no other way to favour a class, and an offset that
        starts at zero takes hundreds of steps to reach that of a rare one.
        """
        log_prior = np.log(np.maximum(counts / counts.sum(), 1e-12))
        self.bias[:, : self.n_classes] = torch.from_numpy(log_prior - log_prior.mean())

    def forward(
        self, features: Tensor, sample_weight: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Map ``(n_members, in_features, n_samples)`` features to the output."""
        if self.batch_norm:
            output = self._normalise(torch.bmm(self.weight, features), sample_weight)
        else:
            output = torch.baddbmm(self.bias.unsqueeze(-1), self.weight, features)
        if not self.interval:
            return (output.mT,)
        midpoint, raw_radius = output.chunk(2, dim=1)
        return midpoint.mT, nn.functional.softplus(raw_radius).mT

    def _normalise(self, output: Tensor, weight: Tensor | None) -> Tensor:
        # One row has no spread, so it is normalised by the running statistics.
        use_batch = self.training and output.shape[-1] > 1
        if weight is None or not use_batch:
            return nn.functional.batch_norm(
                output.view(1, -1, output.shape[-1]),
                self.mean.view(-1),
                self.variance.view(-1),
                self.gain.view(-1),
                self.bias.view(-1),
                training=use_batch,
                momentum=MOMENTUM,
                eps=EPSILON,
            ).view_as(output)
        # Under autocast the product has less precision than the statistics.
        output, weight = output.to(self.mean), weight.to(self.mean)
        total = weight.sum(dim=-1, keepdim=True).clamp(torch.finfo(weight.dtype).tiny)
        share = (weight / total).unsqueeze(1)
        mean = (output * share).sum(dim=-1)
        centred = output - mean.unsqueeze(-1)
        variance = (centred.square() * share).sum(dim=-1)
        self.mean.lerp_(mean.detach(), MOMENTUM)
        self.variance.lerp_(variance.detach(), MOMENTUM)
        factor = self.gain * (variance + EPSILON).rsqrt()
        return torch.addcmul(self.bias.unsqueeze(-1), centred, factor.unsqueeze(-1))


class IntervalHead(nn.Module):
    """Output layer that gives each class an interval of logits.

    Put it after any feature extractor, train with :class:`CreNetLoss`, and turn
    its output into probability bounds with :func:`interval_softmax`.

    Call it as ``head(features, sample_weight=None)``, with `features` of shape
    ``(n_samples, in_features)``. It returns ``(midpoint, radius)``, both of shape
    ``(n_samples, n_classes)``. In training mode, `sample_weight` of shape
    ``(n_samples,)`` weights the statistics of the batch.

    Parameters
    ----------
    in_features : int
        Width of the features.
    n_classes : int
        Number of classes, at least 2.
    batch_norm : bool, default=True
        Whether to normalise the outputs over the batch, which keeps the
        intervals from collapsing to points.
    generator : torch.Generator, default=None
        Source of the initial weights. By default, torch's global generator.

    References
    ----------
    K. Wang et al., "Credal Deep Ensembles for Uncertainty Quantification",
    NeurIPS 2024.

    Examples
    --------
    >>> import torch
    >>> from skcredal.crenet import CreNetLoss, IntervalHead, interval_softmax
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), IntervalHead(8, 3))
    >>> X, y = torch.rand(6, 4), torch.tensor([0, 1, 2, 0, 1, 2])
    >>> CreNetLoss()(model(X), y).backward()
    >>> lower, upper = interval_softmax(*model.eval()(X))
    >>> lower.shape, bool((lower <= upper).all())
    (torch.Size([6, 3]), True)
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        *,
        batch_norm: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if in_features < 1 or n_classes < 2:
            raise ValueError(
                "IntervalHead needs in_features >= 1 and n_classes >= 2, got "
                f"in_features={in_features} and n_classes={n_classes}."
            )
        self.in_features = in_features
        self.n_classes = n_classes
        self.layer = StackedHead(
            1,
            in_features,
            n_classes,
            interval=True,
            batch_norm=batch_norm,
            generator=generator,
        )

    def forward(
        self, features: Tensor, sample_weight: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Compute the midpoints and radii of a batch."""
        if features.ndim != 2 or features.shape[1] != self.in_features:
            raise ValueError(
                f"features must have the shape (n_samples, {self.in_features}), got "
                f"{tuple(features.shape)}. Flatten them, or change in_features."
            )
        weight = None if sample_weight is None else sample_weight[None]
        midpoint, radius = self.layer(features.T[None], weight)
        return midpoint[0], radius[0]
