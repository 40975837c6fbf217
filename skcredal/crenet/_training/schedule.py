"""The defaults that adapt to the data, and the schedule of the learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import entropy
from torch import Tensor, nn

from .batches import count_batches

# Inputs wider than this are taken for embeddings or images. They are close to
# linearly separable already, and need fewer epochs.
_WIDE = 256
_MAX_VALIDATION_ROWS = 2000
# A rise of the validation loss is taken for noise up to this share of the best
# loss, plus this share of the entropy of the labels (of 1 nat at most).
_NOISE = 0.05
_PATIENCE = 3


@dataclass(frozen=True)
class Plan:
    """The training options, with every ``"auto"`` resolved."""

    epochs: int
    batch_size: int
    learning_rate: float
    head_learning_rate: float
    validation_share: float
    label_entropy: float


def make_plan(
    n_rows: int,
    n_features: int,
    class_weights: np.ndarray,
    *,
    max_epochs: int | str,
    batch_size: int | str,
    learning_rate: float | str,
    early_stopping: bool | str,
    custom: bool,
    callbacks: Sequence[Any],
) -> Plan:
    """Fill in the options that were left to the size of the data."""
    if isinstance(batch_size, str):
        batch_size = 128 if 256 < n_rows <= 30_000 else 256
    if isinstance(early_stopping, str):
        early_stopping = isinstance(max_epochs, str) or any(map(_monitors, callbacks))
    if isinstance(max_epochs, str):
        # The number of steps grows as the square root of the rows, then linearly.
        budget, fewest = (80, 8) if n_features > _WIDE else (240, 20)
        epochs = budget / math.sqrt(count_batches(n_rows, batch_size))
        max_epochs = min(max(round(epochs), fewest), 100)
    if isinstance(learning_rate, str):
        # An unknown backbone gets a cautious rate. The head does not: its gains set
        # the confidence, and have far to travel.
        rates = (3e-3 if custom else 1e-2, 1e-2)
    else:
        rates = (float(learning_rate), float(learning_rate))
    share = min(0.1, _MAX_VALIDATION_ROWS / n_rows) if early_stopping else 0.0
    return Plan(int(max_epochs), int(batch_size), *rates, share, entropy(class_weights))


def _monitors(callback: Any) -> bool:
    """Tell whether a callback, which may be named, watches a validation score."""
    callback = callback[1] if isinstance(callback, tuple | list) else callback
    return str(getattr(callback, "monitor", "")).startswith("valid_")


def choose_widths(sizes: Any, n_classes: int) -> tuple[int, ...]:
    """Check the `hidden_layer_sizes` option, and choose layers for ``"auto"``."""
    if isinstance(sizes, str):
        return (128, 128) if n_classes <= 256 else (256, 256)
    widths = np.atleast_1d(sizes)
    is_list = widths.ndim == 1 and widths.size and widths.dtype.kind in "iu"
    if not is_list or widths.min() < 1:
        raise ValueError(
            "hidden_layer_sizes must be 'auto' or one or more positive integers, "
            f"got {sizes!r}."
        )
    return tuple(widths.tolist())


class Annealing:
    """Cosine decay of the learning rate, cut short if the network overfits.

    Stopping at the first plateau would underfit clean data, where most of the
    gain comes late in the decay. So the schedule runs to its end unless the
    validation loss clearly rises. It then returns to the best weights, which were
    taken at a high rate, and lets them settle in a short decay of their own.
    """

    def __init__(self, plan: Plan) -> None:
        self.start, self.end = 0, plan.epochs
        self.peak = 1.0
        self.tolerance = _NOISE * min(plan.label_entropy, 1.0)
        self.best_loss, self.best_epoch = math.inf, 0
        self.best_state: dict[str, Tensor] = {}
        self.misses = 0

    def factor(self, time: float) -> float:
        """Give the share of the first learning rate after `time` epochs."""
        progress = (time - self.start) / (self.end - self.start)
        return self.peak * (1 + math.cos(math.pi * progress)) / 2

    def observe(self, epoch: int, loss: float, module: nn.Module) -> None:
        """Take in the validation loss after `epoch` epochs, and act on it."""
        if loss < self.best_loss:
            self.best_loss, self.best_epoch = loss, epoch
            self.best_state = {k: v.clone() for k, v in module.state_dict().items()}
        overfits = loss > (1 + _NOISE) * self.best_loss + self.tolerance
        self.misses = self.misses + 1 if overfits else 0
        if overfits and epoch == self.end:
            module.load_state_dict(self.best_state)
        elif self.misses == _PATIENCE and not self.start:
            module.load_state_dict(self.best_state)
            self.peak = self.factor(self.best_epoch)
            self.start = epoch
            self.end = min(self.end, epoch + math.ceil(self.best_epoch / 2))
