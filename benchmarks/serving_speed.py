"""One row's latency, the size of the JSON, and CalibratorCV's fit on many classes."""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import skcredal as sc

from .data import ScoreSplit, load_scores, read, synthetic_logits, synthetic_scores
from .tools import Options, in_turns, table


def milliseconds(calls: dict[str, Callable[[], Any]], options: Options) -> list[float]:
    return [1e3 * t for t in in_turns(calls, 20 if options.quick else 500).values()]


def one_row(options: Options) -> str:
    rows = []
    for n_classes in (2, 10) if options.quick else (2, 10, 100):
        X, y = make_classification(
            300 if options.quick else 3000,
            n_informative=12,
            n_classes=n_classes,
            n_clusters_per_class=1,
            flip_y=0.05,
            random_state=0,
        )
        for ensemble in (True, False):
            models = {
                "ours": sc.CalibratorCV(LogisticRegression(), ensemble=ensemble),
                "theirs": CalibratedClassifierCV(
                    LogisticRegression(), ensemble=ensemble
                ),
            }
            calls = {
                k: partial(m.fit(X, y).predict_proba, X[:1]) for k, m in models.items()
            }
            ours, theirs = milliseconds(calls, options)
            members = len(models["ours"].weights_)
            rows.append(
                [n_classes, str(ensemble), members, ours, theirs, ours / theirs]
            )
    header = [
        "Classes",
        "`ensemble`",
        "Members",
        "`CalibratorCV` (ms)",
        "scikit-learn (ms)",
        "Ratio",
    ]
    return table("One row through a calibrated logistic model", header, rows)


def one_embedding(options: Options) -> str:
    if options.quick:
        rng, y = np.random.default_rng(0), np.arange(300) % 10
        X = normalize(rng.normal(size=(10, 384))[y] + 2 * rng.normal(size=(300, 384)))
        row = X[:1] + 0.01
    else:
        data = read("clinc150_minilm")
        X, y, row = data["X_train"], data["y_train"], data["X_test"][:1]
    # The latency hardly depends on how long the network trained.
    model = sc.CreNetClassifier(max_epochs=3, random_state=0)
    model.fit(X.astype(np.float32), y)
    methods = ("predict_proba", "predict_interval", "predict_uncertainty")
    calls = {m: partial(getattr(model, m), row.astype(np.float32)) for m in methods}
    title = f"One 384-wide embedding through CreNet, {len(model.classes_)} classes (ms)"
    return table(title, [f"`{m}`" for m in methods], [milliseconds(calls, options)])


def json_size() -> str:
    rows = []
    for n_classes in (2, 10):
        data = synthetic_logits(300, n_classes)
        first, second = (sc.CalibratorCV("logits").fit(*data).to_json() for _ in "ab")
        rows.append([n_classes, len(first) / 1e3, "yes" if first == second else "no"])
    header = ["Classes", "Size (kB)", "Equal fits give equal text"]
    return table("The JSON of `CalibratorCV`, fitted on 300 rows", header, rows)


def fit_and_score(cls: Any, split: ScoreSplit) -> list[Any]:
    model = cls(split.source, classes=np.arange(split.X.shape[1]))
    start = perf_counter()
    model.fit(split.X, split.y)
    seconds = perf_counter() - start
    proba = model.predict_proba(split.X_test)[
        np.arange(len(split.y_test)), split.y_test
    ]
    return [seconds, f"{-np.log(proba).mean():.4f}"]


def wide_fits(options: Options) -> str:
    shapes = [(300, 20), (60, 1500)] if options.quick else [(5000, 100), (500, 30_000)]
    splits = {f"{n:,} by {k:,}, synthetic": synthetic_scores(n, k) for n, k in shapes}
    if not options.quick:
        splits["5,000 by 100, CIFAR-100"] = load_scores("logits_cifar100_resnet50")
    rows = [
        [
            name,
            *fit_and_score(sc.CalibratorCV, s),
            *fit_and_score(sc.TemperatureScaling, s),
        ]
        for name, s in splits.items()
    ]
    header = ["Logits", "`CalibratorCV` (s)", "Log loss", "Temperature (s)", "Log loss"]
    return table("Fits on many classes, and their test log loss", header, rows)


def run(options: Options) -> Iterator[str]:
    yield one_row(options)
    yield json_size()
    yield wide_fits(options)
    yield one_embedding(options)
