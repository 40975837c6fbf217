"""Devices, and the global random state that a user's module draws on."""

import random
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from sklearn.utils import check_random_state

CPU = torch.device("cpu")
_GLOBAL_RNG_LOCK = threading.RLock()


@contextmanager
def seeded_global_rng(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, then put them back.

    Every GPU is seeded, since a module may build its layers on any of them. All
    threads share these generators, so threads take turns here. Otherwise the result
    would depend on how they were scheduled.
    """
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    numpy_rng = check_random_state(None)
    with _GLOBAL_RNG_LOCK, torch.random.fork_rng(devices=gpus):
        numpy_state, python_state = numpy_rng.get_state(), random.getstate()
        try:
            numpy_rng.seed(seed)
            random.seed(seed)
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield
        finally:
            numpy_rng.set_state(numpy_state)
            random.setstate(python_state)


def default_device(device: torch.device) -> AbstractContextManager[Any]:
    """Make new tensors on `device`, if the user has changed torch's default device.

    The context slows every torch call, so it is not entered otherwise.
    """
    return nullcontext() if torch.empty(0).is_cpu else device


def nearest_device(option: str | torch.device) -> torch.device:
    """Give the device that the option means, or the CPU if this process lacks it."""
    name = "cuda" if option == "auto" else str(option)
    if not re.fullmatch(r"(cpu|cuda)(:\d+)?", name):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<index>', got {option!r}."
        )
    device = torch.device(name)
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return device if device.type == "cuda" and (device.index or 0) < n_gpus else CPU


def resolve_device(option: str | torch.device) -> torch.device:
    """Give the device that the option means in this process, which must have it."""
    device = nearest_device(option)
    if device == CPU and str(option).startswith("cuda"):
        raise ValueError(
            f"device={str(option)!r} is not available: torch sees "
            f"{torch.cuda.device_count()} CUDA devices. Use device='cpu', or "
            "device='auto' to take a GPU only when there is one."
        )
    return device
