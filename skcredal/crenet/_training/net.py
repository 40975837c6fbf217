"""The skorch net that trains the members."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch import NeuralNetClassifier
from skorch.callbacks import EarlyStopping, EpochTimer, LRScheduler, PassthroughScoring
from skorch.dataset import Dataset
from skorch.utils import TeeGenerator, to_numpy
from torch import Tensor

from .._interval import interval_softmax
from .backprop import Backpropagation
from .batches import Batch, TrainingData, count_batches
from .schedule import Annealing, Plan

# Rows that estimate the head's statistics before a validation, and at the end.
_VALIDATION_STATISTICS_ROWS = 512
_FINAL_STATISTICS_ROWS = 8192

# Takes a batch, and returns its loss and logits.
Step = Callable[[Batch], tuple[Tensor, Tensor]]


class _EarlyStop(Exception):
    """A callback has ended the training on purpose."""


class MemberNet(NeuralNetClassifier):
    """A skorch net for a :class:`Network` of one or more members.

    It differs from the stock net in three ways. It slices batches from data
    that is already on the device. It reads the losses back once an epoch, not
    once a step. And it lets Ctrl-C through, where skorch would return as if the
    training were complete.

    Callbacks see the members' batches laid end to end, with `y_pred` their
    logits, so that scoring callbacks report the mean score of a member.
    """

    @property
    def _default_callbacks(self) -> list[tuple[str, Any]]:
        return [
            ("epoch_timer", EpochTimer()),
            ("train_loss", PassthroughScoring("train_loss", on_train=True)),
            ("valid_loss", PassthroughScoring("valid_loss")),
        ]

    def notify(self, method_name: str, **kwargs: Any) -> None:
        """Call the callbacks, and tell early stopping from an interruption."""
        getattr(self, method_name)(self, **kwargs)
        stop = False
        for _, callback in self.callbacks_:
            try:
                getattr(callback, method_name)(self, **kwargs)
            except KeyboardInterrupt:
                is_stopper = isinstance(callback, EarlyStopping)
                if not is_stopper or callback.misses_ < callback.patience:
                    raise
                stop = True
        if stop:
            raise _EarlyStop

    def evaluation_step(self, batch: Any, training: bool = False) -> Tensor:
        """Compute the members' mean logits for a batch of raw rows."""
        network = self.module_.train(training)
        with torch.set_grad_enabled(training):
            features = network.backbone(network.to_input(to_numpy(batch[0])))
            logits: Tensor = network.head(features)[0].mean(dim=0)
        return logits

    def train_members(
        self,
        data: TrainingData,
        y: np.ndarray,
        split: tuple[np.ndarray, np.ndarray],
        plan: Plan,
        rng: np.random.Generator,
    ) -> None:
        """Train on the rows ``split[0]``, and validate on ``split[1]``."""
        self.notify("on_train_begin", X=data.X, y=y)
        with suppress(_EarlyStop):
            self._run_epochs(data, Dataset(data.X, y, len(y)), split, plan, rng)
        self.notify("on_train_end", X=data.X, y=y)
        rows = rng.permuted(split[0], axis=1)[:, :_FINAL_STATISTICS_ROWS]
        self._set_statistics(data.batches(rows, plan.batch_size))

    def _run_epochs(
        self,
        data: TrainingData,
        dataset: Dataset,
        split: tuple[np.ndarray, np.ndarray],
        plan: Plan,
        rng: np.random.Generator,
    ) -> None:
        train, valid = split
        datasets = {
            "dataset_train": dataset,
            "dataset_valid": dataset if valid.size else None,
        }
        n_batches = count_batches(train.shape[1], plan.batch_size)
        backpropagate: Step = self._autograd
        if Backpropagation.suits(
            self.module_, self.criterion_, data.weight is not None
        ):
            backpropagate = Backpropagation(self.module_, self.criterion_)
        annealing = Annealing(plan)
        annealed_groups = [(g, g["lr"]) for g in self.optimizer_.param_groups]
        if any(isinstance(callback, LRScheduler) for _, callback in self.callbacks_):
            annealed_groups = []

        def annealed(batches: Iterator[Batch], epoch: int) -> Iterator[Batch]:
            for step, batch in enumerate(batches):
                for group, rate in annealed_groups:
                    group["lr"] = rate * annealing.factor(epoch + step / n_batches)
                yield batch

        while (epoch := len(self.history)) < annealing.end:
            self.notify("on_epoch_begin", **datasets)
            rows = rng.permuted(train, axis=1)
            self._set_training(True)
            batches = annealed(data.batches(rows, plan.batch_size), epoch)
            self._run_batches(batches, partial(self._fit_batch, backpropagate), "train")
            self.history.record("lr", float(self.optimizer_.param_groups[-1]["lr"]))
            if valid.size:
                sample = rows[:, :_VALIDATION_STATISTICS_ROWS]
                self._set_statistics(data.batches(sample, plan.batch_size))
                batches = data.batches(valid, plan.batch_size)
                self._run_batches(batches, self._validate_batch, "valid")
            self.notify("on_epoch_end", **datasets)
            if valid.size:
                loss = self.history[-1]["valid_loss"]
                annealing.observe(epoch + 1, loss, self.module_)

    def _run_batches(
        self,
        batches: Iterator[Batch],
        step: Step,
        phase: str,
    ) -> None:
        training = phase == "train"
        losses = []
        for batch in batches:
            self.notify("on_batch_begin", batch=batch[:2], training=training)
            loss, logits = step(batch)
            losses.append(loss)
            self.history.record_batch(f"{phase}_loss", loss)
            self.history.record_batch(f"{phase}_batch_size", logits.shape[1])
            if self.callbacks:
                self.notify(
                    "on_batch_end",
                    batch=batch[:2],
                    training=training,
                    loss=loss,
                    y_pred=logits.flatten(0, 1),
                )
        values = torch.stack(losses).tolist()
        records = self.history[-1]["batches"][-len(values) :]
        for record, value in zip(records, values, strict=True):
            record[f"{phase}_loss"] = value
        self.history.record(f"{phase}_batch_count", len(values))
        if training and not math.isfinite(sum(values)):
            raise ValueError(
                f"The training loss is not finite in epoch {len(self.history)}. Lower "
                f"the learning rate (learning_rate={self.lr:g}), and if you passed a "
                "module, check the scale of X and of the module's output."
            )

    def _autograd(self, batch: Batch) -> tuple[Tensor, Tensor]:
        self.optimizer_.zero_grad()
        output = self.module_(batch.X, batch.weight)
        target = batch.y.view(self.module_.n_members, -1)
        loss = self.criterion_(output, target, batch.weight)
        loss.backward()
        return loss.detach(), output[0].detach()

    def _fit_batch(self, backpropagate: Step, batch: Batch) -> tuple[Tensor, Tensor]:
        loss, logits = backpropagate(batch)
        if self.callbacks:
            self.notify(
                "on_grad_computed",
                named_parameters=TeeGenerator(self.get_all_learnable_params()),
                batch=batch[:2],
                training=True,
            )
        self.optimizer_.step()
        return loss, logits

    @torch.no_grad()
    def _validate_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Compute the log loss of the members' point predictions."""
        output = self.module_(batch.X)
        target = batch.y.view(self.module_.n_members, -1, 1)
        proba = _point_prediction(output).gather(-1, target).squeeze(-1)
        losses = -proba.clamp(min=1e-7).log()
        if batch.weight is None:
            return losses.mean(), output[0]
        return (losses * batch.weight).sum() / batch.weight.sum(), output[0]

    @torch.no_grad()
    def _set_statistics(self, batches: Iterator[Batch]) -> None:
        """Replace the head's running statistics by those of the current weights.

        Running averages lag by tens of steps, which on small data is much of the
        training.
        """
        self._set_training(False)
        head = self.module_.head
        if not head.batch_norm:
            return
        total = first = second = head.mean.new_zeros(())
        for batch in batches:
            features = self.module_.member_features(batch.X)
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


def _point_prediction(output: tuple[Tensor, ...]) -> Tensor:
    """Each member's softmax, or the intersection probability of its intervals."""
    if len(output) == 1:
        return output[0].softmax(dim=-1)
    lower, upper = interval_softmax(*output)
    free = (1 - lower.sum(dim=-1, keepdim=True)).clamp_(min=0)
    width = (upper - lower).minimum(free)
    return lower + width * free / width.sum(dim=-1, keepdim=True).clamp_(min=1e-30)
