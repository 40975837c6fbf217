"""From the arguments of `fit` to trained nets."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight

from .._meta.repeats import row_identities
from .._utils.validation import (
    check_labels,
    check_same_length,
    check_sample_weight,
    encode_labels,
    label_codes,
    to_numpy,
)
from ._architecture import Architecture
from ._custom.rows import identities, read_labels
from ._network import Network
from ._runtime import nearest_device
from ._state import NetworkState
from ._tabular.recipes import make_plan
from ._tabular.training import train_built_in
from ._training.batches import count_batches
from ._training.callbacks import bare, check_callbacks, wants_validation
from ._training.finetuning import adapt_to_module, module_plan
from ._training.plan import Options
from ._training.saving import load_network, mean_history
from ._training.split import Sample, split_rows
from ._training.trainer import Trainer

# The share of the rows that a single network on trial holds out.
_TRIAL_SHARE = 0.2


class FitData(NamedTuple):
    """What the networks were trained on."""

    X: Any
    y: np.ndarray
    # The weights as the user gave them, without `class_weight`.
    sample_weight: np.ndarray | None
    # Rows share a number if they are copies, and if they are in one of the groups.
    identity: np.ndarray
    groups: np.ndarray | None
    # The indices of the rows that each member held out.
    held_out: list[np.ndarray]
    # Trains one more built-in network like the members, and gives the rows that it
    # held out.
    train_stand_in: Callable[[], tuple[Network, np.ndarray]] | None = None


class NetworkFitting(NetworkState):
    """The training of an ensemble of networks, whatever their layers are."""

    n_members: int
    hidden_layer_sizes: Any
    numeric_embedding: bool | str
    module: Any
    max_epochs: int | str
    batch_size: int | str
    learning_rate: float | str
    backbone_learning_rate: float | str
    weight_decay: float | str
    class_weight: dict[Any, float] | str | None
    early_stopping: bool | str
    dtype: str
    callbacks: Any
    n_jobs: int | None
    verbose: int
    random_state: Any

    @abstractmethod
    def _design(self, sample: Sample, dtype: torch.dtype) -> Architecture:
        """Describe the networks."""

    @abstractmethod
    def _check_new_rows(self, X: Any) -> Any:
        """Validate rows against those that `_architecture` was designed for."""

    def _fit_networks(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, X_val: Any, y_val: Any
    ) -> FitData:
        """Train on the validated rows `X`, and set `nets_` and `history_`."""
        device = nearest_device(self.device)
        callbacks = check_callbacks(self.callbacks)
        sample, class_weights = self._read_sample(X, y, sample_weight)
        groups = _read_groups(groups, len(sample.y))
        rng = np.random.default_rng(
            check_random_state(self.random_state).randint(2**31 - 1)
        )
        options = Options(
            self.max_epochs,
            self.batch_size,
            self.learning_rate,
            self.backbone_learning_rate,
            self.weight_decay,
            self.early_stopping,
            has_validation=X_val is not None,
            wants_validation=any(map(wants_validation, bare(callbacks))),
        )
        if self.module is None:
            plan = make_plan(options)
        else:
            plan = module_plan(options, len(sample.rows), math.prod(X.shape[1:]))
        if self.optimizer is not None and self.weight_decay == "auto":
            plan = plan.without_decay()
        one_batch = count_batches(len(sample.rows), plan.batch_size) == 1
        dtype = self._choose_dtype(X, affordable=one_batch or device.type == "cpu")
        self._architecture = self._design(sample, dtype)
        validation = self._read_validation(X_val, y_val, class_weights)
        trainer = Trainer(
            self._architecture,
            plan,
            self._criterion(),
            self.optimizer,
            callbacks,
            self.device,
            dtype if one_batch or self.dtype != "auto" else torch.float32,
            self.n_jobs,
            self.verbose,
        )
        identity = identities(X)
        split_by = partial(
            split_rows, sample, identity, groups, merge=one_batch, rng=rng
        )
        split = split_by(share=plan.validation_share, n_members=self.n_members)
        if self.module is None:
            layers = self.hidden_layer_sizes, self.numeric_embedding
            self._architecture, saved, _ = train_built_in(
                trainer, options, *layers, sample, split, validation, rng
            )
        else:
            trial = split_by(share=_TRIAL_SHARE * (validation is None), n_members=1)
            trainer = adapt_to_module(trainer, options, sample, trial, validation, rng)
            saved = trainer.train(sample, split, validation, rng)
        self._load_nets(saved, device, dtype)
        self.history_ = mean_history([net["history"] for net in saved])

        def train_stand_in() -> tuple[Network, np.ndarray]:
            design = replace(self._architecture, n_members=1)
            alike = replace(plan, epochs=len(self.history_), keep_best=False)
            quiet = replace(
                trainer, architecture=design, plan=alike, callbacks=[], verbose=0
            )
            trial = split_by(share=_TRIAL_SHARE, n_members=1)
            (net,) = quiet.train(sample, trial, None, rng)
            return load_network(design, net, device, dtype), trial.held_out[0]

        weight = check_sample_weight(sample_weight, len(sample.y), counts=False)
        stand_in = train_stand_in if self.module is None else None
        return FitData(X, sample.y, weight, identity, groups, split.held_out, stand_in)

    def _read_sample(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Sample, np.ndarray]:
        weight = check_sample_weight(sample_weight, X.shape[0], counts=False)
        self.classes_, codes = encode_labels(read_labels(X, y), weight)
        check_same_length(X.shape[0], codes, "y")
        class_weights = self._weigh_classes(np.bincount(codes, weight))
        if self.class_weight is not None:
            weight = class_weights[codes] * (1 if weight is None else weight)
        if weight is not None and np.all(weight == weight[0]):
            weight = None
        return Sample(X, codes, weight), class_weights

    def _weigh_classes(self, totals: np.ndarray) -> np.ndarray:
        if self.class_weight == "balanced":
            return np.asarray(totals.mean() / totals)
        classes = self.classes_
        weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise ValueError(
                "class_weight must hold finite weights of 0 or more, and not only "
                f"zeros, got {self.class_weight}."
            )
        return np.asarray(weights)

    def _read_validation(
        self, X: Any, y: Any, class_weights: np.ndarray
    ) -> Sample | None:
        if X is None and y is None:
            return None
        if X is None:
            raise ValueError("y_val is given without X_val. Pass both or neither.")
        try:
            X = self._check_new_rows(X)
        except ValueError as error:
            raise ValueError(f"X_val is not like X: {error}") from error
        y = label_codes(
            check_labels(read_labels(X, y), "y_val"), self.classes_, "y_val"
        )
        check_same_length(X.shape[0], y, "y_val", of="X_val")
        return Sample(X, y, None if self.class_weight is None else class_weights[y])

    def _choose_dtype(self, X: Any, affordable: bool) -> torch.dtype:
        """Choose the precision of the fitted networks: double, if `affordable`."""
        if self.dtype == "auto":
            is_double = getattr(X, "dtype", None) == "f8"
            double = affordable and (self.module is None or is_double)
        else:
            double = self.dtype == "float64"
        return torch.float64 if double else torch.float32


def _read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    labels = np.asarray(to_numpy(groups))
    if labels.ndim == 0 or labels.size != len(labels):
        raise ValueError(
            f"groups must be 1d, one label for each row, got shape {labels.shape}."
        )
    check_same_length(n_rows, labels, "groups")
    return row_identities(labels)
