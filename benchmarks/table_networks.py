"""The default CreNet on real tables, beside CatBoost and RealMLP: loss and time."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from skcredal import CreNetClassifier

from .ood_tasks import load_task
from .table_peers import fit_catboost, fit_realmlp
from .tables import TABLES, TableSplit, split_table
from .tools import Options, table

# Takes rows and labels, and returns the fitted `predict_proba`.
Fit = Callable[[Any, np.ndarray], Callable[[Any], np.ndarray]]

PEERS = {"CatBoost": ("catboost", fit_catboost), "RealMLP": ("pytabkit", fit_realmlp)}
SEPARABLE_TASKS = ("letter", "clinc", "fashion")


def fit_crenet(X: Any, y: np.ndarray, device: str) -> Callable[[Any], np.ndarray]:
    return CreNetClassifier(device=device, random_state=0).fit(X, y).predict_proba


def measure(fit: Fit, split: TableSplit) -> list[float]:
    """Give the test log loss, the test accuracy and the seconds of the fit."""
    classes = np.unique(split.y)
    start = perf_counter()
    predict_proba = fit(split.X, split.y)
    seconds = perf_counter() - start
    proba = predict_proba(split.X_test)
    accuracy = np.mean(classes[proba.argmax(axis=1)] == split.y_test)
    return [log_loss(split.y_test, proba, labels=classes), accuracy, seconds]


def split_wine(seed: int) -> TableSplit:
    X, y = load_wine(return_X_y=True, as_frame=True)
    X, X_test, y, y_test = train_test_split(X, y.to_numpy(), random_state=seed)
    return TableSplit(X, y, X_test, y_test)


def run(options: Options) -> Iterator[str]:
    fits: dict[str, Fit] = {"CreNet": partial(fit_crenet, device=options.device)}
    splits = {"wine": split_wine}
    if not options.quick:
        splits = {name: partial(split_table, name) for name in TABLES}
        fits |= {name: fit for name, (needs, fit) in PEERS.items() if find_spec(needs)}
    for fit in fits.values():
        # The first fit pays for imports.
        measure(fit, split_wine(0))
    found = []
    for seed in options.seeds:
        found.append(
            [[measure(fit, s(seed)) for fit in fits.values()] for s in splits.values()]
        )
        yield compare(f"Split {seed}", list(splits), list(fits), np.array(found[-1]))
    yield compare(
        "Mean of the splits", list(splits), list(fits), np.mean(found, axis=0)
    )
    if not options.quick:
        yield table(
            "CreNet on nearly separable classes",
            ["Task", "Log loss", "Accuracy", "Fit (s)"],
            [
                [name, *measure(fits["CreNet"], TableSplit(*load_task(name)[:4]))]
                for name in SEPARABLE_TASKS
            ],
        )


def compare(title: str, tables: list[str], models: list[str], found: np.ndarray) -> str:
    """Tabulate results of `measure`, of shape (n_tables, n_models, 3)."""
    loss, seconds = found[..., 0], found[..., 2]
    ratios = np.hstack([loss[:, :1] / loss[:, 1:], seconds[:, 1:] / seconds[:, :1]])
    header = [
        "Table",
        *(f"{model}, log loss" for model in models),
        *(f"{model}, fit (s)" for model in models),
        *(f"Loss over {peer}'s" for peer in models[1:]),
        *(f"Times as fast as {peer}" for peer in models[1:]),
    ]
    rows = [
        [name, *(f"{value:.4f}" for value in loss[i]), *seconds[i], *ratios[i]]
        for i, name in enumerate(tables)
    ]
    if len(models) > 1:
        rows.append(["Median", *[""] * 2 * len(models), *np.median(ratios, axis=0)])
    return table(title, header, rows)
