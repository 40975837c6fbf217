"""The defaults for a user's module, which may be fresh or pretrained.

A rate that trains fresh weights wrecks pretrained ones, and a rate that suits those
starves fresh ones. Layers that differ between two builds of the module are fresh.
For the others, a short trial on held-out rows picks the rate.
"""

import glob
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from sklearn.utils import gen_batches
from sklearn.utils.parallel import Parallel, delayed
from skorch.callbacks import Unfreezer

from ..._utils.warnings import warn
from .._custom.backbone import MODULE_PREFIX, pretrained_parameters
from .._interval import point_prediction
from .._network import run_networks
from .._runtime import seeded_global_rng
from .batches import MemberRows, Store, count_batches
from .callbacks import bare
from .net import Datasets, Divergence
from .plan import Options, Plan
from .saving import make_net
from .split import Sample, Split
from .trainer import Trainer

# The head's rate is the highest: its gains set the confidence, and have far to go.
_HEAD_RATE = 1e-2
_FRESH_RATE = 3e-3
_TRIAL_RATES = (_FRESH_RATE, 4e-4, 5e-5)
_TRIAL_STEPS = 24
_TRIAL_VALIDATION_ROWS = 512
_MAX_VALIDATION_ROWS = 2000
# Fine-tuning takes a few epochs of small batches, after a warm-up.
_TUNING_BATCH_SIZE = 32
_TUNING_STEPS = 80
_TUNING_EPOCHS = 3
_TUNING_WARMUP = 0.1


def module_plan(options: Options, n_rows: int, n_features: int) -> Plan:
    """Plan the training of a fresh module."""
    batch_size = options.get("batch_size", 128 if 256 < n_rows <= 30_000 else 256)
    # The number of steps grows as the square root of the rows, then linearly. Images
    # and other wide inputs take fewer of their costly epochs.
    budget, fewest = (80, 8) if n_features > 256 else (240, 20)
    epochs = round(budget / math.sqrt(count_batches(n_rows, batch_size)))
    rate = options.get("learning_rate", _FRESH_RATE)
    share = min(0.1, _MAX_VALIDATION_ROWS / n_rows)
    return Plan(
        epochs=options.get("max_epochs", min(max(epochs, fewest), 100)),
        batch_size=batch_size,
        learning_rate=options.get("backbone_learning_rate", rate),
        parameter_groups=(
            ("head.*", {"lr": options.get("learning_rate", _HEAD_RATE)}),
        ),
        weight_decay=options.get("weight_decay", 0.0),
        validation_share=share if options.holds_out else 0.0,
        keep_best=options.keeps_best,
    )


def adapt_to_module(
    trainer: Trainer,
    options: Options,
    sample: Sample,
    split: Split,
    validation: Sample | None,
    rng: np.random.Generator,
) -> Trainer:
    """Switch to fine-tuning if the module has weights that a high rate would harm.

    The trial uses the first member's rows in `split`, or `validation`.
    """
    architecture, plan = trainer.architecture, trainer.plan
    assert architecture.module is not None
    is_loaded = pretrained_parameters(architecture.module, architecture.module_params)
    if not any(is_loaded.values()):
        return trainer
    rate = plan.learning_rate
    if options.learning_rate == "auto":
        tuning = replace(
            plan,
            batch_size=options.get("batch_size", _TUNING_BATCH_SIZE),
            warmup=_TUNING_WARMUP,
        )
        if options.backbone_learning_rate == "auto":
            fresh = tuple(
                (glob.escape(MODULE_PREFIX + name), {"lr": _FRESH_RATE})
                for name in is_loaded
                if not is_loaded[name]
            )
            tuning = replace(tuning, parameter_groups=plan.parameter_groups + fresh)
            rate = _try_rates(
                replace(trainer, plan=tuning), sample, split, validation, rng
            )
        if rate <= _TRIAL_RATES[1]:
            n_batches = count_batches(len(sample.rows), tuning.batch_size)
            epochs = max(math.ceil(_TUNING_STEPS / n_batches), _TUNING_EPOCHS)
            epochs = options.get("max_epochs", epochs)
            return replace(
                trainer, plan=replace(tuning, learning_rate=rate, epochs=epochs)
            )
        trainer = replace(trainer, plan=replace(plan, warmup=_TUNING_WARMUP))
    if architecture.n_members > 1 and all(is_loaded.values()):
        warn(
            "The members' backbones start from identical weights, so they will "
            "disagree less and understate the uncertainty. Unless the backbone is "
            "pretrained, pass its class as module and its arguments as module_params.",
        )
    return trainer


def _try_rates(
    trainer: Trainer,
    sample: Sample,
    split: Split,
    validation: Sample | None,
    rng: np.random.Generator,
) -> float:
    """Give the highest rate whose loss is within a standard error of the best."""
    sample = sample._replace(weight=split.weight)
    held, rows = (sample, split.valid[0])
    if validation is not None:
        held, rows = validation, validation.rows
    if len(rows) < 2:
        # Too few rows to tell. A starved backbone still leaves the head its features.
        return _TRIAL_RATES[-1]
    rows = rng.permutation(rows)[:_TRIAL_VALIDATION_ROWS]
    weight = np.ones(len(rows)) if held.weight is None else held.weight[rows]
    held = Sample(held.X[rows], held.y[rows], None)

    batch_size = trainer.plan.batch_size
    train = rng.permutation(split.train[0])[: _TRIAL_STEPS * batch_size]
    epochs = math.ceil(_TRIAL_STEPS / count_batches(len(train), batch_size))
    plan = replace(trainer.plan, epochs=epochs, keep_best=False)
    datasets = Datasets(MemberRows(Store(sample), [train]), None)
    seed = int(rng.integers(2**31))
    trials = (
        replace(trainer, plan=replace(plan, learning_rate=r)) for r in _TRIAL_RATES
    )
    losses = np.array(
        Parallel(n_jobs=trainer.n_jobs)(
            delayed(_trial_losses)(trial, datasets, held, seed) for trial in trials
        )
    )
    share = weight / weight.sum()
    excess = losses - losses[np.argmin(losses @ share)]
    mean = excess @ share
    error = np.sqrt((excess - mean[:, None]) ** 2 @ share**2)
    return _TRIAL_RATES[int(np.argmax(mean <= error))]


def _trial_losses(
    trainer: Trainer, datasets: Datasets, held: Sample, seed: int
) -> np.ndarray:
    """Train one member briefly, and give its log loss on each held-out row."""
    network = trainer.build(seed, datasets.train.store.sample)
    if any(isinstance(callback, Unfreezer) for callback in bare(trainer.callbacks)):
        network.requires_grad_(True)
    with seeded_global_rng(seed):
        net = make_net(network, trainer.criterion, trainer.plan, trainer.optimizer)
        with suppress(Divergence):
            net.train_on(datasets)
        outputs = (
            run_networks([network], held.X[rows], None).output
            for rows in gen_batches(len(held.y), trainer.plan.batch_size)
        )
        proba = torch.cat([point_prediction(tuple(output))[0] for output in outputs])
    own = proba.cpu().numpy()[np.arange(len(held.y)), held.y]
    return np.asarray(-np.log(np.nan_to_num(own).clip(1e-7)))
