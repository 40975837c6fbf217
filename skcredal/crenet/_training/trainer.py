"""Training the networks of an ensemble, and reducing them to arrays and numbers."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, NotRequired, TypedDict, TypeVar

import joblib
import numpy as np
import torch
from sklearn.utils.parallel import Parallel, delayed
from skorch.callbacks import PrintLog
from torch import Tensor, nn

from .._architecture import Architecture
from .._module import CustomBackbone, is_lazy
from .._network import Network, run_networks
from .._runtime import CPU, resolve_device, seeded_global_rng
from .._tensors import arrays_to_state, move
from .callbacks import LOGGERS, bare, copy_callbacks, needs_own_net, needs_validation
from .data import MemberRows, Sample, Split, Store
from .hooks import Progress
from .net import Datasets, MemberNet, Plan, make_net

Number = TypeVar("Number", int, float)
Records = list[dict[str, Any]]

# Rows on which a rebuilt network is compared with the trained one.
_CHECK_ROWS = 16


def resolve(option: Any, auto: Number) -> Number:
    """Give the value of a numeric option, which is `auto` if it says ``"auto"``."""
    return auto if isinstance(option, str) else type(auto)(option)


class SavedNet(TypedDict):
    """A trained net, as pickles store it."""

    weights: dict[str, Any]
    history: Records
    # What builds the network again, and what a user's module holds besides weights.
    seed: int
    constants: dict[str, Any]
    plan: dict[str, Any]
    # The copies of the user's own callbacks, which a fresh fit has and no pickle.
    callbacks: NotRequired[list[tuple[str, Any]]]


@dataclass(frozen=True)
class Trainer:
    """All that the training of an ensemble depends on."""

    architecture: Architecture
    plan: Plan
    split: Split
    validation: Sample | None
    criterion: nn.Module
    optimizer: Any
    callbacks: Sequence[Any]
    # The option itself: each worker resolves it, since it may have its own GPU.
    device: str | torch.device
    dtype: torch.dtype
    seed: int
    n_jobs: int | None
    verbose: int

    def train(self) -> list[SavedNet]:
        """Train the members: one net for all built-in ones, else one for each."""
        architecture, callbacks = self.architecture, bare(self.callbacks)
        members = np.arange(architecture.n_members)
        is_built_in = architecture.module is None
        is_stacked = is_built_in and not any(map(needs_own_net, callbacks))
        datasets = self.datasets(members[None] if is_stacked else members[:, None])
        for callback in filter(needs_validation, callbacks):
            if datasets[0].valid is None:
                raise ValueError(
                    f"{type(callback).__name__} needs validation rows, and there are "
                    "none. Pass X_val and y_val, or set early_stopping=True with "
                    "enough distinct rows to hold some out."
                )
        if is_stacked:
            return [self._train_one(datasets[0], 0, 1)]
        single = replace(self, architecture=replace(architecture, n_members=1))
        # A logger's connection serves one process, and the last member closes it.
        has_logger = any(isinstance(callback, LOGGERS) for callback in callbacks)
        nets: list[SavedNet] = Parallel(n_jobs=1 if has_logger else self.n_jobs)(
            delayed(single._train_one)(rows, index, len(members))
            for index, rows in enumerate(datasets)
        )
        return [_stack_members(architecture, nets)] if is_built_in else nets

    def datasets(self, nets: np.ndarray) -> list[Datasets]:
        """Give each net its rows. `nets` has a row of member indices for each net."""
        sample, train, valid, _ = self.split
        store = valid_store = Store(sample)
        if self.validation is not None:
            valid_store = Store(self.validation)
            valid = [self.validation.rows] * len(train)
        return [
            Datasets(
                MemberRows(store, [train[m] for m in members]),
                MemberRows(valid_store, [valid[m] for m in members])
                if len(valid[0])
                else None,
            )
            for members in nets
        ]

    def build(self, seed: int) -> Network:
        """Build a network on this process's device, ready to be trained."""
        X, y, weight, _ = self.split.sample
        network = self.architecture.build(seed).eval()
        network.head.start_at_prior(np.bincount(y, weight))
        if is_lazy(network):
            move(network, CPU, self.dtype)
            with seeded_global_rng(seed + 2):
                run_networks([network], X[:2])
        move(network, resolve_device(self.device), self.dtype)
        return network

    def _train_one(self, datasets: Datasets, index: int, n_nets: int) -> SavedNet:
        """Train the net of position `index` among `n_nets`."""
        rng = np.random.default_rng([self.seed, index])
        build_seed, seed = rng.integers(2**31 - 3, size=2).tolist()
        network = self.build(build_seed)
        callbacks = copy_callbacks(self.callbacks, network, index, n_nets)
        prints = any(isinstance(callback, PrintLog) for callback in bare(callbacks))
        if self.verbose:
            label = "Training" if n_nets == 1 else f"Member {index + 1}"
            recipe = self.architecture.recipe
            callbacks.insert(0, Progress(f"{label} ({recipe})" if recipe else label))
        options = {"callbacks": callbacks or None, "random_state": seed}
        options["verbose"] = int(prints or self.verbose)
        # Only code of the user's can draw on the global generators.
        runs_user_code = self.architecture.module is not None or self.callbacks
        with seeded_global_rng(seed) if runs_user_code else nullcontext():
            net = make_net(
                network, self.criterion, self.plan, self.optimizer, **options
            )
            saved = save_net(net.train_on(datasets))
        if not all(parameter.isfinite().all() for parameter in network.parameters()):
            raise net.divergence("network's weight")
        if self.architecture.module is not None:
            self._check_rebuilt(net, saved)
        saved["callbacks"] = [
            (name, callback)
            for name, callback in net.callbacks_
            if not type(callback).__module__.startswith(("skorch.", "skcredal."))
        ]
        return saved

    def _check_rebuilt(self, net: MemberNet, saved: SavedNet) -> None:
        """Drop the caches from `saved`, and check that the rest predicts alike."""
        X, network = self.split.sample.X[self.split.train[0][:_CHECK_ROWS]], net.module_

        def features(network: Network) -> Tensor:
            # A module may sample in evaluation mode too.
            with seeded_global_rng(0):
                return run_networks([network], X).features[0].double()

        device, trained = network.head.weight.device, features(network)
        if not trained.isfinite().all():
            raise net.divergence("module's output")
        # What changes with the rows is a cache, which may hold training rows.
        after = network.backbone.get_constants()
        saved["constants"] = {
            name: value
            for name, value in saved["constants"].items()
            if joblib.hash(value) == joblib.hash(after.get(name))
        }
        # Callbacks may keep the net alive while the next member trains.
        net.optimizer_.state.clear()
        move(network, CPU, self.dtype)
        rebuilt = features(load_network(self.architecture, saved, device, self.dtype))
        if not (rebuilt - trained).norm() <= 1e-2 * trained.norm():
            raise ValueError(
                "A network that is rebuilt from the trained weights predicts "
                "differently, so module has state that cannot be saved. Keep its "
                "constants in buffers (register_buffer), and let it build the same "
                "layers on each call."
            )


def save_net(net: MemberNet) -> SavedNet:
    """Reduce a net to its weights, its constants and its epochs' records."""
    network, backbone = net.module_, net.module_.backbone
    return SavedNet(
        weights=network.get_weights(),
        history=[
            {k: np.asarray(v).item() for k, v in row.items() if isinstance(v, Real)}
            for row in net.history
        ],
        seed=network.seed,
        constants=backbone.get_constants()
        if isinstance(backbone, CustomBackbone)
        else {},
        plan=asdict(net.plan),
    )


def load_network(
    architecture: Architecture,
    saved: SavedNet,
    device: torch.device,
    dtype: torch.dtype,
) -> Network:
    """Build a saved network again."""
    network = architecture.build(saved["seed"]).eval()
    if isinstance(network.backbone, CustomBackbone):
        network.backbone.set_constants(saved["constants"])
    move(network, CPU, dtype)
    network.load_state_dict(arrays_to_state(saved["weights"]))
    move(network, device, dtype)
    return network


def _stack_members(architecture: Architecture, members: list[SavedNet]) -> SavedNet:
    """Join built-in members that were trained apart into one net."""
    stack = replace(architecture, n_members=len(members)).build(0)
    weights = {}
    for name, value in stack.state_dict().items():
        parts = [member["weights"][name] for member in members]
        # The members' axis is the one that grows. What has none is shared.
        axes = np.flatnonzero(np.not_equal(value.shape, parts[0].shape))
        weights[name] = np.concatenate(parts, axes[0]) if len(axes) else parts[0]
    history = mean_history([member["history"] for member in members])
    callbacks = [
        (f"{name}_member{index}", callback)
        for index, member in enumerate(members, start=1)
        for name, callback in member["callbacks"]
    ]
    return members[0] | {"weights": weights, "history": history, "callbacks": callbacks}


def mean_history(histories: Sequence[Records]) -> Records:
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
