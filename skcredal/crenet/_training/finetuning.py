"""The defaults for a user's module, which may be fresh or pretrained.

A rate that trains fresh weights wrecks pretrained ones, and a rate that suits those
starves fresh ones. Layers that differ between two builds of the module are fresh.
For the others, a short trial on held-out rows picks the rate.
"""

import glob
import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from skorch.callbacks import Unfreezer

from ..._utils.warnings import warn
from .._module import MODULE_PREFIX, pretrained_parameters
from .._runtime import seeded_global_rng
from .callbacks import bare
from .data import MemberRows, Split, count_batches
from .net import Datasets, Divergence, Plan, make_net
from .trainer import Trainer, resolve

# The head's rate is the highest: its gains set the confidence, and have far to go.
_HEAD_RATE = 1e-2
_FRESH_RATE = 3e-3
_TRIAL_RATES = (_FRESH_RATE, 4e-4, 5e-5)
_TRIAL_STEPS = 24
_TRIAL_VALIDATION_ROWS = 512
# Fine-tuning takes a few epochs of small batches, after a warm-up.
_TUNING_BATCH_SIZE = 32
_TUNING_STEPS = 80
_TUNING_EPOCHS = 3
_TUNING_WARMUP = 0.1


def module_plan(options: dict[str, Any], n_rows: int, n_features: int) -> Plan:
    """Plan the training of a fresh module, from the estimator's `options`."""
    batch_size = resolve(options["batch_size"], 128 if 256 < n_rows <= 30_000 else 256)
    # The number of steps grows as the square root of the rows, then linearly. Images
    # and other wide inputs take fewer of their costly epochs.
    budget, fewest = (80, 8) if n_features > 256 else (240, 20)
    epochs = round(budget / math.sqrt(count_batches(n_rows, batch_size)))
    rate = options["learning_rate"]
    stopping = {"standard_errors": 2.0, "calibrated": False}
    return Plan(
        epochs=resolve(options["max_epochs"], min(max(epochs, fewest), 100)),
        batch_size=batch_size,
        learning_rate=resolve(
            options["backbone_learning_rate"], resolve(rate, _FRESH_RATE)
        ),
        parameter_groups=(("head.*", {"lr": resolve(rate, _HEAD_RATE)}),),
        weight_decay=resolve(options["weight_decay"], 0.0),
        stopping=stopping if options["early_stopping"] else None,
    )


def adapt_to_module(trainer: Trainer, options: dict[str, Any], trial: Split) -> Trainer:
    """Switch to fine-tuning if the module has weights that a high rate would harm.

    The rates are tried on the first member's rows in `trial`.
    """
    architecture, plan = trainer.architecture, trainer.plan
    assert architecture.module is not None
    is_loaded = pretrained_parameters(architecture.module, architecture.module_params)
    if not any(is_loaded.values()):
        return trainer
    if options["learning_rate"] == "auto":
        plan, rate = replace(plan, warmup=_TUNING_WARMUP), plan.learning_rate
        batch_size = resolve(options["batch_size"], _TUNING_BATCH_SIZE)
        tuning = replace(plan, batch_size=batch_size)
        if options["backbone_learning_rate"] == "auto":
            fresh = tuple(
                (glob.escape(MODULE_PREFIX + name), {"lr": _FRESH_RATE})
                for name in is_loaded
                if not is_loaded[name]
            )
            tuning = replace(tuning, parameter_groups=plan.parameter_groups + fresh)
            rate = _try_rates(replace(trainer, plan=tuning, split=trial))
        if rate <= _TRIAL_RATES[1]:
            n_batches = count_batches(len(trial.sample.rows), batch_size)
            epochs = max(math.ceil(_TUNING_STEPS / n_batches), _TUNING_EPOCHS)
            epochs = resolve(options["max_epochs"], epochs)
            tuning = replace(tuning, learning_rate=rate, epochs=epochs)
            return replace(trainer, plan=tuning)
    if architecture.n_members > 1 and all(is_loaded.values()):
        warn(
            "The members' backbones start from identical weights, so they will "
            "disagree less and understate the uncertainty. Unless the backbone is "
            "pretrained, pass its class as module and its arguments as module_params.",
        )
    return replace(trainer, plan=plan)


def _try_rates(trainer: Trainer) -> float:
    """Give the highest rate whose loss is within a standard error of the best."""
    train, valid = trainer.datasets(np.zeros((1, 1), dtype=int))[0]
    if valid is None or len(valid) < 2:
        # Too few rows to tell. A starved backbone still leaves the head its features.
        return _TRIAL_RATES[-1]
    rng, batch_size = np.random.default_rng(trainer.seed), trainer.plan.batch_size
    (rows,), _ = train.shuffled(rng, _TRIAL_STEPS * batch_size)
    held_out, weight = valid.shuffled(rng, _TRIAL_VALIDATION_ROWS)
    datasets = Datasets(MemberRows(train.store, [rows]), None)
    epochs = math.ceil(_TRIAL_STEPS / count_batches(len(rows), batch_size))
    plans = (
        replace(trainer.plan, epochs=epochs, learning_rate=r) for r in _TRIAL_RATES
    )
    X, y = (part[held_out[0]] for part in valid.store.sample[:2])
    losses = np.array(
        Parallel(n_jobs=trainer.n_jobs)(
            delayed(_trial_losses)(trainer, plan, datasets, X, y) for plan in plans
        )
    )
    share = np.full(len(y), 1 / len(y)) if weight is None else weight[0] / weight.sum()
    excess = losses - losses[np.argmin(losses @ share)]
    mean = excess @ share
    error = np.sqrt((excess - mean[:, None]) ** 2 @ share**2)
    return _TRIAL_RATES[int(np.argmax(mean <= error))]


def _trial_losses(
    trainer: Trainer, plan: Plan, datasets: Datasets, X: Any, y: np.ndarray
) -> np.ndarray:
    """Train one member by `plan`, and give its log loss on each row of `X`."""
    network = trainer.build(trainer.seed)
    if any(isinstance(callback, Unfreezer) for callback in bare(trainer.callbacks)):
        network.requires_grad_(True)
    with seeded_global_rng(trainer.seed):
        net = make_net(network, trainer.criterion, plan, trainer.optimizer)
        try:
            own = net.train_on(datasets).predict_proba(X)[np.arange(len(y)), y]
        except Divergence:
            own = np.zeros(len(y))
    return np.asarray(-np.log(np.nan_to_num(own).clip(1e-7)))
