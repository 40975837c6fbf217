"""The skorch net that trains the members."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.utils import gen_batches
from skorch import NeuralNetClassifier
from skorch import callbacks as stock
from torch import Tensor

from ..._utils.validation import (
    check_labels,
    check_same_length,
    check_sample_weight,
    label_codes,
)
from .._custom.rows import read_labels
from .._interval import point_prediction
from .._runtime import default_device
from . import hooks
from .batches import Batch, MemberRows, Store, mark_as_read, read_rows
from .callbacks import bare, picks_weights, reads_batch_losses
from .plan import Plan
from .split import Sample
from .stopping import KeepLatest

Step = dict[str, Tensor]


class Divergence(ValueError):
    """A loss or a weight is not finite."""


class ForeignCheckpoint(ValueError):
    """A checkpoint holds other layers than the net has."""


class Datasets(NamedTuple):
    """The rows that a net trains on, and those that it validates on."""

    train: MemberRows
    valid: MemberRows | None


class MemberNet(NeuralNetClassifier):
    """A skorch net for a :class:`Network` of one or more members.

    It runs skorch's own loop, with three differences. It slices batches from data
    that is already on the device. On a GPU it reads the losses back once an epoch,
    unless a stock callback wants them sooner. And it lets Ctrl-C through, where
    skorch would return as if the training were complete.

    Labels are positions in the ensemble's `classes_`.
    """

    def __init__(
        self, module: Any, *, plan: Plan, random_state: int, **options: Any
    ) -> None:
        super().__init__(module, **options)
        self.plan = plan
        self.random_state = random_state

    @property
    def _default_callbacks(self) -> list[tuple[str, Any]]:
        plan, own = self.plan, bare(self.callbacks)
        defaults = [
            ("epoch_timer", stock.EpochTimer()),
            ("train_loss", stock.PassthroughScoring("train_loss", on_train=True)),
            ("valid_loss", stock.PassthroughScoring("valid_loss")),
            ("valid_accuracy", stock.PassthroughScoring("valid_acc", False)),
        ]
        # The user's callbacks take the place of ours that would work against them.
        if not any(isinstance(callback, stock.LRScheduler) for callback in own):
            defaults.append(("one_cycle", hooks.OneCycle(plan.warmup)))
        is_edited = any(isinstance(callback, stock.ParamMapper) for callback in own)
        if plan.average_epochs and not is_edited:
            defaults.append(("average", hooks.MovingAverage(plan.average_epochs)))
        if plan.keep_best and not any(map(picks_weights, own)):
            keeper: hooks.Hook = hooks.KeepBest(plan.tolerance, plan.patience)
            if plan.standard_errors:
                keeper = KeepLatest(plan.standard_errors, plan.patience)
            defaults.append(("keep_best", keeper))
        return [*defaults, ("head_statistics", hooks.HeadStatistics())]

    def get_params_for_optimizer(
        self, prefix: str, named_parameters: Iterable[tuple[str, Tensor]]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Group the parameters by their settings, since each group slows a step."""
        defaults = {"lr": self.lr, **self.get_params_for(prefix)}
        patterns = self.plan.parameter_groups
        if getattr(self.optimizer, "func", self.optimizer) is torch.optim.LBFGS:
            patterns = ()  # It takes only one group.
        groups: dict[tuple[Any, ...], list[Tensor]] = {}
        for name, parameter in named_parameters:
            own = next((own for glob, own in patterns if fnmatchcase(name, glob)), {})
            changes = sorted(
                item for item in own.items() if item not in defaults.items()
            )
            groups.setdefault(tuple(changes), []).append(parameter)
        # The group without changes comes last, where the history's "lr" is read.
        order = sorted(groups, reverse=True)
        return ([{"params": groups[key], **dict(key)} for key in order],), defaults

    def notify(self, method_name: str, **kwargs: Any) -> None:
        """Call the callbacks, and tell early stopping from an interruption."""
        getattr(self, method_name)(self, **kwargs)
        stop = False
        for _, callback in self.callbacks_:
            try:
                getattr(callback, method_name)(self, **kwargs)
            except hooks.StopTraining:
                stop = True
            except KeyboardInterrupt:
                is_stopper = isinstance(callback, stock.EarlyStopping)
                if not is_stopper or callback.misses_ < callback.patience:
                    raise
                stop = True
        if stop:
            raise hooks.StopTraining

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        epochs: int | None = None,
        _routing_method: str = "partial_fit",
    ) -> Self:
        """Train every member on all of these rows, for `epochs` or `max_epochs`."""
        if not self.initialized_:
            self.initialize()
        X = read_rows(self.module_, X)
        y = label_codes(check_labels(read_labels(X, y)), self.classes_)
        check_same_length(X.shape[0], y, "y")
        sample = Sample(X, y, check_sample_weight(sample_weight, len(y), counts=False))
        train = MemberRows(Store(sample), [sample.rows] * self.module_.n_members)
        return self.train_on(Datasets(train, None), epochs)

    def train_on(self, datasets: Datasets, epochs: int | None = None) -> Self:
        """Train each member on its own rows."""
        sample = datasets.train.store.sample
        X, y = mark_as_read(sample.X), sample.y
        epochs, is_new = epochs or self.max_epochs, not self.history
        with torch.enable_grad(), default_device(self.module_.head.weight.device):
            self.notify("on_train_begin", X=X, y=y)
            # The checkpoint of an unfinished training goes on with its schedule.
            done = len(self.history)
            start = 0 if is_new and done < epochs else done
            self.epochs_ = range(start, start + epochs)
            with suppress(hooks.StopTraining):
                self.fit_loop(datasets, y, epochs=self.epochs_.stop - done)
            self.notify("on_train_end", X=X, y=y)
        self.optimizer_.zero_grad()
        self._set_training(False)
        return self

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        """Load a checkpoint, which must be one of the same layers."""
        try:
            super().load_params(*args, **kwargs)
        except RuntimeError as error:
            if "state_dict" not in str(error):
                raise
            raise ForeignCheckpoint(
                "The checkpoint is of other networks. Load it with the rows and the "
                f"options that saved it, or use another dirname. {error}"
            ) from error

    def get_split_datasets(self, X: Datasets, y: Any = None) -> Datasets:
        """Pass on the split that the ensemble has made."""
        return X

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        """Leave the members' rows as they are: `run_single_epoch` slices them."""
        if isinstance(dataset, MemberRows):
            return dataset
        return super().get_iterator(dataset, training)

    def run_single_epoch(
        self,
        iterator: MemberRows | None,
        training: bool,
        prefix: str,
        step_fn: Callable[[Batch], Step],
    ) -> None:
        """Run and record the training or the validation batches of one epoch."""
        if iterator is None:
            return
        rng = np.random.default_rng([self.random_state, len(self.history)])
        rows = iterator.shuffled(rng) if training else iterator.in_order()
        self.module_.seed_dropout(int(rng.integers(2**31)))
        defers = self.module_.head.weight.is_cuda and not any(
            map(reads_batch_losses, bare(self.callbacks))
        )
        self._set_training(training)
        records = []
        for batch in iterator.store.batches(self.module_, *rows, self.batch_size):
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            records.append(self.history[-1]["batches"][-1])
            for name in ("loss",) if training else ("loss", "acc"):
                value = step[name].detach()
                records[-1][f"{prefix}_{name}"] = value if defers else value.item()
            size = len(batch[1]) // self.module_.n_members
            records[-1][f"{prefix}_batch_size"] = size
            self.inputs_ = batch[0]
            self.notify("on_batch_end", batch=batch, training=training, **step)
        del self.inputs_
        if defers:
            _read_back(records)
        self.history.record(f"{prefix}_batch_count", len(records))
        if not math.isfinite(sum(record[f"{prefix}_loss"] for record in records)):
            raise self.divergence("training loss" if training else "validation loss")
        if training:
            self.history.record("lr", float(self.optimizer_.param_groups[-1]["lr"]))
            for _, callback in self.callbacks_:
                if isinstance(callback, hooks.Hook):
                    callback.on_epoch_trained(self)

    def divergence(self, subject: str) -> Divergence:
        """Make the error for a `subject` that is not finite."""
        return Divergence(
            f"The {subject} is not finite in epoch {len(self.history)}. Lower the "
            f"learning rate (it is {self.lr:g}), and if you passed a module, check the "
            "scale of X and of the module's output."
        )

    def _zero_grad_optimizer(self, set_to_none: bool | None = None) -> None:
        # The optimiser's own method spends most of its time in the profiler's hooks.
        for group in self.optimizer_.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def train_step_single(self, batch: Batch) -> Step:
        """Compute the members' mean loss on their own batches, and its gradient."""
        network = self.module_
        if not network.training:
            self._set_training(True)
        output = network(batch[0], batch.weight)
        target = batch[1].view(network.n_members, -1)
        loss = self.criterion_(output, target, batch.weight)
        loss.backward()
        return {"loss": loss, "y_pred": self._logits_for_callbacks(output)}

    @torch.no_grad()
    def validation_step(self, batch: Batch) -> Step:
        """Compute the log loss and the accuracy of the members' point predictions."""
        assert batch.weight is not None
        output = self.module_(batch[0])
        target = batch[1].view(self.module_.n_members, -1, 1)
        proba = point_prediction(output)
        own = proba.gather(-1, target).squeeze(-1)
        is_right = own == proba.amax(dim=-1)
        return {
            "loss": -(own.clamp(min=1e-7).log() * batch.weight).mean(),
            "acc": (is_right * batch.weight).mean(),
            "y_pred": self._logits_for_callbacks(output),
        }

    def _logits_for_callbacks(self, output: tuple[Tensor, ...]) -> Tensor:
        # Laying the members end to end takes a copy, which only callbacks need.
        return output[0].detach().flatten(0, 1) if self.callbacks else output[0]

    def forward_iter(
        self, X: Any, training: bool = False, device: Any = "cpu"
    ) -> Iterator[Tensor]:
        """Yield the members' mean logits, a batch at a time."""
        network = self.module_.train(training)
        if X is getattr(self, "inputs_", None):
            # A scoring callback hands back the current batch, which is encoded.
            batches = iter([X])
        else:
            X = read_rows(network, X)
            slices = gen_batches(X.shape[0], self.batch_size)
            batches = (network.to_input(X[rows]) for rows in slices)
        for inputs in batches:
            with torch.set_grad_enabled(training):
                logits = network.head(network.backbone(inputs))[0].mean(dim=0)
            yield logits.to(device)


def _read_back(records: list[dict[str, Any]]) -> None:
    """Turn the tensors in the batches' records into numbers, with one wait."""
    cells = [(r, key) for r in records for key in r if isinstance(r[key], Tensor)]
    cells = [(record, key) for record, key in cells if not record[key].ndim]
    values = torch.stack([record[key] for record, key in cells]).tolist()
    for (record, key), value in zip(cells, values, strict=True):
        record[key] = value
