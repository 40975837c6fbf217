"""Log loss on real streams with late labels, beside the peers'."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from .data import read
from .tables import as_frame

STREAMS = (
    "elec2",
    "bank_marketing",
    "flights",
    "acs_employment",
    "occupancy",
    "rodents",
)
BATCH = 100
# How many further rows are scored before a batch's labels arrive.
DELAYS = {"next": 0, "late": 900}


class Stream(NamedTuple):
    """The first rows, to fit on, and the later ones, with the period of each."""

    X: pd.DataFrame
    y: np.ndarray
    X_later: pd.DataFrame
    y_later: np.ndarray
    period: np.ndarray
    period_later: np.ndarray


def split_stream(frame: pd.DataFrame, y: np.ndarray, period: np.ndarray) -> Stream:
    """Keep the first 5,000 rows for the fit, or 30% if that is fewer."""
    n = min(5000, int(0.3 * len(y)))
    return Stream(frame[:n], y[:n], frame[n:], y[n:], period[:n], period[n:])


def load_stream(name: str) -> Stream:
    """Load one of `STREAMS`, or simulate the stream "synthetic"."""
    if name == "synthetic":
        rng, time = np.random.default_rng(0), np.arange(3000)
        frame = pd.DataFrame(rng.normal(size=(3000, 4))).add_prefix("x")
        logit = frame["x0"] + np.maximum(time / 1000 - 1, 0) * (frame["x1"] - 1)
        y = (rng.random(3000) < expit(logit.to_numpy())).astype(int)
        return split_stream(frame, y, time // 200)
    data = read(f"{'table' if name == 'bank_marketing' else 'stream'}_{name}")
    return split_stream(as_frame(data), data["y"].astype(int), data["period"])


def replay(model: Any, stream: Stream, delay: int) -> Iterator[pd.DataFrame]:
    """Yield the later rows in batches, and give `partial_fit` the labels that are due.

    Predict each batch before taking the next::

        np.vstack([model.predict_proba(X) for X in replay(model, stream, 900)])
    """
    X, y = stream.X_later, stream.y_later
    for start in range(0, len(y), BATCH):
        yield X[start : start + BATCH]
        if start >= delay:
            due = slice(start - delay, start - delay + BATCH)
            model.partial_fit(X[due], y[due])
