"""Coverage and abstention's error on real streams, with labels that come late."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier

import skcredal as sc

from .streams import DELAYS, STREAMS, Stream, load_stream, replay
from .tools import Options, table

PERIOD = 1000
MAX_RISKS = (0.15, 0.08)


def by_period(values: np.ndarray) -> np.ndarray:
    """Sum over each whole period."""
    return values[: len(values) // PERIOD * PERIOD].reshape(-1, PERIOD).sum(axis=1)


def outputs(model: Any, method: str, stream: Stream, delay: int | None) -> list:
    """Return a method's results and the predictions; without `delay`, never update."""
    model = deepcopy(model)
    batches = [stream.X_later] if delay is None else replay(model, stream, delay)
    parts = [(getattr(model, method)(X), model.predict(X)) for X in batches]
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def sets_cell(model: Any, stream: Stream, delay: int | None) -> str:
    sets, _ = outputs(model, "predict_set", stream, delay)
    codes = np.searchsorted(model.classes_, stream.y_later)
    hit, size = sets[np.arange(len(codes)), codes], sets.sum(axis=1).mean()
    if model.by_class:
        worst = np.min(np.bincount(codes, hit) / np.bincount(codes))
        return f"{worst:.1%}, {size:.2f}"
    return f"{hit.mean():.1%} ({by_period(hit).min() / PERIOD:.0%}), {size:.2f}"


def risk_cell(model: Any, stream: Stream, delay: int | None) -> str:
    abstains, predicted = outputs(model, "predict_abstain", stream, delay)
    answered, is_error = ~abstains, ~abstains & (predicted != stream.y_later)
    counts = by_period(answered)
    if not (is_busy := counts >= 100).any():
        return f"{answered.mean():.0%} answered"
    worst = np.max(by_period(is_error)[is_busy] / counts[is_busy])
    risk = is_error.sum() / answered.sum()
    return f"{risk:.1%} ({worst:.0%}), {answered.mean():.0%}"


def run(options: Options) -> Iterator[str]:
    delay = DELAYS["late"]
    trees = LGBMClassifier(n_estimators=10 if options.quick else 100, verbose=-1)
    online = sc.OnlineCalibration(trees, delay=delay, random_state=0)
    set_rows, risk_rows = [], []
    for name in ["synthetic"] if options.quick else STREAMS:
        stream, label = load_stream(name), name.replace("_", " ")
        rows = stream.X, stream.y
        plain = sc.ConformalClassifier(trees, delay=delay).fit(*rows)
        models = [
            plain,
            sc.ConformalClassifier(online).fit(*rows),
            sc.ConformalClassifier(trees, by_class=True, delay=delay).fit(*rows),
        ]
        cells = [sets_cell(model, stream, delay) for model in models]
        set_rows.append([label, sets_cell(plain, stream, None), *cells])
        plain, *models = (
            sc.AbstainingClassifier(model, max_risk=risk, delay=delay).fit(*rows)
            for model, risk in [
                (trees, MAX_RISKS[0]),
                (online, MAX_RISKS[0]),
                (trees, MAX_RISKS[1]),
            ]
        )
        cells = [risk_cell(model, stream, delay) for model in (plain, *models)]
        risk_rows.append([label, risk_cell(plain, stream, None), *cells])
    header = ["stream", "never updated", "partial_fit", "around OnlineCalibration"]
    title = "Sets at 90%: coverage (in the worst period), and mean size"
    yield table(title, [*header, "by_class: the worst class"], set_rows)
    title = "max_risk=0.15: error (in the worst period), and rows answered"
    yield table(title, [*header, "partial_fit, max_risk=0.08"], risk_rows)
