"""The former home of `_meta.probing`."""

from typing import Any

from numpy.typing import NDArray

from ..._meta.probing import probe_columns


def free_columns(models: list[Any], X: Any) -> NDArray:
    """Mark the columns that one of the fitted `models` reads, and none constrains."""
    is_read, is_constrained = probe_columns(models, X)
    return is_read & ~is_constrained
