"""Training the recipes, and keeping the one that held-out rows prefer."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import entropy

from .._architecture import Architecture
from .._runtime import nearest_device
from .._training.batches import count_batches
from .._training.callbacks import resumes
from .._training.net import ForeignCheckpoint
from .._training.plan import Options
from .._training.saving import SavedNet, load_network
from .._training.split import Sample, Split
from .._training.trainer import Trainer
from .assessment import assess
from .layers import input_width
from .recipes import (
    SHARP,
    SMOOTH,
    Recipe,
    choose_layers,
    choose_spread,
    choose_widths,
    count_epochs,
)

# The share of its estimated gain from averaging that an ensemble is credited with.
_TRUSTED_GAIN = 0.5
# Classes count as nearly separable if this many rows show a loss below this share of
# the labels' entropy.
_SEPARABLE_ROWS, _SEPARABLE_LOSS = 1000, 0.1


class Candidate(NamedTuple):
    """A trained recipe."""

    architecture: Architecture
    saved: list[SavedNet]
    # The ensemble's log loss, as estimated from the members' held-out rows.
    loss: float


def train_built_in(
    trainer: Trainer,
    options: Options,
    hidden_layer_sizes: Any,
    numeric_embedding: bool | str,
    sample: Sample,
    split: Split,
    validation: Sample | None,
    rng: np.random.Generator,
) -> Candidate:
    """Train the built-in members, by both recipes if the training's length is ours."""

    def train(recipe: Recipe, trainer: Trainer) -> Candidate:
        design, plan = trainer.architecture, trainer.plan
        assert design.layout is not None
        n_classes = design.n_classes
        layers = choose_layers(recipe, design.layout, numeric_embedding, n_classes)
        widths = choose_widths(recipe, hidden_layer_sizes, n_classes)
        n_inputs = input_width(design.layout, layers)
        design = replace(design, widths=widths, layers=layers, recipe=recipe.name)
        n_batches = count_batches(len(sample.rows), plan.batch_size)
        epochs = count_epochs(recipe, n_batches, n_inputs, n_classes)
        plan = replace(
            plan,
            epochs=options.get("max_epochs", epochs),
            standard_errors=recipe.standard_errors,
        )
        trainer = replace(trainer, architecture=design, plan=plan)
        saved = trainer.train(sample, split, validation, copy.deepcopy(rng))
        device = nearest_device(trainer.device)
        network = load_network(design, saved[0], device, trainer.dtype)
        found = assess(network, design, sample, split, validation)
        design = replace(
            design,
            logit_factor=found.factor,
            logit_offsets=found.offsets,
            spread=choose_spread(recipe, len(sample.rows), n_classes, found.variance),
        )
        return Candidate(design, saved, found.loss - _TRUSTED_GAIN * found.gain)

    if resumes(trainer.callbacks):
        # Only the recipe that wrote the checkpoint can load it.
        with suppress(ForeignCheckpoint):
            return train(SMOOTH, trainer)
        return train(SHARP, trainer)
    is_watched = trainer.plan.keep_best and (validation or len(split.valid[0]))
    if not is_watched or not isinstance(options.max_epochs, str):
        return train(SHARP, trainer)
    # The user's callbacks see one training, that of the networks which are kept.
    silent = replace(trainer, callbacks=[])
    trained = {SHARP: train(SHARP, silent)}
    if not _is_nearly_separable(trained[SHARP].loss, sample):
        trained[SMOOTH] = train(SMOOTH, silent)
    best = min(trained, key=lambda recipe: trained[recipe].loss)
    return train(best, trainer) if trainer.callbacks else trained[best]


def _is_nearly_separable(loss: float, sample: Sample) -> bool:
    """Say whether sharp networks do so well that smooth ones need no trial."""
    chance = entropy(np.bincount(sample.y, sample.weight))
    return len(sample.rows) >= _SEPARABLE_ROWS and loss < _SEPARABLE_LOSS * chance
