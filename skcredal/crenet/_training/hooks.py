"""The trainer's own callbacks, which run before the user's."""

import math
from typing import Any

import numpy as np
import torch
from scipy.stats import entropy
from skorch.callbacks import Callback
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from .batches import MemberRows, count_batches

# Rows that estimate the head's statistics after an epoch, and at the end.
_EPOCH_STATISTICS_ROWS = 512
_FINAL_STATISTICS_ROWS = 8192
# A moving average spans at most this share of the training, lest it lag behind.
_LONGEST_AVERAGE = 0.1
# Neighbouring steps are much alike, so it takes about this many from its span.
_AVERAGED_STEPS = 12


class StopTraining(Exception):
    """A callback has ended the training on purpose."""


class Hook(Callback):
    """A callback with one more event, whose working state is never pickled."""

    def on_epoch_trained(self, net: Any) -> None:
        """Act between an epoch's last training batch and its validation."""

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not k.endswith("_")}


class OneCycle(Hook):
    """Raise the learning rates linearly, then lower them along a cosine."""

    def __init__(self, warmup: float) -> None:
        self.warmup = warmup

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        # These are read before a checkpoint brings back the rates of its last step.
        self.peaks_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_epoch_begin(
        self, net: Any, dataset_train: MemberRows, **kwargs: Any
    ) -> None:
        n_batches = count_batches(len(dataset_train), net.batch_size)
        self.n_steps_ = n_batches * len(net.epochs_)
        self.step_ = n_batches * (len(net.history) - 1 - net.epochs_.start)

    def on_batch_begin(self, net: Any, training: bool, **kwargs: Any) -> None:
        if not training:
            return
        rise = int(self.warmup * self.n_steps_)
        if self.step_ < rise:
            factor = (self.step_ + 1) / (rise + 1)
        else:
            progress = (self.step_ - rise) / (self.n_steps_ - rise)
            factor = (1 + math.cos(math.pi * progress)) / 2
        self._scale(net, factor)
        self.step_ += 1

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self._scale(net, 1.0)

    def _scale(self, net: Any, factor: float) -> None:
        for group, peak in zip(net.optimizer_.param_groups, self.peaks_, strict=True):
            group["lr"] = peak * factor


class MovingAverage(Hook):
    """Put a moving average of the weights in their place between the epochs.

    Validation, checkpoints and the fitted model thus all see the same weights.
    """

    def __init__(self, epochs: float) -> None:
        self.epochs = epochs

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.weights_: list[Tensor] = []
        self.latest_: list[Tensor] = []
        self.n_steps_ = 0

    def on_epoch_begin(
        self, net: Any, dataset_train: MemberRows, **kwargs: Any
    ) -> None:
        epochs = min(self.epochs, _LONGEST_AVERAGE * len(net.epochs_))
        self.span_ = max(epochs * count_batches(len(dataset_train), net.batch_size), 1)
        self.stride_ = max(int(self.span_ / _AVERAGED_STEPS), 1)
        if not self.weights_:
            self.weights_ = [p.detach() for p in net.module_.parameters()]
            self.average_ = [weight.clone() for weight in self.weights_]
        for weight, average, latest in zip(
            self.weights_, self.average_, self.latest_, strict=False
        ):
            # What a callback has changed in the meantime stays changed.
            torch.where(weight == average, latest, weight, out=weight)
        self.latest_ = []

    def on_batch_end(self, net: Any, training: bool, **kwargs: Any) -> None:
        self.n_steps_ += training
        if training and self.n_steps_ % self.stride_ == 0:
            decay = 1 - self.stride_ / min(self.n_steps_, self.span_)
            get_ema_multi_avg_fn(decay)(self.average_, self.weights_, None)

    def on_epoch_trained(self, net: Any) -> None:
        self.latest_ = [weight.clone() for weight in self.weights_]
        for weight, average in zip(self.weights_, self.average_, strict=True):
            weight.copy_(average)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.weights_, self.average_, self.latest_ = [], [], []


class KeepBest(Hook):
    """Stop when the validation loss has clearly risen, and go back to its best.

    Stopping at the first plateau would underfit clean data, where most of the gain
    comes late in the decay of the learning rate.
    """

    def __init__(self, tolerance: float, patience: int) -> None:
        self.tolerance = tolerance
        self.patience = patience

    def on_train_begin(self, net: Any, y: np.ndarray, **kwargs: Any) -> None:
        self.entropy_ = min(entropy(np.bincount(y)), 1.0)
        self.best_loss_, self.misses_ = math.inf, 0
        self.best_state_: dict[str, Tensor] = {}

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        loss = net.history[-1].get("valid_loss")
        if loss is None:
            return
        if loss < self.best_loss_:
            state = net.module_.state_dict()
            self.best_loss_ = loss
            self.best_state_ = {name: value.clone() for name, value in state.items()}
        noise = self.tolerance * (self.best_loss_ + self.entropy_)
        self.misses_ = self.misses_ + 1 if loss > self.best_loss_ + noise else 0
        if self.misses_ == self.patience:
            raise StopTraining

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.misses_:
            net.module_.load_state_dict(self.best_state_)
        self.best_state_ = {}


class HeadStatistics(Hook):
    """Replace the head's running statistics by those of the current weights.

    Running averages lag by tens of steps, which on small data is much of the
    training.
    """

    def on_epoch_begin(
        self,
        net: Any,
        dataset_train: MemberRows,
        dataset_valid: MemberRows | None,
        **kwargs: Any,
    ) -> None:
        self.rows_ = dataset_train
        self.is_watched_ = dataset_valid is not None or bool(net.callbacks)

    def on_epoch_trained(self, net: Any) -> None:
        if self.is_watched_:
            self._estimate(net, _EPOCH_STATISTICS_ROWS)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self._estimate(net, _FINAL_STATISTICS_ROWS)
        del self.rows_

    @torch.no_grad()
    def _estimate(self, net: Any, n_rows: int) -> None:
        network = net.module_.eval()
        head = network.head
        if not head.batch_norm:
            return
        rows = self.rows_.shuffled(np.random.default_rng(net.random_state), n_rows)
        total = first = second = head.mean.new_zeros(())
        for batch in self.rows_.store.batches(network, *rows, net.batch_size):
            features = network.backbone(batch[0], own=True)
            # Deviations from the running mean are small, so squares do not cancel.
            deviation = torch.bmm(head.weight, features) - head.mean.unsqueeze(-1)
            weight = batch.weight
            if weight is None:
                weight = torch.ones_like(deviation[:, 0])
            weighted = deviation * weight.unsqueeze(1)
            total = total + weight.sum(dim=-1, keepdim=True)
            first = first + weighted.sum(dim=-1)
            second = second + (weighted * deviation).sum(dim=-1)
        head.mean += first / total
        head.variance.copy_((second / total - (first / total) ** 2).clamp_(min=0))


class Progress(Hook):
    """Advance a progress bar once an epoch."""

    def __init__(self, bar: Any) -> None:
        self.bar_ = bar

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if bar := getattr(self, "bar_", None):
            row = net.history[-1]
            losses = {k: row[k] for k in ("train_loss", "valid_loss") if k in row}
            bar.set_postfix(losses, refresh=False)
            bar.update()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if bar := getattr(self, "bar_", None):
            bar.total = bar.n
