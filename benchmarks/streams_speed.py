"""The rows a second of OnlineCalibration's updates, beside protected-classification."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from skcredal import OnlineCalibration

from .data import synthetic_logits
from .streams import BATCH
from .tools import Options, in_turns, table


def feed(update: Any, X: Any, y: np.ndarray) -> None:
    for start in range(0, len(y), BATCH):
        update(X[start : start + BATCH], y[start : start + BATCH])


def run(options: Options) -> Iterator[str]:
    rng, n_rows = np.random.default_rng(0), 200 if options.quick else 2000
    X = rng.normal(size=(2 * n_rows, 21))
    y = (rng.random(2 * n_rows) < expit(X[:, 0] + 0.5 * X[:, 1])).astype(int)
    logits, labels = synthetic_logits(2 * n_rows, 150)
    wide = np.hstack([logits, rng.normal(size=(2 * n_rows, 384))])
    frame = pd.DataFrame(X).add_prefix("x")
    cases = {
        "2 classes, scores alone": (X[:, 0], y, None),
        "2 classes, 20 columns": (X, y, 0),
        "2 classes, 20 columns, pandas": (frame, y, 0),
        "150 classes, 384 columns": (wide, labels, list(range(150))),
    }
    calls: dict[str, Any] = {}
    sizes = {}
    for name, (rows, targets, columns) in cases.items():
        model = OnlineCalibration("logits", score_columns=columns, random_state=0)
        # Two classes start with a fit, so that its map and correction are timed too.
        start = (
            model.fit
            if targets is y
            else partial(model.partial_fit, classes=range(150))
        )
        start(rows[:n_rows], targets[:n_rows])
        calls[name] = partial(feed, model.partial_fit, rows[n_rows:], targets[n_rows:])
        sizes[name] = len(pickle.dumps(model)) / 1000
    if not options.quick:
        from protected_classification import ProtectedClassification

        proba = softmax(X[n_rows:, :1] * [0, 1], axis=1)
        update = partial(ProtectedClassification().fit, None)
        calls["protected-classification, 2 classes"] = partial(
            feed, lambda p, batch: update(batch, test_probs=p), proba, y[n_rows:]
        )
    times = in_turns(calls, 1 if options.quick else 5)
    peer = times.get("protected-classification, 2 classes", np.nan)
    yield table(
        f"Updates in batches of {BATCH}.",
        ["Case", "Rows a second", "Times the peer", "Pickle, kB"],
        [[k, n_rows / t, peer / t, sizes.get(k, "")] for k, t in times.items()],
    )
