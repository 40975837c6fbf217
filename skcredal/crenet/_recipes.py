"""The two recipes of the built-in networks, and the defaults that follow the data.

No one network suits all tables. On noisy labels a small smooth one has the lower
loss and much narrower intervals; on nearly separable classes a larger one with sharp
corners wins by far. A default fit therefore tries the smooth recipe too, unless the
sharp one finds little noise.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit
from scipy.stats import entropy

from ._architecture import Architecture
from ._bounds import Spread, log_odds
from ._layers import Layers, input_width
from ._layout import Layout
from ._network import run_networks
from ._runtime import nearest_device
from ._training.callbacks import bare, needs_one_training
from ._training.data import count_batches
from ._training.hooks import fit_temperature
from ._training.net import Plan
from ._training.trainer import SavedNet, Trainer, load_network, resolve

_BATCH_SIZE = 256
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 0.3
# The multiplications of one row in a narrow table's network, for each hidden unit.
_USUAL_COST = 200
_FEWEST_EPOCHS = 8
# More numbers than this are never embedded, and more than the second only if their
# scales differ: numbers that are many and alike are an embedding or pixels already.
_MOST_EMBEDDED, _ALWAYS_EMBEDDED = 512, 64
# With this many rows or fewer, the error of either recipe is mostly a bias that all
# members share. The intervals then have this `n_deviations` and `outward`.
_FEW_ROWS, _FEW_ROWS_DEVIATIONS, _FEW_ROWS_OUTWARD = 500, 3.3, 0.6
# With more than two classes, most rows have one whose odds are extreme.
_MULTICLASS_OUTWARD = 0.15
# With fewer rows than this, the cap on their half-width grows like a standard error.
_MANY_ROWS = 3000
# Each member is assessed on this many of its rows at most.
_MOST_ROWS = 2000
# A temperature that suits one member leaves their mean underconfident, the more so
# the more they disagree. The logits grow by up to this share to make up for that.
_SHARPENING = 0.2
# The share of its estimated gain from averaging that an ensemble is credited with.
_TRUSTED_GAIN = 0.5
# Smooth networks are not tried if sharp ones have a loss below this share of the
# labels' entropy. With fewer than `_MANY_ROWS`, the share falls in proportion.
_LOW_NOISE = 0.5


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
    # The intervals with many rows and two classes: see `Spread`.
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
    epoch_budget=175,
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

    With few rows all members miss the same curves and understate extreme odds, which
    their spread cannot show.
    """
    scarcity = min(1, _FEW_ROWS / n_rows)
    plenty = 1 - scarcity
    outward = recipe.outward if n_classes == 2 else _MULTICLASS_OUTWARD
    # A 99% prediction that is widened by this stays below one bit.
    widest = 1.5 + 2 / math.log(n_classes)
    return Spread(
        mean_variance=mean_variance,
        n_deviations=plenty * recipe.n_deviations + scarcity * _FEW_ROWS_DEVIATIONS,
        widest=min(widest, recipe.widest * math.sqrt(max(1, _MANY_ROWS / n_rows))),
        outward=plenty * outward + scarcity * _FEW_ROWS_OUTWARD,
    )


def make_plan(options: dict[str, Any]) -> Plan:
    """Fill in what both recipes share, from the estimator's `options`."""
    head_rate = resolve(options["learning_rate"], _LEARNING_RATE)
    rate = resolve(options["backbone_learning_rate"], head_rate)
    groups = [
        ("backbone.scale", {"lr": 6 * rate}),
        ("backbone.numbers.[fp]*", {"weight_decay": 0.0}),
        # The gains and the biases set the confidence, and have far to travel.
        ("head.[gb]*", {"lr": 2 * head_rate, "weight_decay": 0.0}),
        ("head.weight", {"lr": head_rate}),
    ]
    return Plan(
        batch_size=resolve(options["batch_size"], _BATCH_SIZE),
        learning_rate=rate,
        weight_decay=resolve(options["weight_decay"], _WEIGHT_DECAY),
        betas=(0.9, 0.95),
        parameter_groups=tuple(groups),
        warmup=0.1,
        average_epochs=2.0,
    )


class Candidate(NamedTuple):
    """A trained recipe."""

    architecture: Architecture
    saved: list[SavedNet]
    # The ensemble's log loss, as estimated from the members' held-out rows.
    loss: float


def train_built_in(trainer: Trainer, options: dict[str, Any]) -> Candidate:
    """Train the built-in members, and keep the recipe with the lower held-out loss.

    There is only one training, of the sharp recipe, if the user has fixed its length,
    or has a callback that would confuse two trainings.
    """
    sharp, sample = train_recipe(SHARP, trainer, options), trainer.split.sample
    is_ours = options["max_epochs"] == "auto" and options["early_stopping"]
    noise = sharp.loss / (entropy(np.bincount(sample.y, sample.weight)) or 1)
    is_noisy = noise > _LOW_NOISE * min(1, len(sample.rows) / _MANY_ROWS)
    if not (is_ours and is_noisy) or any(
        map(needs_one_training, bare(trainer.callbacks))
    ):
        return sharp
    smooth = train_recipe(SMOOTH, trainer, options)
    return smooth if smooth.loss < sharp.loss else sharp


def train_recipe(
    recipe: Recipe, trainer: Trainer, options: dict[str, Any]
) -> Candidate:
    """Train the members by one recipe, then calibrate them and size their intervals."""
    design, plan, sample = trainer.architecture, trainer.plan, trainer.split.sample
    assert design.layout is not None
    n_rows, n_classes = len(sample.rows), design.n_classes
    layers = choose_layers(
        recipe, design.layout, options["numeric_embedding"], n_classes
    )
    widths = choose_widths(recipe, options["hidden_layer_sizes"], n_classes)
    n_inputs = input_width(design.layout, layers)
    design = replace(design, widths=widths, layers=layers, recipe=recipe.name)
    n_batches = count_batches(n_rows, plan.batch_size)
    epochs = count_epochs(recipe, n_batches, n_inputs, n_classes)
    plan = replace(plan, epochs=resolve(options["max_epochs"], epochs))
    if options["early_stopping"]:
        stopping = {"standard_errors": recipe.standard_errors, "calibrated": True}
        plan = replace(plan, stopping=stopping)
    trainer = replace(trainer, architecture=design, plan=plan)
    saved = trainer.train()
    factor, offsets, variance, loss = _assess(trainer, saved[0])
    spread = choose_spread(recipe, n_rows, n_classes, variance)
    design = replace(design, logit_factor=factor, logit_offsets=offsets, spread=spread)
    return Candidate(design, saved, loss)


def _assess(
    trainer: Trainer, saved: SavedNet
) -> tuple[float, np.ndarray, float, float]:
    """Calibrate trained members on their held-out rows, and measure their spread.

    Returns
    -------
    factor, offsets : float and ndarray of shape (n_classes,)
        The calibrated logits are ``factor * logits + offsets``.
    variance : float
        The members' variance of the calibrated log-odds. Its mean over rows and
        classes counts each as much as its probability moves with the log-odds.
    loss : float
        An estimate of the ensemble's log loss on new rows, or NaN without any.
    """
    design = trainer.architecture
    network = load_network(design, saved, nearest_device(trainer.device), trainer.dtype)
    train, valid = trainer.datasets(np.arange(design.n_members)[None])[0]
    X, y, weight, _ = (valid or train).store.sample
    members = valid.members if valid else train.members[:1]
    members = [rows[:: 1 + len(rows) // _MOST_ROWS] for rows in members]
    rows = np.concatenate(members)
    share = np.ones(len(rows)) if weight is None else weight[rows]
    share = share / share.sum()
    owner = np.repeat(np.arange(len(members)), list(map(len, members)))
    own, spread, slope = [], 0.0, 1e-300
    for chunk in design.chunks(len(rows)):
        logits = run_networks([network], X[rows[chunk]]).output[0].cpu().numpy()
        own.append(logits[owner[chunk], np.arange(logits.shape[1])])
        odds = log_odds(logits)
        proba = expit(odds.mean(axis=0))
        slopes = proba * (1 - proba) * share[chunk, None]
        spread += np.sum(odds.var(axis=0, ddof=min(1, len(odds) - 1)) * slopes)
        slope += slopes.sum()
    if valid is None:
        return 1.0, np.zeros(design.n_classes), float(spread / slope), math.nan
    totals = np.bincount(train.store.sample.y, train.store.sample.weight)
    scores, labels, shares = map(torch.from_numpy, (np.vstack(own), y[rows], share))
    w, offsets, losses = fit_temperature(scores, labels, shares, totals, np.zeros(2))
    variance = float(math.exp(2 * w[0]) * spread / slope)
    # What averaging gains, to second order, with each confusion counted for both of
    # its classes.
    gain = variance * slope / 4 * (1 - 1 / design.n_members)
    more = 1 + _SHARPENING * variance / (1 + variance)
    loss = losses.numpy() @ share - _TRUSTED_GAIN * gain
    return more * math.exp(w[0]), more * offsets, more**2 * variance, float(loss)
