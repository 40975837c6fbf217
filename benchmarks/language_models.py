"""A language model's label scores, calibrated with few labels or none."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import skcredal as sc

from .data import read
from .peers import Fit, Predict, probmetrics, scikit_learn
from .tools import Options, table

Task = tuple[np.ndarray, np.ndarray]
ROOT = Path(__file__).parents[1]
N_LABELS = (0, 10, 30, 100, 300)


def ours(cls: Any, source: str, X: np.ndarray, y: np.ndarray) -> Predict:
    return cls(source, classes=range(X.shape[1])).fit(X, y).predict_proba


def on_seen_classes(fit: Fit, source: str, X: np.ndarray, y: np.ndarray) -> Predict:
    """Fit a peer that needs a row of each class, on the classes that have one.

    Each of the others gets the probability of half a row.
    """
    seen, codes = np.unique(y, return_inverse=True)
    predict = fit(source, X[:, seen], codes)

    def predict_all(scores: np.ndarray) -> np.ndarray:
        proba = np.full(scores.shape, 0.5 / len(y))
        proba[:, seen] = predict(scores[:, seen])
        return proba / proba.sum(axis=1, keepdims=True)

    return predict_all


METHODS: dict[str, Fit] = {
    "CalibratorCV": partial(ours, sc.CalibratorCV),
    "CenteredScaling": partial(ours, sc.CenteredScaling),
    "TemperatureScaling": partial(ours, sc.TemperatureScaling),
    "scikit-learn sigmoid": partial(on_seen_classes, scikit_learn("sigmoid")),
    "probmetrics sms": probmetrics("sms"),
}


def load_tasks(quick: bool) -> dict[str, Task]:
    messages = pd.read_csv(ROOT / "examples" / "shop_messages.csv")
    scores = messages.drop(columns=["text", "topic"])
    tasks = {"shop": (scores.to_numpy(), scores.columns.get_indexer(messages["topic"]))}
    for name in () if quick else ("banking", "clinc"):
        data = read(f"zeroshot_{name}")
        tasks[name] = data["log_likelihoods"].astype(float), data["y"]
        tasks[f"{name}, cosines"] = data["cosines"].astype(float), data["y"]
    return tasks


def halves(task: Task, seed: int, is_uneven: bool = False) -> tuple[Task, Task]:
    """Split at random. Uneven classes keep from all to a tenth of their rows."""
    (X, y), rng = task, np.random.default_rng(seed)
    rows = rng.permutation(len(y))
    if is_uneven:
        kept = rng.permutation(np.geomspace(1, 0.1, X.shape[1]))
        rows = rows[rng.random(len(y)) < kept[y[rows]]]
    first, second = np.array_split(rows, 2)
    return (X[first], y[first]), (X[second], y[second])


def loss(method: str, n_labels: int, pool: Task, test: Task) -> float:
    """Return the test log loss. Without labels, only centring can do anything."""
    (X, y), (X_test, y_test) = pool, test
    if n_labels:
        proba = METHODS[method]("logits", X[:n_labels], y[:n_labels])(X_test)
    elif method == "CenteredScaling":
        proba = sc.CenteredScaling("logits").fit(X).predict_proba(X_test)
    else:
        proba = softmax(X_test, axis=1)
    return -np.log(proba[np.arange(len(y_test)), y_test].clip(1e-15)).mean()


def thirty_labels(tasks: dict[str, Task], seeds: range) -> str:
    cases = {name: (task, False) for name, task in tasks.items()}
    for name, (X, y) in tasks.items():
        if "cosines" not in name:
            cases[f"{name}, uneven"] = (X, y), True
            top = np.where(np.sort(X)[:, [-5]] <= X, X, -np.inf)
            cases[f"{name}, top 5"] = (top, y), False
    columns = [("CalibratorCV", 0), ("CenteredScaling", 0), *((m, 30) for m in METHODS)]
    rows = []
    for name, (task, is_uneven) in sorted(cases.items()):
        splits = [halves(task, seed, is_uneven) for seed in seeds]
        # scikit-learn takes no infinite scores, and raw ones have an infinite loss.
        skipped = [columns[0], columns[-2]] if "top" in name else []
        cells = [
            "" if c in skipped else f"{np.mean([loss(*c, *s) for s in splits]):.2f}"
            for c in columns
        ]
        rows.append([name, *cells])
    header = ["Scores", "Raw", "Centred, no labels", *METHODS]
    return table("Test log loss with 30 labels", header, rows)


def curves(tasks: dict[str, Task], seeds: range, path: Path) -> Iterator[str]:
    figure, axes = plt.subplots(
        1,
        len(tasks),
        figsize=(10, 3.8),
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for ax, (name, task) in zip(axes[0], tasks.items(), strict=True):
        splits = [halves(task, seed) for seed in seeds]
        counts = [n for n in N_LABELS if n <= len(task[1]) // 2]
        rows = []
        for method, marker in zip(METHODS, "os^vD", strict=True):
            means = [np.mean([loss(method, n, *s) for s in splits]) for n in counts]
            ax.plot(means, marker=marker, label=method)
            rows.append([method, *(f"{mean:.2f}" for mean in means)])
        ax.set_xticks(range(len(counts)), map(str, counts))
        ax.set(title=name, xlabel="Labelled rows", yscale="log")
        ax.grid(alpha=0.3)
        yield table(f"Test log loss on {name}", ["Labels", *map(str, counts)], rows)
    ticks = [0.2, 0.5, 1, 2, 5]
    axes[0, 0].set_yticks(ticks, map(str, ticks))
    axes[0, 0].set_yticks([], minor=True)
    axes[0, 0].set_ylabel("Test log loss")
    handles = axes[0, 0].get_lines()
    figure.legend(handles=handles, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


def sets(tasks: dict[str, Task], seeds: range) -> str:
    """Measure 90% sets whose cut-off is set on 30 labels."""
    rows = []
    for name, task in tasks.items():
        results = defaultdict(list)
        for seed in seeds:
            (X, y), (X_test, y_test) = halves(task, seed)
            classes = range(X.shape[1])
            centring = sc.CenteredScaling("logits", classes=classes)
            sources = {
                "raw": "logits",
                "centred on unlabelled rows": FrozenEstimator(
                    clone(centring).fit(X[30:])
                ),
                "`CenteredScaling` on the same labels": centring,
            }
            for how, source in sources.items():
                named = {"classes": classes} if how == "raw" else {}
                model = sc.ConformalClassifier(source, **named).fit(X[:30], y[:30])
                mask = model.predict_set(X_test)
                is_covered = mask[np.arange(len(y_test)), y_test]
                results[how].append([mask.sum(axis=1).mean(), is_covered.mean()])
        for how, runs in results.items():
            size, coverage = np.transpose(runs)
            low, high = np.quantile(coverage, [0.05, 0.95])
            cells = f"{size.mean():.1f}", f"{coverage.mean():.1%}"
            rows.append([name, how, *cells, f"{low:.0%} to {high:.0%}"])
    header = ["Task", "Scores", "Set size", "Coverage", "In nine of ten fits"]
    return table(f"90% sets from 30 labels, over {len(seeds)} splits", header, rows)


def run(options: Options) -> Iterator[str]:
    tasks, seeds = load_tasks(options.quick), range(2 if options.quick else 5)
    yield thirty_labels(tasks, seeds)
    tasks = {name: task for name, task in tasks.items() if "cosines" not in name}
    picture = f"language_models{'_quick' * options.quick}.png"
    yield from curves(tasks, seeds, ROOT / "benchmarks" / "results" / picture)
    yield sets(tasks, range(10 * len(seeds)))
