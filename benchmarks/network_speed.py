"""Training and prediction time of CreNet, beside stock networks."""

from collections.abc import Iterator

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from skorch import NeuralNetClassifier
from torch import nn

from skcredal import CreNetClassifier, DeepEnsembleClassifier

from .data import read
from .tools import Options, in_turns, table

EPOCHS = 8


def run(options: Options) -> Iterator[str]:
    X, y = load_digits(return_X_y=True)
    if not options.quick:
        letter = read("tabular_letter")
        X, y = letter["X"][:15_000], letter["y"][:15_000]
    X, (classes, y) = scale(X).astype(np.float32), np.unique(y, return_inverse=True)
    shared = {"hidden_layer_sizes": (128, 128), "batch_size": 128}

    def stock_skorch() -> None:
        for _ in range(5):
            layers = [
                nn.Linear(X.shape[1], 128),
                nn.ReLU(),
                nn.Linear(128, 128),
                nn.ReLU(),
            ]
            NeuralNetClassifier(
                nn.Sequential(*layers, nn.Linear(128, len(classes))),
                criterion=nn.CrossEntropyLoss,
                optimizer=torch.optim.Adam,
                max_epochs=EPOCHS,
                batch_size=128,
                iterator_train__shuffle=True,
                train_split=None,
                device=options.device,
                verbose=0,
            ).fit(X, y)

    def stock_mlp() -> None:
        for _ in range(5):
            MLPClassifier(max_iter=EPOCHS, **shared).fit(X, y)

    ours = {"max_epochs": EPOCHS, "device": options.device, **shared}
    credal, plain = (
        CreNetClassifier(distance_aware=False, **ours),
        DeepEnsembleClassifier(**ours),
    )
    fits = {
        "CreNet, `distance_aware=False`": lambda: credal.fit(X, y),
        "CreNet, distance-aware": lambda: CreNetClassifier(**ours).fit(X, y),
        "`DeepEnsembleClassifier`": lambda: plain.fit(X, y),
        "Five stock skorch nets": stock_skorch,
        "Five `MLPClassifier`s (CPU)": stock_mlp,
    }
    times = in_turns(fits, 3 if options.quick else 7)
    base = next(iter(times.values()))
    yield table(
        f"Five members, (128, 128), batch 128, {EPOCHS} epochs, {len(y):,} rows",
        ["Model", "Fit (s)", "Times CreNet's"],
        [[name, value, value / base] for name, value in times.items()],
    )
    predictions = {
        "credal": lambda: credal.predict_proba(X),
        "plain": lambda: plain.predict_proba(X),
    }
    credal_time, plain_time = in_turns(predictions, 25).values()
    yield table(
        "`predict_proba` on the same rows",
        ["CreNet (s)", "Deep ensemble (s)", "Ratio"],
        [[credal_time, plain_time, credal_time / plain_time]],
    )
