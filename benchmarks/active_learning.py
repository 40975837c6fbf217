"""Learning curves of uncertainty sampling against random picks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from skcredal import CreNetClassifier, TemperatureScaling
from skcredal.active import query

from .data import read
from .tools import Options, spread, table

N_ROUNDS = 4
RANDOM = {"random": None}
PLAIN = {"entropy": {"uncertainty": "entropy"}, "margin": {"uncertainty": "margin"}}
CREDAL = {
    "epistemic": {},
    "epistemic, diverse": {"diverse": True},
    "total": {"uncertainty": "total"},
    "margin": {"uncertainty": "margin"},
}


def learning_curve(
    model: Any, strategy: dict | None, X: Any, y: Any, batch: int, seed: int
) -> list[float]:
    """Start from a stratified batch, and return the accuracy after each round."""
    pool, test = train_test_split(
        np.arange(len(y)), test_size=0.25, stratify=y, random_state=seed
    )
    known, pool = train_test_split(
        pool, train_size=batch, stratify=y[pool], random_state=seed
    )
    accuracy = []
    while True:
        fitted = clone(model).fit(X[known], y[known])
        accuracy.append(fitted.score(X[test], y[test]))
        if len(accuracy) > N_ROUNDS:
            return accuracy
        # The pool is in random order already.
        picks = (
            np.arange(batch)
            if strategy is None
            else query(fitted, X[pool], batch, **strategy)
        )
        known, pool = np.r_[known, pool[picks]], np.delete(pool, picks)


def run(options: Options) -> Iterator[str]:
    if options.quick:
        pixels, digit = load_digits(return_X_y=True)
        tasks = {"digits": (pixels[:600], digit[:600], 30)}
    else:
        letter, clinc = read("tabular_letter"), read("clinc150_minilm")
        tasks = {
            "letter": (letter["X"][:10_000], letter["y"][:10_000], 260),
            "CLINC150": (
                clinc["X_train"][::2].astype(np.float32),
                clinc["y_train"][::2],
                450,
            ),
        }
    forest = RandomForestClassifier(50, random_state=0)
    models = {
        "CreNet": (
            CreNetClassifier(device=options.device, random_state=0),
            RANDOM | CREDAL,
        ),
        "Forest": (forest, RANDOM | PLAIN),
        "Forest, temperature-scaled": (TemperatureScaling(forest, cv=3), PLAIN),
    }
    for task, (X, y, batch) in tasks.items():
        rows = []
        for name, (model, strategies) in models.items():
            for label, strategy in strategies.items():
                curves = [
                    learning_curve(model, strategy, X, y, batch, seed)
                    for seed in options.seeds
                ]
                rows.append(
                    [name, label, *(spread(c, 1, 100) for c in np.transpose(curves))]
                )
        sizes = [f"{batch * (1 + i):,}" for i in range(N_ROUNDS + 1)]
        yield table(
            f"Accuracy % on {task}, by number of labels",
            ["Model", "Picks", *sizes],
            rows,
        )
