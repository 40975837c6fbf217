"""The fitted nets of an ensemble: where they live, and how they are pickled."""

import io
from abc import ABCMeta, abstractmethod
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from skorch.history import History
from torch import nn

from .._utils.state import State, VersionedMixin
from ._architecture import Architecture
from ._runtime import nearest_device, resolve_device
from ._tensors import copy_to_cpu, is_on_gpu
from ._training.net import Plan, make_net
from ._training.trainer import SavedNet, load_network, save_net

_MODULE_PREFIX = "module__"


class NetworkState(VersionedMixin, BaseEstimator, metaclass=ABCMeta):
    """The parameters and the pickled state of an ensemble of networks."""

    module_params: dict[str, Any] | None
    optimizer: Any
    device: str | torch.device
    _architecture: Architecture
    # The name of the precision in which the fitted nets compute.
    _precision: str

    @abstractmethod
    def _criterion(self) -> nn.Module:
        """Make the training loss."""

    def _load_nets(self, saved: list[SavedNet], device: torch.device) -> None:
        """Build `nets_` from arrays, after training and after unpickling alike."""
        self.nets_, self.device_ = [], str(device)
        dtype = getattr(torch, self._precision)
        for one in saved:
            network = load_network(self._architecture, one, device, dtype)
            plan = Plan(**one["plan"])
            net = make_net(network, self._criterion(), plan, self.optimizer)
            net.history = History({**row, "batches": []} for row in one["history"])
            net.callbacks = one.get("callbacks") or None
            net.callbacks_ += net.callbacks or []
            self.nets_.append(net)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with the entries of `module_params` as ``module__*``.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the ``module__*`` entries.

        Returns
        -------
        params : dict
            Parameter names mapped to their values.
        """
        params: dict[str, Any] = super().get_params(deep=deep)
        if deep and isinstance(self.module_params, dict):
            params |= {_MODULE_PREFIX + k: v for k, v in self.module_params.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the parameters, and entries of `module_params` as ``module__*``.

        Setting `device` moves a fitted model there.

        Parameters
        ----------
        **params : dict
            Parameter names and their new values.

        Returns
        -------
        self : object
            The estimator.
        """
        entries = {
            name.removeprefix(_MODULE_PREFIX): params.pop(name)
            for name in list(params)
            if name.startswith(_MODULE_PREFIX)
        }
        if "device" in params and hasattr(self, "nets_"):
            device = resolve_device(params["device"])
            if str(device) != self.device_:
                self._load_nets([save_net(net) for net in self.nets_], device)
        super().set_params(**params)
        if entries:
            self.module_params = {**(self.module_params or {}), **entries}
        return self

    def __getstate__(self) -> State:
        state = super().__getstate__()
        if "nets_" in state:
            state["_architecture"] = dict(vars(self._architecture))
            state["nets_"] = [save_net(net) for net in self.nets_]
            for net in state["nets_"]:
                net["weights"] = {k: _shrink(v) for k, v in net["weights"].items()}
        # The user may have left tensors on a GPU in these options.
        for holder in (state, state.get("_architecture", {})):
            for name in ("module", "module_params", "callbacks"):
                if is_on_gpu(holder.get(name)):
                    holder[name] = copy_to_cpu(holder[name])
            if isinstance(holder.get("module"), torch.jit.ScriptModule):
                holder["module"] = _Scripted(holder["module"])
        return state

    def _restore(self, state: State) -> None:
        super()._restore(state)
        if "nets_" in state:
            self._architecture = Architecture(**state["_architecture"])
            self._load_nets(state["nets_"], nearest_device(self.device))


class _Scripted:
    """Pickles as the TorchScript module that it holds, which only torch can save."""

    def __init__(self, module: torch.jit.ScriptModule) -> None:
        self.module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.jit.load, (io.BytesIO(self.module.save_to_buffer()), "cpu")


def _shrink(weights: Any) -> Any:
    """Halve the size of float64 weights that were trained in float32."""
    if getattr(weights, "dtype", None) != np.float64:
        return weights
    with np.errstate(over="ignore"):
        single = weights.astype(np.float32)
    return single if np.array_equal(single, weights) else weights
