"""Training and prediction time of CreNet, beside stock skorch nets."""

from collections.abc import Iterator

import numpy as np
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale
from skorch import NeuralNetClassifier
from skorch.callbacks import GradientNormClipping
from torch import nn

from skcredal import CreNetClassifier, DeepEnsembleClassifier

from .data import read
from .tools import Options, in_turns, table

EPOCHS = 8
EQUAL_LAYERS = {
    "hidden_layer_sizes": (128, 128),
    "batch_size": 128,
    "max_epochs": EPOCHS,
}


def run(options: Options) -> Iterator[str]:
    X, y = load_digits(return_X_y=True)
    if not options.quick:
        letter = read("tabular_letter")
        X, y = letter["X"][:15_000], letter["y"][:15_000]
    X = scale(X.astype(np.float64)).astype(np.float32)
    y = np.unique(y, return_inverse=True)[1]
    yield from beside_skorch(X, y, options.device, 1 if options.quick else 5)

    model = CreNetClassifier(
        distance_aware=False, device=options.device, **EQUAL_LAYERS
    )
    plain = DeepEnsembleClassifier(device=options.device, **EQUAL_LAYERS)
    apart = clone(model).set_params(callbacks=[GradientNormClipping(10.0)])
    tenth = len(y) // 10
    fits = {
        "CreNet, as above": lambda: model.fit(X, y),
        "A tenth of the rows": lambda: model.fit(X[:tenth], y[:tenth]),
        "Members apart, under a callback": lambda: apart.fit(X, y),
        "`DeepEnsembleClassifier`": lambda: plain.fit(X, y),
    }
    times = in_turns(fits, 1 if options.quick else 3)
    yield table(
        "Variants of that fit",
        ["Variant", "Fit (s)", "Times the first"],
        [
            [name, time, time / times["CreNet, as above"]]
            for name, time in times.items()
        ],
    )


def stock_net(X: np.ndarray, y: np.ndarray, device: str) -> NeuralNetClassifier:
    hidden = nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
    return NeuralNetClassifier(
        nn.Sequential(*hidden, nn.Linear(128, y.max() + 1)),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        max_epochs=EPOCHS,
        batch_size=128,
        iterator_train__shuffle=True,
        train_split=None,
        device=device,
        verbose=0,
    )


def beside_skorch(
    X: np.ndarray, y: np.ndarray, device: str, n_rounds: int
) -> Iterator[str]:
    """Time fits and predictions, which end on the host, so a GPU has finished."""
    ours = CreNetClassifier(distance_aware=False, device=device, **EQUAL_LAYERS)
    stock = [stock_net(X, y, device) for _ in range(5)]

    def fit_stock() -> None:
        stock[:] = [stock_net(X, y, device).fit(X, y) for _ in stock]

    # The first fit pays for imports, and for starting the device.
    ours.fit(X[:1000], y[:1000])
    fits = in_turns({"ours": lambda: ours.fit(X, y), "stock": fit_stock}, n_rounds)
    predictions = {
        "ours": lambda: ours.predict_proba(X),
        "stock": lambda: [net.predict_proba(X) for net in stock],
    }
    yield table(
        f"Five members, (128, 128), batch 128, {EPOCHS} epochs, {len(y):,} rows",
        ["Call", "CreNet, no distances (s)", "Five stock skorch nets (s)", "Ratio"],
        [
            [f"`{name}`", times["ours"], times["stock"], times["stock"] / times["ours"]]
            for name, times in (
                ("fit", fits),
                ("predict_proba", in_turns(predictions, n_rounds)),
            )
        ],
    )
