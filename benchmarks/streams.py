"""Log loss on real streams with late labels, beside the peers'."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit, log_softmax, logit, softmax
from scipy.stats import gmean
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss

from skcredal import OnlineCalibration

from .data import read
from .tables import as_frame
from .tools import Options, table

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
PEERS = ["scikit-learn", "Window", "Online Platt"]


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


def trees() -> LGBMClassifier:
    return LGBMClassifier(verbose=-1, n_jobs=1)


def stream_loss(model: Any, stream: Stream, delay: int) -> float:
    proba = [model.predict_proba(X) for X in replay(model, stream, delay)]
    return log_loss(stream.y_later, np.vstack(proba))


class Window:
    """A slope and class biases, refitted on the last `size` labelled rows.

    A unit normal prior keeps them finite while the window holds one class.
    """

    def __init__(self, size: int, n_classes: int) -> None:
        self.size, self.theta = size, np.zeros(n_classes + 1)
        self.scores, self.labels = np.empty((2, 0, n_classes))

    def predict_proba(self, proba: np.ndarray) -> np.ndarray:
        return softmax(np.log(proba) * (1 + self.theta[0]) + self.theta[1:], axis=1)

    def loss(self, theta: np.ndarray) -> float:
        logits = log_softmax(self.scores * (1 + theta[0]) + theta[1:], axis=1)
        return theta @ theta / 2 - (logits * self.labels).sum()

    def partial_fit(self, proba: np.ndarray, y: np.ndarray) -> None:
        self.scores = z = np.vstack([self.scores, np.log(proba)])[-self.size :]
        self.labels = np.vstack([self.labels, np.eye(z.shape[1])[y]])[-self.size :]
        for _ in range(20):
            p = softmax(z * (1 + self.theta[0]) + self.theta[1:], axis=1)
            error, centred = p - self.labels, z - (p * z).sum(axis=1, keepdims=True)
            gradient = np.r_[(error * z).sum(), error.sum(axis=0)] + self.theta
            hessian = np.eye(len(gradient))
            hessian[0, 0] += (p * centred**2).sum()
            hessian[0, 1:] = hessian[1:, 0] = (p * centred).sum(axis=0)
            hessian[1:, 1:] += np.diag(p.sum(axis=0)) - p.T @ p
            step = np.linalg.solve(hessian, gradient)
            # Close to the optimum a full step is safe, and the last one needed.
            if (decrement := step @ gradient) > 1:
                before = self.loss(self.theta)
                while self.loss(self.theta - step) > before:
                    step /= 2
            self.theta = self.theta - step
            if decrement < 1:
                break


class OnlinePlatt:
    """Platt scaling by the online Newton step (Gupta and Ramdas 2023)."""

    def __init__(self) -> None:
        self.theta, self.inverse = np.array([1.0, 0.0]), np.eye(2) / 100

    def predict_proba(self, proba: np.ndarray) -> np.ndarray:
        p = expit(self.theta[0] * logit(proba[:, 1]) + self.theta[1])
        return np.c_[1 - p, p]

    def partial_fit(self, proba: np.ndarray, y: np.ndarray) -> None:
        for row, label in zip(np.c_[logit(proba[:, 1]), y * 0 + 1], y, strict=True):
            gradient = (expit(self.theta @ row) - label) * row
            step = self.inverse @ gradient
            self.inverse -= np.outer(step, step) / (1 + gradient @ step)
            self.theta -= 10 * self.inverse @ gradient


class Refitted:
    """The classifier itself, trained anew on the last 5,000 labels every 2,000 rows."""

    def __init__(self, stream: Stream) -> None:
        self.X, self.y, self.n_new = stream.X, stream.y, 0
        self.n_classes = len(np.unique(stream.y))
        self.model = trees().fit(self.X, self.y)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        proba = np.zeros((len(X), self.n_classes))
        proba[:, self.model.classes_] = self.model.predict_proba(X)
        return proba

    def partial_fit(self, X: pd.DataFrame, y: np.ndarray) -> None:
        self.X, self.y = pd.concat([self.X, X])[-5000:], np.r_[self.y, y][-5000:]
        self.n_new += len(y)
        if self.n_new % 2000 == 0:
            self.model = trees().fit(self.X, self.y)


def fit_stream(stream: Stream) -> tuple[OnlineCalibration, Stream]:
    """Fit our model, and give the stream its score map's probabilities as the rows."""
    model = OnlineCalibration(trees(), random_state=0).fit(stream.X, stream.y)
    proba = model.calibrator_.predict_proba(stream.X_later).clip(1e-12, 1 - 1e-12)
    return model, stream._replace(X_later=proba)


def compare(stream: Stream) -> dict[str, dict[str, float]]:
    """Return each method's log loss, for each of `DELAYS`."""
    model, scored = fit_stream(stream)
    n_classes, y = len(model.classes_), stream.y_later
    peer = CalibratedClassifierCV(trees()).fit(stream.X, stream.y)
    static = {
        "scikit-learn": log_loss(y, peer.predict_proba(stream.X_later)),
        "Never updated": log_loss(y, model.predict_proba(stream.X_later)),
    }
    losses = {}
    for labels, delay in DELAYS.items():
        windows = [Window(size, n_classes) for size in (300, 1000, 3000, len(y))]
        alone = OnlineCalibration("probabilities", delay=delay, classes=model.classes_)
        full = OnlineCalibration(trees(), delay=delay, random_state=0)
        losses[labels] = static | {
            "Window": min(stream_loss(window, scored, delay) for window in windows),
            "Online Platt": (
                stream_loss(OnlinePlatt(), scored, delay) if n_classes == 2 else np.nan
            ),
            "Refitted": stream_loss(Refitted(stream), stream, delay),
            "Scores alone": stream_loss(Primed(alone), scored, delay),
            "OnlineCalibration": stream_loss(
                full.fit(stream.X, stream.y) if delay else deepcopy(model),
                stream,
                delay,
            ),
        }
    return losses


class Primed:
    """Pass scores through until a model's first `partial_fit`."""

    def __init__(self, model: OnlineCalibration) -> None:
        self.model, self.partial_fit = model, model.partial_fit

    def predict_proba(self, proba: np.ndarray) -> np.ndarray:
        is_started = hasattr(self.model, "classes_")
        return self.model.predict_proba(proba) if is_started else proba


def summarise(losses: dict[str, dict[str, dict[str, float]]]) -> Iterator[str]:
    """Tabulate the streams' losses, and their ratios to the best peer's."""
    for labels, delay in DELAYS.items():
        frame = pd.DataFrame({name: own[labels] for name, own in losses.items()}).T
        ratios = frame.div(frame[PEERS].min(axis=1), axis=0)
        rows = [[name, *(f"{v:.4f}" for v in row)] for name, row in frame.iterrows()]
        for name, summary in (("Mean", gmean), ("Worst", max)):
            cells = [f"{summary(ratios[column].dropna()):.3f}" for column in ratios]
            rows.append([f"{name} ratio to the best peer", *cells])
        rows = [[cell.replace("nan", "") for cell in row] for row in rows]
        yield table(f"Log loss with delay={delay}.", ["Stream", *frame], rows)


def shuffled_ratio(stream: Stream) -> float:
    """Return the loss with updates over that without, on 15,000 shuffled rows."""
    X, y = pd.concat([stream.X, stream.X_later]), np.r_[stream.y, stream.y_later]
    order = np.random.default_rng(0).permutation(len(y))[:20_000]
    stream = split_stream(X.iloc[order], y[order], order)
    model = OnlineCalibration(trees(), random_state=0).fit(stream.X, stream.y)
    static = log_loss(stream.y_later, model.predict_proba(stream.X_later))
    return stream_loss(model, stream, 0) / static


def run(options: Options) -> Iterator[str]:
    names = ["synthetic"] if options.quick else STREAMS
    yield from summarise({name: compare(load_stream(name)) for name in names})
    rows = [[name, f"{shuffled_ratio(load_stream(name)):.3f}"] for name in names]
    yield table(
        "Shuffled: the loss with updates over that without.", ["Stream", "Ratio"], rows
    )
