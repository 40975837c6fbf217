"""The version that every pickled estimator carries."""

from collections.abc import Callable
from typing import Any

STATE_VERSION = 3
"""Raised by each release that changes what any estimator stores."""

State = dict[str, Any]
Upgrade = Callable[[Any, State], State]

_UPGRADES: dict[str, list[Upgrade]] = {}


def upgrades(*class_names: str) -> Callable[[Upgrade], Upgrade]:
    """Register a function that brings an older state of these classes up to date.

    It is called as ``upgrade(estimator, state)`` with the still empty estimator, for
    subclasses too, and returns the new state. Classes are given by name, so that
    registering imports none of them.
    """

    def register(upgrade: Upgrade) -> Upgrade:
        for name in class_names:
            _UPGRADES.setdefault(name, []).append(upgrade)
        return upgrade

    return register


class VersionedMixin:
    """Write the version into a pickle, and upgrade an older state when loading.

    A class whose stored state differs from its attributes overrides `__getstate__`
    and `_restore`, which only ever sees a current state.
    """

    def __getstate__(self) -> State:
        state = super().__getstate__() or {}
        return {**state, "_state_version": STATE_VERSION}  # type: ignore[dict-item]

    def __setstate__(self, state: State) -> None:
        version = state.get("_state_version", 0)
        if version > STATE_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this "
                f"release reads formats up to {STATE_VERSION}. Upgrade skcredal."
            )
        state = dict(state)
        if version < STATE_VERSION:
            for base in reversed(type(self).__mro__):
                for upgrade in _UPGRADES.get(base.__name__, ()):
                    state = upgrade(self, state)
        state.pop("_state_version", None)
        self._restore(state)

    def _restore(self, state: State) -> None:
        """Set the attributes from a state of the current version."""
        super().__setstate__(state)  # type: ignore[misc]
