"""Training and prediction time of CreNet, beside stock skorch nets."""

from collections.abc import Iterator
from functools import partial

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
    "numeric_embedding": False,
    "batch_size": 128,
    "max_epochs": EPOCHS,
}
STOCK = "Five stock skorch nets"


def run(options: Options) -> Iterator[str]:
    X, y = load_digits(return_X_y=True)
    if not options.quick:
        letter = read("tabular_letter")
        X, y = letter["X"][:15_000], letter["y"][:15_000]
    X = scale(X.astype(np.float64)).astype(np.float32)
    y = np.unique(y, return_inverse=True)[1]
    yield from beside_skorch(X, y, options.device, 1 if options.quick else 5)

    shared = {"device": options.device, "random_state": 0}
    equal = CreNetClassifier(distance_aware=False, **EQUAL_LAYERS, **shared)
    variants = {
        "CreNet at equal layers": equal,
        "With distances": clone(equal).set_params(distance_aware=True),
        "With numeric embeddings": clone(equal).set_params(numeric_embedding=True),
        "Members apart, under a callback": clone(equal).set_params(
            callbacks=[GradientNormClipping(10.0)]
        ),
        "`DeepEnsembleClassifier`": DeepEnsembleClassifier(**EQUAL_LAYERS, **shared),
        "CreNet at its defaults": CreNetClassifier(**shared),
    }
    fits = {name: partial(model.fit, X, y) for name, model in variants.items()}
    fits[STOCK] = partial(fit_stock, X, y, options.device)
    times = in_turns(fits, 1 if options.quick else 3)
    yield table(
        "Variants of that fit. The defaults choose their own layers and epochs",
        ["Variant", "Fit (s)", "Stock skorch's time over this"],
        [[name, time, times[STOCK] / time] for name, time in times.items()],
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


def fit_stock(X: np.ndarray, y: np.ndarray, device: str) -> list[NeuralNetClassifier]:
    return [stock_net(X, y, device).fit(X, y) for _ in range(5)]


def beside_skorch(
    X: np.ndarray, y: np.ndarray, device: str, n_rounds: int
) -> Iterator[str]:
    """Time fits and predictions, which end on the host, so a GPU has finished."""
    ours = CreNetClassifier(distance_aware=False, device=device, **EQUAL_LAYERS)
    # The first fits pay for imports, and for starting the device.
    ours.fit(X[:1000], y[:1000])
    stock = fit_stock(X[:1000], y[:1000], device)
    fits = {"ours": partial(ours.fit, X, y), "stock": partial(fit_stock, X, y, device)}
    predictions = {
        "ours": lambda: ours.predict_proba(X),
        "stock": lambda: [net.predict_proba(X) for net in stock],
    }
    yield table(
        f"Five members, (128, 128), batch 128, {EPOCHS} epochs, {len(y):,} rows",
        ["Call", "CreNet at equal layers (s)", f"{STOCK} (s)", "Ratio"],
        [
            [f"`{name}`", times["ours"], times["stock"], times["stock"] / times["ours"]]
            for name, times in (
                ("fit", in_turns(fits, n_rounds)),
                ("predict_proba", in_turns(predictions, n_rounds)),
            )
        ],
    )
