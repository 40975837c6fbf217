"""Nets as arrays and numbers, and the way back."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from numbers import Real
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from skorch.history import History
from torch import nn

from .._architecture import Architecture
from .._custom.backbone import CustomBackbone
from .._network import Network
from .._tensors import get_constants, move, set_constants
from .net import MemberNet
from .plan import Plan

Records = list[dict[str, Any]]


class SavedNet(TypedDict):
    """A trained net, as pickles store it. The first format has two of the entries."""

    weights: dict[str, np.ndarray]
    history: Records
    # What builds the network again, and what a user's module holds besides weights.
    seed: NotRequired[int]
    constants: NotRequired[dict[str, Any]]
    plan: NotRequired[dict[str, Any]]
    # The copies of the user's own callbacks, which a fresh fit has and no pickle.
    callbacks: NotRequired[list[tuple[str, Any]]]


def make_net(
    network: Network,
    criterion: nn.Module,
    plan: Plan,
    optimizer: Any = None,
    **options: Any,
) -> MemberNet:
    """Wrap a network in a skorch net on the same device, and initialise that."""
    if optimizer is None:
        optimizer = torch.optim.AdamW
        options |= {"optimizer__betas": plan.betas, "optimizer__fused": True}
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
        predict_nonlinearity=_softmax,
        train_split=None,
        device=str(network.head.weight.device),
        **{"verbose": 0, "random_state": network.seed, **options},
    )
    net.initialize()
    return net


def save_net(net: MemberNet) -> SavedNet:
    """Reduce a net to its weights, its constants and its epochs' records."""
    network, backbone = net.module_, net.module_.backbone
    is_custom = isinstance(backbone, CustomBackbone)
    return SavedNet(
        weights=network.get_weights(),
        history=[
            {k: np.asarray(v).item() for k, v in row.items() if isinstance(v, Real)}
            for row in net.history
        ],
        seed=network.seed,
        constants=get_constants(backbone.module) if is_custom else {},
        plan=asdict(net.plan),
    )


def saved_dtype(saved: SavedNet) -> torch.dtype:
    """Give the precision of a saved net."""
    dtype: torch.dtype = getattr(torch, saved["weights"]["head.bias"].dtype.name)
    return dtype


def load_network(
    architecture: Architecture,
    saved: SavedNet,
    device: torch.device,
    dtype: torch.dtype,
) -> Network:
    """Build a saved network again."""
    network = architecture.build(saved.get("seed", 0)).eval()
    if isinstance(network.backbone, CustomBackbone):
        set_constants(network.backbone.module, saved.get("constants", {}))
    network.to(dtype).set_weights(saved["weights"])
    move(network, device, dtype)
    return network


def load_net(
    network: Network, saved: SavedNet, criterion: nn.Module, optimizer: Any
) -> MemberNet:
    """Wrap a rebuilt network in a net that has its history, and can train on."""
    net = make_net(network, criterion, Plan(**saved.get("plan", {})), optimizer)
    net.history = History({**row, "batches": []} for row in saved["history"])
    net.callbacks = saved.get("callbacks") or None
    net.callbacks_ += net.callbacks or []
    return net


def stack_members(architecture: Architecture, members: list[SavedNet]) -> SavedNet:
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
    return {
        **members[0],
        "weights": weights,
        "history": history,
        "callbacks": callbacks,
    }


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


def _softmax(logits: torch.Tensor) -> torch.Tensor:
    return logits.softmax(dim=-1)
