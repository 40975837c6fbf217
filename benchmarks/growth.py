"""How every estimator's time and memory grow with the rows."""

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.naive_bayes import GaussianNB

import skcredal as sc

from .data import synthetic_logits
from .tools import Options, peak_megabytes, seconds, table

N_CLASSES = 10


def every_estimator(device: str) -> Iterator[Any]:
    for name in sc.__all__:
        cls = getattr(sc, name)
        if inspect.isclass(cls) and issubclass(cls, BaseEstimator):
            if "device" in inspect.signature(cls).parameters:
                yield cls(device=device, random_state=0)
            else:
                yield cls("logits" if hasattr(cls, "to_json") else GaussianNB())


def run(options: Options) -> Iterator[str]:
    n_rows, n_new = (300, 10_000) if options.quick else (5000, 1_000_000)
    X, y = synthetic_logits(10 * n_rows, N_CLASSES)
    X_new = synthetic_logits(n_new, N_CLASSES, seed=1)[0]
    rows = []
    for model in every_estimator(options.device):
        large, small = (seconds(model.fit, X[:n], y[:n]) for n in (len(y), n_rows))
        row = [
            type(model).__name__,
            small,
            large / small,
            1e3 * seconds(model.predict_proba, X[:1]),
        ]
        output = model.predict_proba(X[:1]).nbytes * n_new / 1e6
        row.append(peak_megabytes(model.predict_proba, X_new) - output)
        if hasattr(model, "predict_uncertainty"):
            row.append(
                peak_megabytes(model.predict_uncertainty, X_new) - 24 * n_new / 1e6
            )
        rows.append(row + [""] * (6 - len(row)))
    header = [
        "Estimator",
        f"Fit, {n_rows:,} rows (s)",
        "Ten times the rows",
        "One row (ms)",
        "`predict_proba` (MB)",
        "`predict_uncertainty` (MB)",
    ]
    title = f"{N_CLASSES} classes; MB beyond the output, for {n_new:,} rows"
    yield table(title, header, rows)
