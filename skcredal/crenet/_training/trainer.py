"""Training the networks of an ensemble, one joblib task for each."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.utils.parallel import Parallel, delayed
from skorch.callbacks import PrintLog
from torch import Tensor, nn
from tqdm.auto import tqdm

from .._architecture import Architecture
from .._custom.backbone import is_lazy
from .._network import Network, run_networks
from .._runtime import CPU, resolve_device, seeded_global_rng
from .._tensors import move
from .batches import MemberRows, Store
from .callbacks import (
    bare,
    copy_callbacks,
    needs_own_net,
    needs_validation,
    own_callbacks,
)
from .hooks import Progress
from .loggers import LOGGERS
from .net import Datasets, MemberNet
from .plan import Plan
from .saving import SavedNet, load_network, make_net, save_net, stack_members
from .split import Sample, Split

# Rows on which a rebuilt network is compared with the trained one.
_CHECK_ROWS = 16


@dataclass(frozen=True)
class Trainer:
    """What the trainings of all the networks have in common."""

    architecture: Architecture
    plan: Plan
    criterion: nn.Module
    optimizer: Any
    callbacks: Sequence[Any]
    # The option itself: each worker resolves it, since it may have its own GPU.
    device: str | torch.device
    dtype: torch.dtype
    n_jobs: int | None
    verbose: int

    def train(
        self,
        sample: Sample,
        split: Split,
        validation: Sample | None,
        rng: np.random.Generator,
    ) -> list[SavedNet]:
        """Train the members: one net for all built-in ones, else one for each."""
        architecture, callbacks = self.architecture, bare(self.callbacks)
        members = np.arange(architecture.n_members)
        is_built_in = architecture.module is None
        is_stacked = is_built_in and not any(map(needs_own_net, callbacks))
        datasets = make_datasets(
            sample, split, validation, members[None] if is_stacked else members[:, None]
        )
        for callback in filter(needs_validation, callbacks):
            if datasets[0].valid is None:
                raise ValueError(
                    f"{type(callback).__name__} needs validation rows, and there are "
                    "none. Pass X_val and y_val, or set early_stopping=True with "
                    "enough distinct rows to hold some out."
                )
        seeds = rng.integers(2**31, size=(len(datasets), 2)).tolist()
        if is_stacked:
            return [self._train_one(datasets[0], seeds[0], 0, 1)]
        single = replace(self, architecture=replace(architecture, n_members=1))
        # A logger's connection serves one process, and the last member closes it.
        has_logger = any(isinstance(callback, LOGGERS) for callback in callbacks)
        nets: list[SavedNet] = Parallel(n_jobs=1 if has_logger else self.n_jobs)(
            delayed(single._train_one)(datasets[m], seeds[m], m, len(members))
            for m in members.tolist()
        )
        return [stack_members(architecture, nets)] if is_built_in else nets

    def build(self, seed: int, sample: Sample) -> Network:
        """Build a network on this process's device, ready to be trained."""
        network = self.architecture.build(seed).eval()
        network.head.start_at_prior(np.bincount(sample.y, sample.weight))
        if is_lazy(network):
            move(network, CPU, self.dtype)
            with seeded_global_rng(seed + 2):
                run_networks([network], sample.X[:2], None)
        move(network, resolve_device(self.device), self.dtype)
        return network

    def _train_one(
        self, datasets: Datasets, seeds: list[int], index: int, n_nets: int
    ) -> SavedNet:
        sample = datasets.train.store.sample
        network = self.build(seeds[0], sample)
        callbacks = copy_callbacks(self.callbacks, network, index, n_nets)
        prints = any(isinstance(callback, PrintLog) for callback in bare(callbacks))
        bar = None
        if self.verbose:
            label = "Training" if n_nets == 1 else f"Member {index + 1}"
            if recipe := self.architecture.recipe:
                label += f" ({recipe})"
            bar = tqdm(total=self.plan.epochs, desc=label, unit="epoch")
            callbacks.insert(0, Progress(bar))
        # Only code of the user's can draw on the global generators.
        runs_user_code = self.architecture.module is not None or self.callbacks
        with (
            seeded_global_rng(seeds[1]) if runs_user_code else nullcontext(),
            nullcontext() if bar is None else bar,
        ):
            net = make_net(
                network,
                self.criterion,
                self.plan,
                self.optimizer,
                callbacks=callbacks or None,
                random_state=seeds[1],
                verbose=int(prints or self.verbose),
            )
            net.train_on(datasets)
            saved = self._save(net, sample.X[datasets.train.members[0][:_CHECK_ROWS]])
        return {**saved, "callbacks": own_callbacks(net)}

    def _save(self, net: MemberNet, X: Any) -> SavedNet:
        """Save a net, free its device, and check that the saved form predicts alike."""
        network = net.module_
        device, saved = network.head.weight.device, save_net(net)
        trained = self._outputs(network, X)
        if not all(t.isfinite().all() for t in (*network.parameters(), *trained)):
            raise net.divergence("network's output or one of its weights")
        if device.type == "cuda":
            # Callbacks may keep the net alive while the next member trains.
            net.optimizer_.state.clear()
            move(network, CPU, self.dtype)
        twin = load_network(self.architecture, saved, device, self.dtype)
        for expected, found in zip(trained, self._outputs(twin, X), strict=True):
            if not (found - expected).norm() <= 1e-2 * expected.norm():
                raise ValueError(
                    "A network that is rebuilt from the trained weights predicts "
                    "differently, so module has state that cannot be saved. Keep its "
                    "constants in buffers (register_buffer), and let it build the same "
                    "layers on each call."
                )
        return saved

    def _outputs(self, network: Network, X: Any) -> list[Tensor]:
        # A module may sample in evaluation mode too.
        is_custom = self.architecture.module is not None
        with seeded_global_rng(0) if is_custom else nullcontext():
            activations = run_networks([network], X, None)
        return [activations.features[0].double(), activations.output[0]]


def make_datasets(
    sample: Sample, split: Split, validation: Sample | None, nets: np.ndarray
) -> list[Datasets]:
    """Give each net its rows. `nets` has a row of member indices for each net."""
    store = Store(sample._replace(weight=split.weight))
    valid_store, valid = store, split.valid
    if validation is not None:
        valid_store, valid = Store(validation), [validation.rows] * len(split.train)
    return [
        Datasets(
            MemberRows(store, [split.train[m] for m in members]),
            MemberRows(valid_store, [valid[m] for m in members])
            if len(valid[0])
            else None,
        )
        for members in nets
    ]
