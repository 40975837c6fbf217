"""Interval SoftMax, the losses and the heads, against naive formulas."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from skorch import NeuralNet
from torch import nn
from torch.testing import assert_close

from skcredal.crenet import CreNetLoss, IntervalHead, interval_softmax
from skcredal.crenet._bounds import ensemble_bounds
from skcredal.crenet._loss import SoftmaxLoss


def draw(*shape, seed=0, scale=2.0):
    generator = torch.Generator().manual_seed(seed)
    midpoint = scale * torch.randn(shape, generator=generator, dtype=torch.float64)
    radius = 2 * torch.rand(shape, generator=generator, dtype=torch.float64)
    target = torch.randint(shape[-1], shape[:-1], generator=generator)
    return midpoint.requires_grad_(), radius.requires_grad_(), target


def naive_log_bounds(midpoint, radius):
    """Take one full softmax for each class and each end of its interval."""
    shift = torch.diag_embed(radius)
    return [
        (midpoint.unsqueeze(-2) + sign * shift).log_softmax(-1).diagonal(0, -2, -1)
        for sign in (-1, 1)
    ]


def naive_worst_mean(losses, delta):
    ranked = losses.sort(descending=True).values
    whole, part = divmod(delta * len(ranked), 1)
    total = ranked[: int(whole)].sum() + (part * ranked[int(whole)] if part else 0)
    return total / (delta * len(ranked))


def naive_loss(midpoint, radius, target, delta):
    lower, upper = (
        nn.functional.cross_entropy(log_bound, target, reduction="none")
        for log_bound in naive_log_bounds(midpoint, radius)
    )
    return upper.mean() + naive_worst_mean(lower, delta)


@pytest.mark.parametrize("shape", [(3,), (9, 2), (2, 9, 7)])
@pytest.mark.parametrize("scale", [0.0, 2.0, 1e4])
def test_interval_softmax_matches_its_definition(shape, scale):
    midpoint, radius, _ = draw(*shape, scale=scale)
    radius = radius * max(scale, 1)
    lower, upper = interval_softmax(midpoint, radius)
    assert_close([lower, upper], [b.exp() for b in naive_log_bounds(midpoint, radius)])
    assert (lower.sum(-1) <= 1 + 1e-12).all()
    assert (upper.sum(-1) >= 1 - 1e-12).all()


@pytest.mark.parametrize("scale", [0.0, 2.0])
def test_interval_softmax_gradient(scale):
    assert torch.autograd.gradcheck(interval_softmax, draw(4, 3, scale=scale)[:2])


@pytest.mark.parametrize("delta", [0.5, 0.73, 1.0])
@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize("scale", [0.0, 2.0, 30.0])
def test_loss_and_gradient_match_the_naive_ones(delta, n_classes, scale):
    *output, target = draw(11, n_classes, scale=scale)
    loss = CreNetLoss(delta)(output, target)
    expected = naive_loss(*output, target, delta)
    assert_close(loss, expected)
    assert_close(
        torch.autograd.grad(loss, output), torch.autograd.grad(expected, output)
    )


def test_loss_gradient_by_finite_differences_with_members_and_weights():
    *output, target = draw(2, 7, 4)
    weight = draw(2, 7)[1].detach()
    loss = CreNetLoss(0.6)
    assert torch.autograd.gradcheck(lambda *o: 3 * loss(o, target, weight), output)


def test_single_precision_gradient_survives_confident_mistakes():
    midpoint = torch.tensor([[30.0, 0.0, -1.0], [0.0, 25.0, 1.0]], requires_grad=True)
    radius = torch.ones(2, 3, requires_grad=True)
    target = torch.tensor([1, 1])
    grads = torch.autograd.grad(CreNetLoss()((midpoint, radius), target), midpoint)
    expected = naive_loss(midpoint.double(), radius.double(), target, 0.5)
    assert_close(grads, torch.autograd.grad(expected, midpoint))


def test_loss_is_finite_for_huge_outputs():
    midpoint, radius, target = draw(8, 3, scale=1e6)
    loss = CreNetLoss()((midpoint.float(), 1e6 * radius.float()), target)
    assert all(
        g.isfinite().all() for g in torch.autograd.grad(loss, (midpoint, radius))
    )
    assert loss.isfinite()


def test_members_losses_are_averaged():
    midpoint, radius, target = draw(3, 9, 4)
    each = [naive_loss(*one, 0.5) for one in zip(midpoint, radius, target, strict=True)]
    assert_close(CreNetLoss()((midpoint, radius), target), torch.stack(each).mean())


def test_weights_repeat_rows_in_the_loss():
    midpoint, radius, target = draw(6, 3)
    weight = torch.tensor([2, 0, 1, 3, 1, 0])
    repeated = (t.repeat_interleave(weight, 0) for t in (midpoint, radius, target))
    assert_close(
        CreNetLoss(0.6)((midpoint, radius), target, weight), naive_loss(*repeated, 0.6)
    )


@pytest.mark.parametrize("delta", [None, 0.6, 1.0])
def test_softmax_loss(delta):
    logits, _, target = draw(1, 9, 4)
    losses = nn.functional.cross_entropy(logits[0], target[0], reduction="none")
    expected = (losses.mean() + naive_worst_mean(losses, delta or 1.0)) / 2
    assert_close(SoftmaxLoss(delta)((logits,), target), expected)


def test_weights_repeat_rows_in_the_head():
    features = draw(5, 4)[0]
    weight = torch.tensor([2, 1, 0, 3, 1])
    head = IntervalHead(4, 3).double()
    weighted = [part.repeat_interleave(weight, 0) for part in head(features, weight)]
    assert_close(weighted, list(head(features.repeat_interleave(weight, 0))))


@pytest.mark.parametrize("batch_norm", [True, False])
def test_parts_train_in_a_stock_skorch_net(batch_norm):
    X = np.random.default_rng(0).normal(size=(129, 2)).astype(np.float32)
    y = (X[:, 0] > 0).astype(np.int64)
    generator = torch.Generator().manual_seed(0)
    head = IntervalHead(2, 2, batch_norm=batch_norm, generator=generator)
    options = {"train_split": None, "batch_size": 32, "lr": 0.1, "verbose": 0}
    NeuralNet(head, CreNetLoss, **options).fit(X, y)
    lower, _ = interval_softmax(*head.eval()(torch.from_numpy(X)))
    assert np.mean(lower.argmax(dim=1).numpy() == y) > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CreNetLoss(0.4), r"\[0.5, 1\]"),
        (lambda: CreNetLoss()(draw(4, 3)[:2], torch.eye(4, 3)), "one entry for each"),
        (lambda: interval_softmax(torch.ones(2, 3), torch.ones(3)), "share a shape"),
        (lambda: IntervalHead(4, 1), "n_classes >= 2"),
        (lambda: IntervalHead(4, 2)(torch.ones(3, 2, 2)), "Flatten"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("scale", [0.1, 10, 60])
def test_the_numpy_bounds_equal_interval_softmax(scale):
    noise = torch.randn(2, 3, 20, 4, dtype=torch.float64)
    midpoint, radius = 5 * scale * noise[0].round(), scale * noise[1].abs()
    lower, upper = interval_softmax(midpoint, radius)
    arrays = midpoint.numpy(), radius.numpy()
    expected = {
        "mean": (lower.mean(dim=0), upper.mean(dim=0)),
        "envelope": (lower.amin(dim=0), upper.amax(dim=0)),
    }
    for rule, bounds in expected.items():
        assert_allclose(ensemble_bounds(*arrays, rule, None), bounds, atol=1e-12)


@pytest.mark.parametrize("label", [-1, 2])
def test_a_label_out_of_range_is_refused(label):
    with pytest.raises(RuntimeError, match="out of bounds"):
        CreNetLoss()((torch.zeros(1, 2), torch.ones(1, 2)), torch.tensor([label]))


def test_weighted_head_under_autocast():
    generator = torch.Generator().manual_seed(0)
    head = IntervalHead(4, 3, generator=generator)
    features, weight = torch.randn(20, 4, generator=generator), torch.arange(20.0)
    expected = head(features, weight)
    with torch.autocast("cpu", torch.bfloat16):
        output = head(features, weight)
        CreNetLoss()(output, torch.arange(20) % 3, weight).backward()
    assert_close(output, expected, atol=0.05, rtol=0, check_dtype=False)
    assert head.layer.weight.grad.isfinite().all()
