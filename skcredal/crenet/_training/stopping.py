"""Early stopping for networks that get a temperature after their training."""

import math
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy

from .hooks import Hook, StopTraining

# The temperature's factor lies within this ratio of 1.
_WIDEST_FACTOR = 5.0


def fit_temperature(logits: Tensor, y: Tensor, weight: Tensor) -> tuple[float, Tensor]:
    """Find the factor on the logits with the least log loss, and each row's loss.

    `logits` has the shape (n_rows, n_classes), and `weight` sums to 1. A weak prior
    keeps the factor near 1 when the rows are few or all right.
    """
    by_class, n_rows = logits.T.contiguous()[None], 1 / float(weight.square().sum())

    def losses(log_factor: float) -> Tensor:
        scaled = by_class * math.exp(log_factor)
        return cross_entropy(scaled, y[None], reduction="none")[0]

    def objective(log_factor: float) -> float:
        return float(losses(log_factor) @ weight) + log_factor**2 / n_rows

    bound = math.log(_WIDEST_FACTOR)
    best = minimize_scalar(objective, bounds=(-bound, bound), options={"xatol": 0.01})
    return math.exp(best.x), losses(best.x)


class KeepLatest(Hook):
    """Keep the latest weights whose held-out loss is not clearly above the lowest.

    The loss is taken at its best temperature, since mere overconfidence is mended
    afterwards. "Clearly" is measured in standard errors of the paired difference, so
    a noisy table stops soon after its best epoch, while a clean one, whose loss hangs
    on a few rows, trains on.
    """

    def __init__(self, standard_errors: float, patience: int) -> None:
        self.standard_errors = standard_errors
        self.patience = patience

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.batches_: list[tuple[Tensor, Tensor, Tensor]] = []
        self.best_losses_: Tensor | None = None
        self.state_: dict[str, Tensor] = {}
        self.misses_ = 0

    def on_batch_end(
        self, net: Any, batch: Any, training: bool, y_pred: Tensor, **kwargs: Any
    ) -> None:
        if not training:
            logits = y_pred.reshape(len(batch[1]), -1)
            self.batches_.append((logits, batch[1], batch.weight.flatten()))

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if not self.batches_:
            return
        logits, y, weight = map(torch.cat, zip(*self.batches_, strict=True))
        self.batches_ = []
        weight = weight / weight.sum()
        _, losses = fit_temperature(logits, y, weight)
        is_clear = False
        best = self.best_losses_
        if best is None or (rise := float((losses - best) @ weight)) <= 0:
            self.best_losses_ = losses
        else:
            error = float(((losses - best - rise) * weight).norm())
            is_clear = rise > self.standard_errors * error
        self.misses_ = self.misses_ + 1 if is_clear else 0
        if not is_clear:
            self.state_ = {k: v.clone() for k, v in net.module_.state_dict().items()}
        # A slow start is no sign of overfitting: wait longer in a longer training.
        elif self.misses_ >= max(self.patience, np.ceil(0.15 * len(net.epochs_))):
            raise StopTraining

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.misses_:
            net.module_.load_state_dict(self.state_)
        self.state_, self.best_losses_ = {}, None
