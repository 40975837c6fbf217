"""What Multicalibration's correction adds to the time of its score map."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator

from skcredal import CalibratorCV, Multicalibration

from .table_calibration import BASES
from .tables import TABLES, split_table
from .tools import Options, in_turns, table

HEADER = ["Score map (s)", "Correction (s)", "Correction / score map"]


def make_rows(n_rows: int, n_classes: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw 16 numbers and 4 categories, with effects that a linear model misses."""
    rng = np.random.default_rng(0)
    numbers, levels = rng.normal(size=(n_rows, 16)), rng.integers(8, size=(n_rows, 4))
    logits = numbers[:, :n_classes].copy()
    logits[:, 0] += np.abs(numbers[:, -1]) + (numbers[:, -2] > 0) * (levels[:, 0] < 3)
    y = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((n_rows, 1))).sum(axis=1)
    categories = pd.DataFrame(levels).add_prefix("level").astype("category")
    return pd.DataFrame(numbers).add_prefix("x").join(categories), y


def times(base: Any, X: pd.DataFrame, y: np.ndarray, n_rounds: int) -> list[float]:
    models = {
        "rest": CalibratorCV(base, ensemble=True),
        "all": Multicalibration(base, random_state=0),
    }
    found = in_turns({k: partial(m.fit, X, y) for k, m in models.items()}, n_rounds)
    correction = found["all"] - found["rest"]
    return [found["rest"], correction, correction / found["rest"]]


def run(options: Options) -> Iterator[str]:
    sizes = [500] if options.quick else [5_000, 50_000, 500_000]
    n_rounds = 1 if options.quick else 3
    rows = []
    for n_classes in (2, 5):
        X, y = make_rows(sizes[0], n_classes)
        for name in ("LightGBM", "Logistic regression"):
            rows.append([name, n_classes, *times(BASES[name](), X, y, n_rounds)])
    yield table(f"Fit on {len(y):,} rows.", ["Classifier", "Classes", *HEADER], rows)

    X, y = make_rows(sizes[-1] + 2000, 2)
    frozen = FrozenEstimator(BASES["Logistic regression"]().fit(X[-2000:], y[-2000:]))
    rows = [
        [f"{n:,}", *times(frozen, X[:n], y[:n], n_rounds if n == sizes[0] else 1)]
        for n in sizes
    ]
    yield table("Fit around a frozen classifier.", ["Rows", *HEADER], rows)

    if not options.quick:
        splits = {name: split_table(name, 0) for name in TABLES}
        rows = [
            [name, *times(BASES["LightGBM"](), split.X, split.y, n_rounds)]
            for name, split in splits.items()
        ]
        yield table("Fit around LightGBM on real tables.", ["Table", *HEADER], rows)
