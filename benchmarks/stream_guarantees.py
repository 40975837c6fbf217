"""Coverage and abstention's error on real streams, with labels that come late."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier

import skcredal as sc

from .streams import DELAYS, STREAMS, Stream, load_stream, replay
from .tools import Options, table

PERIOD = 1000


def by_period(values: np.ndarray) -> np.ndarray:
    """Sum over each whole period."""
    return values[: len(values) // PERIOD * PERIOD].reshape(-1, PERIOD).sum(axis=1)


def batches(model: Any, stream: Stream, delay: int | None) -> Iterable:
    """Replay the stream; without a `delay`, never update."""
    return [stream.X_later] if delay is None else replay(model, stream, delay)


def scored(stream: Stream, n_trees: int) -> tuple[Stream, Stream, np.ndarray]:
    """Train LightGBM on four fifths of the first rows, and score all the others.

    Returns the stream of its scores, that with the features too, and its classes.
    """
    n = len(stream.y) * 4 // 5
    trees = LGBMClassifier(n_estimators=n_trees, verbose=-1).fit(
        stream.X[:n], stream.y[:n]
    )
    frames = stream.X[n:], stream.X_later
    X, X_later = scores = [trees.predict_proba(frame) for frame in frames]
    bare = stream._replace(X=X, y=stream.y[n:], X_later=X_later)
    X, X_later = (
        pd.DataFrame(proba, frame.index).add_prefix("score_").join(frame)
        for proba, frame in zip(scores, frames, strict=True)
    )
    return bare, bare._replace(X=X, X_later=X_later), trees.classes_


def sets_cell(model: Any, stream: Stream, delay: int | None) -> str:
    model.fit(stream.X, stream.y)
    sets = np.vstack([model.predict_set(X) for X in batches(model, stream, delay)])
    codes = np.searchsorted(model.classes_, stream.y_later)
    hit, size = sets[np.arange(len(codes)), codes], sets.sum(axis=1).mean()
    if model.by_class:
        worst = np.min(np.bincount(codes, hit) / np.bincount(codes))
        return f"{worst:.1%}, {size:.2f}"
    return f"{hit.mean():.1%} ({by_period(hit).min() / PERIOD:.0%}), {size:.2f}"


def risk_cell(model: Any, stream: Stream, delay: int | None) -> str:
    model.fit(stream.X, stream.y)
    parts = [
        (model.predict_abstain(X), model.predict(X))
        for X in batches(model, stream, delay)
    ]
    abstains, predicted = map(np.concatenate, zip(*parts, strict=True))
    answered, is_error = ~abstains, ~abstains & (predicted != stream.y_later)
    counts = by_period(answered)
    if not (is_busy := counts >= 100).any():
        return f"{answered.mean():.0%} answered"
    worst = np.max(by_period(is_error)[is_busy] / counts[is_busy])
    risk = is_error.sum() / answered.sum()
    return f"{risk:.1%} ({worst:.0%}), {answered.mean():.0%}"


def run(options: Options) -> Iterator[str]:
    delay = DELAYS["late"]
    set_rows, risk_rows = [], []
    for name in ["synthetic"] if options.quick else STREAMS:
        label = name.replace("_", " ")
        scores, stream, classes = scored(
            load_stream(name), 10 if options.quick else 100
        )
        source = {"estimator": "probabilities", "classes": classes, "delay": delay}
        columns = list(range(len(classes)))
        online = sc.OnlineCalibration(**source, score_columns=columns, random_state=0)
        set_rows.append(
            [
                label,
                sets_cell(sc.ConformalClassifier(**source), scores, None),
                sets_cell(sc.ConformalClassifier(**source), scores, delay),
                sets_cell(sc.ConformalClassifier(online), stream, delay),
                sets_cell(
                    sc.ConformalClassifier(**source, by_class=True), scores, delay
                ),
            ]
        )
        careful = partial(sc.AbstainingClassifier, max_risk=0.15)
        risk_rows.append(
            [
                label,
                risk_cell(careful(**source), scores, None),
                risk_cell(careful(**source), scores, delay),
                risk_cell(careful(online), stream, delay),
                risk_cell(careful(**source, max_risk=0.08), scores, delay),
            ]
        )
    header = ["stream", "never updated", "partial_fit", "around OnlineCalibration"]
    title = "Sets at 90%: coverage (in the worst period), and mean size"
    yield table(title, [*header, "by_class: the worst class"], set_rows)
    title = "max_risk=0.15: error (in the worst period), and rows answered"
    yield table(title, [*header, "partial_fit, max_risk=0.08"], risk_rows)
