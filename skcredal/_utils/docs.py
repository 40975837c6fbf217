"""Docstrings that are assembled from shared parts."""

from collections.abc import Callable
from textwrap import indent
from typing import TypeVar

Documented = TypeVar("Documented")

FEATURES = """\
n_features_in_ : int
    The number of columns of `X` in `fit`, where that is known.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if they had string names."""


def docstring_filler(parts: dict[str, str]) -> Callable[[Documented], Documented]:
    """Make a decorator that replaces each ``%(part)s`` line of a docstring."""
    parts = {"features": FEATURES} | parts

    def fill(target: Documented) -> Documented:
        lines = []
        for line in (target.__doc__ or "").splitlines():
            key = line.strip()
            if key.startswith("%(") and key.endswith(")s"):
                line = indent(parts[key[2:-2]], line[: line.index("%")])
            lines.append(line)
        target.__doc__ = "\n".join(lines)
        return target

    return fill


fill_docstring = docstring_filler({})
