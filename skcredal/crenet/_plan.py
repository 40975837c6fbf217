"""The defaults of the built-in networks, which adapt to the data."""

import math
from typing import Any

import numpy as np

from ._training.batches import count_batches
from ._training.plan import Options, Plan

# Inputs wider than this are taken for embeddings or images. They are close to
# linearly separable already, and need fewer epochs.
_WIDE = 256


def make_plan(options: Options, n_rows: int, n_features: int) -> Plan:
    """Fill in the options that were left to the size of the data."""
    batch_size = options.get("batch_size", 128 if 256 < n_rows <= 30_000 else 256)
    # The number of steps grows as the square root of the rows, then linearly.
    budget, fewest = (80, 8) if n_features > _WIDE else (240, 20)
    epochs = round(budget / math.sqrt(count_batches(n_rows, batch_size)))
    rate = options.get("learning_rate", 1e-2)
    return Plan(
        epochs=options.get("max_epochs", min(max(epochs, fewest), 100)),
        batch_size=batch_size,
        learning_rate=options.get("backbone_learning_rate", rate),
        parameter_groups=(("head.*", {"lr": rate}),),
        weight_decay=options.get("weight_decay", 0.0),
        validation_share=0.1 if options.holds_out else 0.0,
        keep_best=options.keeps_best,
    )


def choose_widths(sizes: Any, n_classes: int) -> tuple[int, ...]:
    """Check the `hidden_layer_sizes` option, and choose layers for ``"auto"``."""
    if isinstance(sizes, str):
        return (128, 128) if n_classes <= 256 else (256, 256)
    widths = np.atleast_1d(sizes)
    is_list = widths.ndim == 1 and widths.size and widths.dtype.kind in "iu"
    if not is_list or widths.min() < 1:
        raise ValueError(
            "hidden_layer_sizes must be 'auto' or one or more positive integers, "
            f"got {sizes!r}."
        )
    return tuple(widths.tolist())
