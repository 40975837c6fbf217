"""The credal loss and its gradient, for NumPy arrays and torch tensors alike.

`xp` is the module that the arrays belong to.
"""

import math
from typing import Any

from ._interval import sum_of_others


def worst_shares(xp: Any, losses: Any, share: Any, delta: float) -> Any:
    """Give each row's share of the part `delta` of its batch with the highest loss.

    The arrays have the shape (n_networks, n_samples).
    """
    order = xp.arange(len(share), device=share.device)[:, None], xp.argsort(-losses)
    ranked = share[order]
    room = (delta + ranked - ranked.cumsum(-1)).clip(0)
    worst = xp.empty_like(share)
    worst[order] = xp.minimum(room, ranked) / delta
    return worst


def interval_loss(
    xp: Any, midpoint: Any, radius: Any, target: Any, share: Any, *, delta: float
) -> tuple[Any, Any, Any]:
    """Return the loss, and its gradients in `midpoint` and `radius`.

    The work is done on (n_networks, n_classes, n_samples), which is how the stacked
    heads store their output. The lower and upper bounds are stacked on a further
    first axis, so that each operation serves both.
    """
    *_, n_rows, n_classes = shape = midpoint.shape
    midpoint, radius = (a.reshape(-1, n_rows, n_classes).mT for a in (midpoint, radius))
    target, share = target.reshape(-1, n_rows), share.reshape(-1, n_rows)
    labels = (
        slice(None),
        xp.arange(len(target), device=target.device)[:, None],
        # A negative label must be out of range, not count from the end.
        xp.where(target < 0, n_classes, target),
        xp.arange(n_rows, device=target.device),
    )

    # Terms below exp(floor) change no sum, and would breed slow subnormals.
    floor = math.log(xp.finfo(midpoint.dtype).tiny) / 2
    log_odds = midpoint - xp.amax(midpoint, axis=-2, keepdims=True)
    scaled = xp.exp(log_odds.clip(floor, 0))
    is_top = xp.floor(scaled)
    rest = sum_of_others(scaled, is_top)
    log_odds -= xp.log(rest)

    # The log-odds against each bound, and then the bounds.
    bounds = xp.empty((2, *rest.shape), dtype=rest.dtype, device=rest.device)
    xp.subtract(radius, log_odds, out=bounds[0])
    xp.negative(xp.add(log_odds, radius, out=bounds[1]), out=bounds[1])
    against = bounds[labels]
    xp.exp(xp.clip(bounds, floor, -floor, out=bounds), out=bounds)
    bounds += 1
    xp.reciprocal(bounds, out=bounds)

    # A row's loss is log(sum(q)) - log(q_y).
    total = bounds.sum(-2)
    surprise = against.clip(0) + xp.log1p(xp.exp(-abs(against)))
    losses = xp.log(total) + surprise
    shares = xp.stack([worst_shares(xp, losses[0], share, delta), share]) / len(share)

    grad = 1 - bounds
    grad *= bounds
    grad *= (shares / total)[:, :, None]
    grad[labels] += shares * xp.expm1(-surprise)
    grad_midpoint, grad_radius = grad[1] + grad[0], grad[1] - grad[0]
    # A midpoint raises its own log-odds and lowers those of the other classes.
    scaled *= sum_of_others(grad_midpoint / rest, is_top)
    grad_midpoint -= scaled
    loss = (losses * shares).sum()
    return loss, grad_midpoint.mT.reshape(shape), grad_radius.mT.reshape(shape)
