"""Warnings that inner fits can silence without touching the global filters."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_quiet = ContextVar("skcredal_quiet", default=False)
_said: ContextVar[set[str] | None] = ContextVar("skcredal_said", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside the package, unless inside `quiet`."""
    if _quiet.get() and category is UserWarning:
        return
    if (said := _said.get()) is not None:
        if message in said:
            return
        said.add(message)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence remarks on the data in this thread, which the outer fit has made.

    A solver that does not converge still warns.
    """
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def without_repeats() -> Iterator[None]:
    """Give each warning once, however many nested fits in this thread raise it."""
    said = _said.get()
    token = _said.set(set() if said is None else said)
    try:
        yield
    finally:
        _said.reset(token)
