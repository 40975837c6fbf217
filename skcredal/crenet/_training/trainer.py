"""Training the networks of an ensemble, one joblib task for each."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.utils.parallel import Parallel, delayed
from skorch.callbacks import Callback
from torch import nn
from tqdm.auto import tqdm

from ..._utils.warnings import warn
from .._architecture import Architecture
from .._modules import Network
from .._runtime import seeded_global_rng
from .batches import TrainingData, count_batches, merge_duplicates, split_rows
from .net import MemberNet
from .optimizer import FusedAdam
from .schedule import Plan

History = list[dict[str, Any]]


@dataclass(frozen=True)
class Trainer:
    """What the trainings of all the networks have in common."""

    plan: Plan
    criterion: nn.Module
    callbacks: Sequence[Any]
    device: torch.device
    dtype: torch.dtype
    verbose: int

    def train(
        self,
        architecture: Architecture,
        X: Any,
        y: np.ndarray,
        weight: np.ndarray | None,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> list[dict[str, Any]]:
        """Train the networks, and return the weights and the history of each."""
        seeds = rng.integers(2**31, size=(architecture.n_networks, 2)).tolist()
        networks = [architecture.build(seed) for seed, _ in seeds]
        _warn_if_identical(networks)
        for network in networks:
            network.head.start_at_prior(np.bincount(y, weight))
        rows = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        share = self.plan.validation_share
        if share and count_batches(len(rows), self.plan.batch_size) == 1:
            rows, weight = merge_duplicates(X, y, weight, rows)
        train, valid = split_rows(y, rows, share, architecture.n_members, rng)
        splits = zip(
            np.split(train, len(networks)), np.split(valid, len(networks)), strict=True
        )
        if architecture.module is None:
            split, seed = next(splits), seeds[0][1]
            return [self._train_one(networks[0], X, y, weight, split, seed, "Training")]
        results: list[dict[str, Any]] = Parallel(n_jobs=n_jobs)(
            delayed(self._train_one)(
                network, X, y, weight, split, seeds[i][1], f"Member {i + 1}"
            )
            for i, (network, split) in enumerate(zip(networks, splits, strict=True))
        )
        return results

    def _train_one(
        self,
        network: Network,
        X: Any,
        y: np.ndarray,
        weight: np.ndarray | None,
        split: tuple[np.ndarray, np.ndarray],
        seed: int,
        label: str,
    ) -> dict[str, Any]:
        callbacks = list(self.callbacks)
        bar = None
        if self.verbose:
            bar = tqdm(total=self.plan.epochs, desc=label, unit="epoch")
            callbacks.insert(0, _Progress(bar))
        groups = []
        if self.plan.head_learning_rate != self.plan.learning_rate:
            groups.append(("head.*", {"lr": self.plan.head_learning_rate}))
        net = make_net(
            network.to(self.dtype),
            self.criterion,
            self.device,
            lr=self.plan.learning_rate,
            max_epochs=self.plan.epochs,
            batch_size=self.plan.batch_size,
            callbacks=callbacks or None,
            optimizer__param_groups=groups,
        )
        # Only code of the user's can draw on the global generators.
        runs_user_code = network.scaling is None or self.callbacks
        with (
            seeded_global_rng(seed, self.device) if runs_user_code else nullcontext(),
            nullcontext() if bar is None else bar,
            torch.enable_grad(),
        ):
            net.initialize()
            network.seed_dropout(seed + 1)
            data = TrainingData(X, y, weight, network)
            net.train_members(data, y, split, self.plan, np.random.default_rng(seed))
        return export_net(net)


def export_net(net: MemberNet) -> dict[str, Any]:
    """Reduce a net to its weights and its epochs' records: arrays and numbers."""
    history = [
        {key: np.asarray(v).item() for key, v in row.items() if isinstance(v, Real)}
        for row in net.history
    ]
    return {"weights": net.module_.get_weights(), "history": history}


def make_net(
    network: Network, criterion: nn.Module, device: torch.device, **options: Any
) -> MemberNet:
    """Wrap a network in a skorch net that is yet to be initialised."""
    return MemberNet(
        network,
        criterion=criterion,
        optimizer=FusedAdam,
        classes=np.arange(network.head.n_classes),
        predict_nonlinearity=nn.Softmax(dim=-1).forward,
        train_split=None,
        device=str(device),
        verbose=0,
        **options,
    )


def mean_history(histories: Sequence[History]) -> History:
    """Average each epoch's scores over the networks that ran that epoch."""
    merged = []
    for epoch in range(max(map(len, histories))):
        rows = [history[epoch] for history in histories if epoch < len(history)]
        record: dict[str, Any] = {"epoch": epoch + 1}
        for key, value in rows[0].items():
            if isinstance(value, float) and key != "dur":
                record[key] = float(np.mean([row[key] for row in rows if key in row]))
        merged.append(record)
    return merged


class _Progress(Callback):
    """Advance a progress bar once an epoch."""

    def __init__(self, bar: Any) -> None:
        self.bar = bar

    def on_epoch_end(self, net: MemberNet, **kwargs: Any) -> None:
        row = net.history[-1]
        losses = {key: row[key] for key in ("train_loss", "valid_loss") if key in row}
        self.bar.set_postfix(losses, refresh=False)
        self.bar.update()

    def on_train_end(self, net: MemberNet, **kwargs: Any) -> None:
        self.bar.total = self.bar.n


def _warn_if_identical(networks: Sequence[Network]) -> None:
    if len(networks) < 2:
        return
    first, second = (list(network.backbone.parameters()) for network in networks[:2])
    if first and all(map(torch.equal, first, second)):
        warn(
            "The members' backbones start from identical weights, so they will "
            "disagree less and understate the uncertainty. Unless the backbone is "
            "pretrained, pass its class as module and its arguments as module_params.",
        )
