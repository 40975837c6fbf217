"""The two recipes of the built-in networks, and the defaults that follow the data.

No one network suits all tables. On noisy labels a small smooth one has the lower
loss and much narrower intervals; on nearly separable classes a larger one with sharp
corners wins by far. A default fit therefore tries both.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._training.plan import Options, Plan
from .layers import Layers
from .layout import Layout
from .spread import Spread

_BATCH_SIZE = 256
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 0.3
# The multiplications of one row in a narrow table's network, for each hidden unit.
_USUAL_COST = 200
_FEWEST_EPOCHS = 8
# More numbers than this are never embedded, and more than the second only if their
# scales differ: numbers that are many and alike are an embedding or pixels already.
_MOST_EMBEDDED, _ALWAYS_EMBEDDED = 512, 64
# With this many rows or fewer, the intervals span this share of further deviations.
_FEW_ROWS, _FEW_ROWS_WIDENING = 500, 0.4
# With fewer rows than this, the cap on their half-width grows like a standard error.
_MANY_ROWS = 3000


@dataclass(frozen=True)
class Recipe:
    """The constants of one kind of network."""

    name: str
    activation: str
    width: int
    frequency: float
    dropout: float
    radius: float
    # The epochs for one batch of rows, which fall with the root of the work, and a cap.
    epoch_budget: int
    most_epochs: int
    # By how many standard errors the held-out loss may exceed its lowest value.
    standard_errors: float
    # The intervals with many rows: see `Spread`.
    n_deviations: float
    widest: float
    outward: float


# Ensembles of sharp networks gain from training past each member's own best. Their
# members differ mostly by chance, which the mean averages away, and those of smooth
# networks mostly by their rows, which understates the error of the mean. Sharp
# networks get the steep boundaries, where all members level off too early.
SHARP = Recipe(
    name="sharp",
    activation="relu",
    width=128,
    frequency=0.3,
    dropout=0.15,
    radius=-1.0,
    epoch_budget=200,
    most_epochs=60,
    standard_errors=3.0,
    n_deviations=1.9,
    widest=1.0,
    outward=0.1,
)
SMOOTH = Recipe(
    name="smooth",
    activation="silu",
    width=64,
    frequency=0.15,
    dropout=0.0,
    radius=-3.0,
    epoch_budget=110,
    most_epochs=48,
    standard_errors=1.0,
    n_deviations=2.7,
    widest=math.inf,
    outward=0.05,
)


def choose_widths(recipe: Recipe, sizes: Any, n_classes: int) -> tuple[int, ...]:
    """Check the `hidden_layer_sizes` option, and choose layers for ``"auto"``."""
    if isinstance(sizes, str):
        return (recipe.width * (1 if n_classes <= 256 else 2),) * 2
    widths = np.atleast_1d(sizes)
    is_list = widths.ndim == 1 and widths.size and widths.dtype.kind in "iu"
    if not is_list or widths.min() < 1:
        raise ValueError(
            "hidden_layer_sizes must be 'auto' or one or more positive integers, "
            f"got {sizes!r}."
        )
    return tuple(widths.tolist())


def choose_layers(
    recipe: Recipe, layout: Layout, numeric_embedding: bool | str, n_classes: int
) -> Layers:
    """Size the input layers."""
    if isinstance(numeric_embedding, str):
        numeric_embedding = _wants_embedding(layout["scale"])
    return Layers(
        activation=recipe.activation,
        n_cosines=6 if numeric_embedding else 0,
        frequency=recipe.frequency,
        number_width=2,
        level_width=8,
        term_width=min(max(16, n_classes), 64),
        dropout=recipe.dropout,
        radius=recipe.radius,
    )


def _wants_embedding(scale: np.ndarray) -> bool:
    if not _ALWAYS_EMBEDDED < len(scale) <= _MOST_EMBEDDED:
        return len(scale) <= _ALWAYS_EMBEDDED
    low, high = np.quantile(scale, [0.1, 0.9], method="nearest")
    return bool(high > 3 * low)


def count_epochs(recipe: Recipe, n_batches: int, n_inputs: int, n_classes: int) -> int:
    """Choose the epochs, so that the work grows as the root of an epoch's work."""
    cost = max(1, (n_inputs + SHARP.width + 2 * n_classes) / _USUAL_COST)
    epochs = round(recipe.epoch_budget / math.sqrt(n_batches * cost))
    return min(max(epochs, _FEWEST_EPOCHS), recipe.most_epochs)


def choose_spread(
    recipe: Recipe, n_rows: int, n_classes: int, mean_variance: float
) -> Spread:
    """Choose how far the intervals reach from the members' mean log-odds.

    With few rows all members miss the same curves, which their spread cannot show.
    """
    scarcity = min(1, _FEW_ROWS / n_rows)
    # A 99% prediction that is widened by this stays below one bit.
    widest = 1.5 + 2 / math.log(n_classes)
    return Spread(
        mean_variance=mean_variance,
        n_deviations=recipe.n_deviations * (1 + _FEW_ROWS_WIDENING * scarcity),
        widest=min(widest, recipe.widest * math.sqrt(max(1, _MANY_ROWS / n_rows))),
        outward=recipe.outward,
    )


def make_plan(options: Options) -> Plan:
    """Fill in the training options that both recipes share."""
    head_rate = options.get("learning_rate", _LEARNING_RATE)
    rate = options.get("backbone_learning_rate", head_rate)
    groups = [
        ("backbone.scale", {"lr": 6 * rate}),
        ("backbone.numbers.[fp]*", {"weight_decay": 0.0}),
        # The gains and the biases set the confidence, and have far to travel.
        ("head.[gb]*", {"lr": 2 * head_rate, "weight_decay": 0.0}),
    ]
    if head_rate != rate:
        groups.append(("head.weight", {"lr": head_rate}))
    return Plan(
        batch_size=options.get("batch_size", _BATCH_SIZE),
        learning_rate=rate,
        weight_decay=options.get("weight_decay", _WEIGHT_DECAY),
        betas=(0.9, 0.95),
        parameter_groups=tuple(groups),
        warmup=0.1,
        average_epochs=2.0,
        validation_share=0.2 if options.holds_out else 0.0,
        keep_best=options.keeps_best,
    )
