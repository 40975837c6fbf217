"""Training the recipes, and keeping the one that held-out rows prefer."""

import copy
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from .._architecture import Architecture
from .._interval import log_odds
from .._network import Network, run_networks
from .._runtime import nearest_device
from .._training.batches import count_batches
from .._training.callbacks import resumes
from .._training.net import ForeignCheckpoint
from .._training.plan import Options
from .._training.saving import SavedNet, load_network
from .._training.split import Sample, Split
from .._training.stopping import fit_temperature
from .._training.trainer import Trainer
from .layers import input_width
from .recipes import SHARP, SMOOTH, Recipe, choose_layers, choose_widths, count_epochs

# Each member is judged on this many of its held-out rows at most.
_MOST_ROWS = 5000
# A temperature that suits one member leaves their mean underconfident, the more so
# the more they disagree. The logits grow by up to this share to make up for that.
_SHARPENING = 0.2


class Candidate(NamedTuple):
    """A trained recipe."""

    architecture: Architecture
    saved: list[SavedNet]
    # The members' log loss on their held-out rows, at the best temperature.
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
        design = replace(design, widths=widths, layers=layers, recipe=recipe.name)
        n_batches = count_batches(len(sample.rows), plan.batch_size)
        n_inputs = input_width(design.layout, layers)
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
        loss, factor, variance = _assess(network, design, sample, split, validation)
        design = replace(
            design,
            logit_factor=factor,
            mean_variance=variance,
            n_deviations=recipe.n_deviations,
        )
        return Candidate(design, saved, loss)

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
    trained = {recipe: train(recipe, silent) for recipe in (SMOOTH, SHARP)}
    best = min(trained, key=lambda recipe: trained[recipe].loss)
    return train(best, trainer) if trainer.callbacks else trained[best]


def _assess(
    network: Network,
    design: Architecture,
    sample: Sample,
    split: Split,
    validation: Sample | None,
) -> tuple[float, float, float]:
    """Find the held-out loss, the factor on the logits, and their mean variance.

    The variance is that of the members' log-odds, after the factor. Its mean over
    rows and classes counts each as much as its probability moves with the log-odds.
    """
    is_held_out = validation is not None or len(split.valid[0]) > 0
    if validation is None:
        X, y, weight = sample._replace(weight=split.weight)
        members = split.valid if is_held_out else split.train[:1]
    else:
        X, y, weight = validation
        members = [validation.rows] * design.n_members
    members = [rows[:: 1 + len(rows) // _MOST_ROWS] for rows in members]
    rows = np.concatenate(members)
    weight = np.ones(len(rows)) if weight is None else weight[rows]
    share = torch.from_numpy(weight / weight.sum())
    owner = np.repeat(np.arange(len(members)), list(map(len, members)))
    own, spread, slope = [], 0.0, 1e-300
    for chunk in design.chunks(len(rows)):
        logits = run_networks([network], X[rows[chunk]], None).output[0].cpu()
        own.append(logits[owner[chunk], np.arange(logits.shape[1])])
        if design.n_members > 1:
            odds = log_odds(logits.mT)
            proba = odds.mean(dim=0).sigmoid()
            slopes = proba * (1 - proba) * share[chunk]
            spread += float((odds.var(dim=0) * slopes).sum())
            slope += float(slopes.sum())
    if not is_held_out:
        return math.nan, 1.0, spread / slope
    factor, losses = fit_temperature(torch.cat(own), torch.from_numpy(y[rows]), share)
    variance = factor**2 * spread / slope
    factor *= 1 + _SHARPENING * variance / (1 + variance)
    return float(losses @ share), factor, factor**2 * spread / slope
