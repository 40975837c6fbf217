"""Devices, precision and torch's global random state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GLOBAL_RNG_LOCK = threading.RLock()


@contextmanager
def seeded_global_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for a user's module, then put them back.

    All threads share those generators, so threads take turns here. Otherwise the
    result would depend on how they were scheduled.
    """
    devices = [device] if device.type == "cuda" else []
    with _GLOBAL_RNG_LOCK, torch.random.fork_rng(devices=devices):
        torch.default_generator.manual_seed(seed)
        for cuda_device in devices:
            with torch.cuda.device(cuda_device):
                torch.cuda.manual_seed(seed)
        yield


def resolve_device(device: str | torch.device) -> torch.device:
    """Check the `device` option, and choose a device for ``"auto"``."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        resolved = torch.device(device)
    except RuntimeError:
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<index>', got {device!r}."
        )
    if not is_available(resolved):
        raise ValueError(
            f"device={str(device)!r} is not available: torch sees "
            f"{torch.cuda.device_count()} CUDA devices. Use device='cpu', or "
            "device='auto' to take a GPU only when there is one."
        )
    return resolved


def is_available(device: torch.device) -> bool:
    """Tell whether this machine has `device`."""
    return device.type == "cpu" or (
        torch.cuda.is_available() and (device.index or 0) < torch.cuda.device_count()
    )
