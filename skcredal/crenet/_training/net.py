"""The skorch net that trains the members."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.utils import gen_batches
from skorch import NeuralNetClassifier
from skorch import callbacks as stock
from skorch.utils import data_from_dataset
from torch import Tensor, nn

from ..._utils.validation import (
    check_labels,
    check_same_length,
    check_sample_weight,
    label_codes,
)
from .._datasets import read_labels
from .._network import Network
from .._runtime import default_device
from . import hooks
from .callbacks import bare, picks_weights
from .data import Batch, MemberRows, Sample, Store


@dataclass(frozen=True)
class Plan:
    """How the networks are trained, with every "auto" resolved. Pickles store it."""

    epochs: int = 10
    batch_size: int = 128
    learning_rate: float = 1e-3
    # None leaves it to the optimiser.
    weight_decay: float | None = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    # Patterns of parameter names, each with its own "lr" or "weight_decay". The
    # first match counts.
    parameter_groups: tuple[tuple[str, dict[str, Any]], ...] = ()
    # The share of the steps in which the rates rise, before they fall along a cosine.
    warmup: float = 0.0
    # The number of epochs that a moving average of the weights spans, or 0 for none.
    average_epochs: float = 0.0
    # The arguments of `hooks.EarlyStopping`, or None to train for all the epochs.
    stopping: dict[str, Any] | None = None


class Divergence(ValueError):
    """A loss or a weight is not finite."""


class Datasets(NamedTuple):
    """The rows that a net trains on, and those that it validates on."""

    train: MemberRows
    valid: MemberRows | None


class MemberNet(NeuralNetClassifier):
    """A skorch net for a :class:`Network` of one or more members.

    It trains through skorch's own loop, on batches that are sliced from data on the
    device. Ctrl-C gets through, where skorch would return as if the training were
    complete. Labels are positions in the ensemble's `classes_`.
    """

    def __init__(
        self, module: Any, *, plan: Plan, random_state: int, **options: Any
    ) -> None:
        super().__init__(module, **options)
        self.plan = plan
        self.random_state = random_state

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        """List our callbacks, less those that would work against the user's."""
        plan, own = self.plan, bare(self.callbacks)
        defaults = [
            ("epoch_timer", stock.EpochTimer()),
            ("train_loss", stock.PassthroughScoring("train_loss", on_train=True)),
            ("valid_loss", stock.PassthroughScoring("valid_loss")),
            ("valid_accuracy", stock.PassthroughScoring("valid_acc", False)),
        ]
        if not any(isinstance(callback, stock.LRScheduler) for callback in own):
            defaults.append(("schedule", hooks.CosineSchedule(plan.warmup)))
        is_edited = any(isinstance(callback, stock.ParamMapper) for callback in own)
        if plan.average_epochs and not is_edited:
            defaults.append(("average", hooks.MovingAverage(plan.average_epochs)))
        if plan.stopping and not any(map(picks_weights, own)):
            defaults.append(("stopping", hooks.EarlyStopping(**plan.stopping)))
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
            changes = [
                (k, v) for k, v in sorted(own.items()) if v != defaults.get(k, v)
            ]
            groups.setdefault(tuple(changes), []).append(parameter)
        # The group without changes comes last, where the history's "lr" is read.
        order = sorted(groups, reverse=True)
        return ([{"params": groups[key], **dict(key)} for key in order],), defaults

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
        rows = self.module_.backbone.read(X)
        y = label_codes(check_labels(read_labels(rows, y)), self.classes_)
        check_same_length(rows.shape[0], y, "y")
        sample = Sample(rows, y, check_sample_weight(sample_weight, len(y)), X)
        train = MemberRows(Store(sample), [sample.rows] * self.module_.n_members)
        return self.train_on(Datasets(train, None), epochs)

    def train_on(self, datasets: Datasets, epochs: int | None = None) -> Self:
        """Train each member on its own rows."""
        _, y, _, X = datasets.train.store.sample
        epochs, is_new = epochs or self.max_epochs, not self.history
        kinds = stock.EarlyStopping, hooks.EarlyStopping
        stoppers = [c for _, c in self.callbacks_ if isinstance(c, kinds)]

        def has_stopped() -> bool:
            return any(stopper.misses_ >= stopper.patience for stopper in stoppers)

        with torch.enable_grad(), default_device(self.module_.head.weight.device):
            self.notify("on_train_begin", X=X, y=y)
            # The checkpoint of an unfinished training goes on with its schedule.
            start = 0 if is_new and len(self.history) < epochs else len(self.history)
            self.epochs_ = range(start, start + epochs)
            try:
                while len(self.history) < self.epochs_.stop and not has_stopped():
                    self.fit_loop(datasets, y, epochs=1)
            except KeyboardInterrupt:
                # That is how skorch's `EarlyStopping` ends a training.
                if not has_stopped():
                    raise
            self.notify("on_train_end", X=X, y=y)
        self.optimizer_.zero_grad()
        self.module_.eval()
        return self

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        """Load a checkpoint, which must be one of the same layers."""
        try:
            super().load_params(*args, **kwargs)
        except RuntimeError as error:
            raise ValueError(
                "The checkpoint is of other networks. Load it with the rows and the "
                f"options that saved it, or use another dirname. {error}"
            ) from error

    def get_split_datasets(self, X: Datasets, y: Any = None) -> Datasets:
        """Pass on the split that the ensemble has made."""
        return X

    def get_iterator(self, dataset: Any, training: bool = False) -> Iterator[Batch]:
        """Yield the batches of the current epoch."""
        rng = np.random.default_rng([self.random_state, len(self.history)])
        rows = dataset.shuffled(rng) if training else dataset.in_order()
        self.module_.seed_dropout(int(rng.integers(2**31)))
        self.module_.train(training)
        yield from dataset.store.batches(self.module_, *rows, self.batch_size)

    def run_single_epoch(
        self, iterator: Any, training: bool, prefix: str, step_fn: Any
    ) -> None:
        """Run skorch's pass, check its losses, and ready the weights for validation."""
        super().run_single_epoch(iterator, training, prefix, step_fn)
        losses = (row.get(f"{prefix}_loss", 0) for row in self.history[-1]["batches"])
        if not math.isfinite(sum(losses)):
            raise self.divergence("training loss" if training else "validation loss")
        for _, callback in self.callbacks_ if training else ():
            if isinstance(callback, hooks.Hook):
                callback.on_epoch_trained(self)

    def divergence(self, subject: str) -> Divergence:
        """Make the error for a `subject` that is not finite."""
        return Divergence(
            f"The {subject} is not finite in epoch {len(self.history)}. Lower the "
            f"learning rate (it is {self.lr:g}), and if you passed a module, check the "
            "scale of X and of the module's output."
        )

    def train_step_single(self, batch: Batch) -> dict[str, Tensor]:
        """Compute the members' mean loss on their own batches, and its gradient."""
        network = self.module_
        if not network.training:
            network.train()
        self.history.record("lr", float(self.optimizer_.param_groups[-1]["lr"]))
        output = network(batch.inputs, batch.weight)
        loss = self.criterion_(output, batch.y.view(-1, len(batch)), batch.weight)
        loss.backward()
        # Laying the members end to end takes a copy, which only callbacks need.
        logits = output[0].detach().flatten(0, 1) if self.callbacks else output[0]
        return {"loss": loss, "y_pred": logits}

    @torch.no_grad()
    def validation_step(self, batch: Batch) -> dict[str, Tensor]:
        """Compute the log loss of the members' own logits, and record the accuracy."""
        assert batch.weight is not None
        logits = self.module_(batch.inputs)[0]
        log_proba = logits.mT.log_softmax(dim=1)
        own = log_proba.gather(1, batch.y.view(-1, 1, len(batch)))[:, 0]
        accuracy = ((own == log_proba.amax(dim=1)) * batch.weight).mean()
        self.history.record_batch("valid_acc", accuracy.item())
        return {"loss": -(own * batch.weight).mean(), "y_pred": logits.flatten(0, 1)}

    def forward_iter(
        self, X: Any, training: bool = False, device: Any = "cpu"
    ) -> Iterator[Tensor]:
        """Yield the members' mean logits for the user's rows, a dataset or a batch."""
        network = self.module_.train(training)
        if type(X) is dict and all(map(torch.is_tensor, X.values())):
            batches = iter([X])
        else:
            X = data_from_dataset(X)[0] if isinstance(X, MemberRows) else X
            X = network.backbone.read(X)
            slices = gen_batches(X.shape[0], self.batch_size)
            batches = (network.to_input(X[rows]) for rows in slices)
        for inputs in batches:
            with torch.set_grad_enabled(training):
                logits = network.head(network.backbone(inputs))[0].mean(dim=0)
            yield logits.to(device)


def make_net(
    network: Network, criterion: nn.Module, plan: Plan, optimizer: Any, **options: Any
) -> MemberNet:
    """Wrap a network in a skorch net on the same device, and initialise that."""
    if optimizer is None:
        optimizer = torch.optim.AdamW
        is_real = all(p.is_floating_point() for p in network.parameters())
        options |= {"optimizer__betas": plan.betas, "optimizer__fused": is_real}
    if plan.weight_decay is not None:
        options["optimizer__weight_decay"] = plan.weight_decay
    net = MemberNet(
        network,
        plan=plan,
        criterion=criterion,
        optimizer=optimizer,
        lr=plan.learning_rate,
        max_epochs=plan.epochs,
        batch_size=plan.batch_size,
        classes=np.arange(network.head.n_classes),
        predict_nonlinearity=nn.Softmax(dim=-1).forward,
        device=str(network.head.weight.device),
        **{"verbose": 0, "random_state": network.seed, **options},
    )
    net.initialize()
    return net
