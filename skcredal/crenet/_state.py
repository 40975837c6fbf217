"""The fitted nets of an ensemble: where they live, and how they are pickled."""

import inspect
from abc import ABCMeta, abstractmethod
from typing import Any, Self

import torch
from sklearn.base import BaseEstimator
from torch import nn

from ._architecture import Architecture
from ._runtime import nearest_device, resolve_device
from ._tensors import copy_to_cpu, is_on_gpu
from ._training.saving import SavedNet, load_net, load_network, save_net, saved_dtype

_STATE_VERSION = 2
_MODULE_PREFIX = "module__"
# The options in which a user may have left tensors on a GPU.
_TENSOR_HOLDERS = ("module", "module_params", "callbacks")


class NetworkState(BaseEstimator, metaclass=ABCMeta):
    """The parameters and the pickled state of an ensemble of networks."""

    module_params: dict[str, Any] | None
    optimizer: Any
    device: str | torch.device
    _architecture: Architecture

    @abstractmethod
    def _criterion(self) -> nn.Module:
        """Make the training loss."""

    def _load_nets(
        self, saved: list[SavedNet], device: torch.device, dtype: torch.dtype
    ) -> None:
        """Build `nets_` from arrays, after training and after unpickling alike."""
        self.nets_ = [
            load_net(
                load_network(self._architecture, net, device, dtype),
                net,
                self._criterion(),
                self.optimizer,
            )
            for net in saved
        ]
        self.device_ = str(device)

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
                saved = [save_net(net) for net in self.nets_]
                self._load_nets(saved, device, saved_dtype(saved[0]))
        super().set_params(**params)
        if entries:
            self.module_params = {**(self.module_params or {}), **entries}
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_state_version": _STATE_VERSION}
        holders = [state]
        if "nets_" in state:
            state["_architecture"] = dict(vars(self._architecture))
            state["nets_"] = [save_net(net) for net in self.nets_]
            holders.append(state["_architecture"])
        copies: dict[int, Any] = {}
        for holder in holders:
            for name in _TENSOR_HOLDERS:
                if is_on_gpu(value := holder.get(name)):
                    if id(value) not in copies:
                        copies[id(value)] = copy_to_cpu(value)
                    holder[name] = copies[id(value)]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An older pickle lacks the parameters that were added since.
        parameters = inspect.signature(type(self)).parameters.values()
        state = {
            p.name: p.default for p in parameters if p.default is not p.empty
        } | state
        version = state.pop("_state_version")
        if version > _STATE_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this "
                f"release reads formats up to {_STATE_VERSION}. Upgrade skcredal."
            )
        super().__setstate__(state)
        if "nets_" in state:
            self._architecture = Architecture(**state["_architecture"])
            saved = state["nets_"]
            self._load_nets(saved, nearest_device(self.device), saved_dtype(saved[0]))
