"""The trainer's own callbacks, which run before the user's."""

import math
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from skorch.callbacks import Callback
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm.auto import tqdm

from .._tensors import map_tensors
from .data import Batch, MemberRows, count_batches

# Rows that estimate the head's statistics after an epoch, and at the end.
_EPOCH_STATISTICS_ROWS = 512
_FINAL_STATISTICS_ROWS = 8192
# A moving average spans at most this share of the training, lest it lag behind.
_LONGEST_AVERAGE = 0.1
# Neighbouring steps are much alike, so it takes about this many from its span.
_AVERAGED_STEPS = 12
# The temperature's factor lies within this ratio of 1.
_WIDEST_FACTOR = 5.0


class Hook(Callback):
    """A callback with one more event, whose working state is never pickled."""

    def on_epoch_trained(self, net: Any) -> None:
        """Act between an epoch's last training batch and its validation."""

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not k.endswith("_")}


class CosineSchedule(Hook):
    """Raise the rates for the share `warmup` of the steps, then follow a cosine."""

    def __init__(self, warmup: float) -> None:
        self.warmup = warmup

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        # These are read before a checkpoint brings back the rates of its last step.
        self.peaks_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_epoch_begin(
        self, net: Any, dataset_train: MemberRows, **kwargs: Any
    ) -> None:
        n_batches = count_batches(len(dataset_train), net.batch_size)
        n_steps = n_batches * len(net.epochs_)
        done = n_batches * net.epochs_.index(len(net.history) - 1)
        rise = int(self.warmup * n_steps)

        def factor(step: int) -> float:
            if done + step < rise:
                return (done + step + 1) / (rise + 1)
            return (1 + math.cos(math.pi * (done + step - rise) / (n_steps - rise))) / 2

        self._reset(net)
        self.scheduler_ = LambdaLR(net.optimizer_, factor)

    def on_batch_end(self, net: Any, training: bool, **kwargs: Any) -> None:
        if training:
            self.scheduler_.step()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self._reset(net)

    def _reset(self, net: Any) -> None:
        for group, peak in zip(net.optimizer_.param_groups, self.peaks_, strict=True):
            group["lr"] = group["initial_lr"] = peak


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


class EarlyStopping(Hook):
    """Keep the latest weights whose held-out loss is not clearly above the lowest.

    "Clearly" is by `standard_errors` of the paired difference. So noisy data stops
    soon after its best epoch, while clean data, whose loss hangs on a few rows, trains
    on. If the networks will be `calibrated` afterwards, the loss is taken at its best
    temperature, since mere overconfidence does no harm then.
    """

    def __init__(self, standard_errors: float, calibrated: bool) -> None:
        self.standard_errors = standard_errors
        self.calibrated = calibrated

    def on_train_begin(self, net: Any, y: np.ndarray, **kwargs: Any) -> None:
        self.batches_: list[tuple[Tensor, ...]] = []
        self.best_losses_: Tensor | None = None
        self.state_: dict[str, Any] = {}
        self.misses_, self.totals_, self.scaling_ = 0, np.bincount(y), np.zeros(2)
        # A slow start is no sign of overfitting: wait longer in a longer training.
        self.patience = max(3, math.ceil(0.15 * net.max_epochs))

    def on_batch_end(
        self, net: Any, batch: Batch, training: bool, y_pred: Tensor, **kwargs: Any
    ) -> None:
        if not training and batch.weight is not None:
            self.batches_.append((y_pred, batch.y, batch.weight.flatten()))

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if not self.batches_:
            return
        logits, y, weight = (
            torch.cat(p).cpu() for p in zip(*self.batches_, strict=True)
        )
        self.batches_, share = [], weight / weight.sum()
        if self.calibrated:
            self.scaling_, _, losses = fit_temperature(
                logits, y, share, self.totals_, self.scaling_
            )
        else:
            losses = torch.nn.functional.cross_entropy(logits, y, reduction="none")
        best, is_clear = self.best_losses_, False
        if best is None or (rise := float((losses - best) @ share)) <= 0:
            self.best_losses_ = losses
        else:
            error = float(((losses - best - rise) * share).norm())
            is_clear = rise > self.standard_errors * error
        self.misses_ = self.misses_ + 1 if is_clear else 0
        if not is_clear:
            self.state_ = map_tensors(Tensor.clone, dict(net.module_.state_dict()))

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.misses_:
            net.module_.load_state_dict(self.state_)
        self.state_, self.best_losses_ = {}, None


def fit_temperature(
    logits: Tensor, y: Tensor, share: Tensor, totals: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """Fit ``exp(w[0]) * logits + offsets``: give `w`, the offsets and each row's loss.

    The credal loss stresses the rows that fit worst, which flattens the logits and
    favours rare classes. So the offsets are `w[1]` times the log of the classes'
    `totals`, and two numbers are fitted however many classes there are. A weak prior
    keeps the logits as they are when the rows are few or all right.

    `logits` is on the CPU, with the shape (n_rows, n_classes). `share` holds the rows'
    weights, which sum to 1, and the search begins at `start`.
    """
    # One over the effective number of rows.
    penalty = float(share @ share)
    direction = np.log(totals / totals.sum() + penalty)
    direction -= direction.mean()
    logits, labels = logits.T.contiguous(), y[None]
    column = torch.from_numpy(direction[:, None]).to(logits)
    own_logit, own_direction = logits.gather(0, labels)[0], column[y, 0]

    def log_proba(w: np.ndarray) -> Tensor:
        return torch.add(w[1] * column, logits, alpha=math.exp(w[0])).log_softmax(dim=0)

    def loss_and_gradient(w: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_proba(w)
        proba = logs.exp()
        in_factor = ((proba * logits).sum(dim=0) - own_logit) * math.exp(w[0])
        in_offsets = column[:, 0] @ proba - own_direction
        parts = torch.stack([-logs.gather(0, labels)[0], in_factor, in_offsets])
        loss, *slopes = (parts.double() @ share.double()).tolist()
        return loss + penalty * w @ w, slopes + 2 * penalty * w

    bounds = [(-math.log(_WIDEST_FACTOR), math.log(_WIDEST_FACTOR)), (None, None)]
    w = minimize(
        loss_and_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-6}
    ).x
    return w, w[1] * direction, -log_proba(w).gather(0, labels)[0]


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
            features = network.backbone(batch.inputs, own=True)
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

    def __init__(self, label: str) -> None:
        self.label = label

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.bar_ = tqdm(total=net.max_epochs, desc=self.label, unit="epoch")

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        row = net.history[-1]
        losses = {k: row[k] for k in ("train_loss", "valid_loss") if k in row}
        self.bar_.set_postfix(losses, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.total = self.bar_.n
        self.bar_.close()
