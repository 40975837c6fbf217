"""The monitor's estimates, intervals and alarms on real streams, and its speed.

Set ``NANNYML_PYTHON`` to the Python of an environment with NannyML to run that too.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from skcredal import CalibratorCV, MatrixScaling
from skcredal.shift import monitor

from .streams import STREAMS, load_stream, split_stream
from .tools import Options, seconds, table

METRICS = ["accuracy", "precision", "recall", "f1", "roc_auc", "log_loss", "brier"]


class Log(NamedTuple):
    """Labels, the probabilities of a model that is never updated, and the days."""

    y: np.ndarray
    proba: np.ndarray
    day: np.ndarray


def make_log(name: str, backwards: bool = False) -> Log:
    """Score a stream's later rows; `backwards` starts from its last row."""
    stream = load_stream(name)
    if backwards:
        parts = stream.X_later, stream.y_later, stream.period_later
        stream = split_stream(*(part[::-1] for part in parts))
    trees = LGBMClassifier(n_jobs=1, verbose=-1)
    model = CalibratorCV(trees).fit(stream.X, stream.y)
    known = np.isin(stream.y_later, model.classes_)
    y = np.searchsorted(model.classes_, stream.y_later[known])
    return Log(
        y, model.predict_proba(stream.X_later[known]), stream.period_later[known]
    )


def replay(
    log: Log, size: int, late: float, metrics: list[str]
) -> dict[str, np.ndarray]:
    """Monitor at the end of each period, with labels that are `late` periods behind.

    Return the last row of each call, and under "<metric>_true" its realised values.
    """
    row = np.arange(len(log.y) // size * size)
    given = {"metrics": metrics, "labels": np.arange(log.proba.shape[1])}
    full = monitor(log.y[row], log.proba[row], row // size, **given)
    rows = []
    for stop in range((int(np.ceil(late)) + 1) * size, len(row) + 1, size):
        y = np.where(row < stop - late * size, log.y[row], np.nan)[:stop]
        found = monitor(y, log.proba[:stop], row[:stop] // size, **given)
        rows.append({key: column[-1] for key, column in found.items()})
    result = {key: np.array([each[key] for each in rows]) for key in rows[0]}
    return result | {f"{name}_true": full[name][-len(rows) :] for name in metrics}


def summary(found: dict[str, np.ndarray], name: str) -> list[float]:
    """Return the mean error, the coverage and the mean width, times 100."""
    is_defined = np.isfinite(found[f"{name}_true"])
    value, low, high, true = (
        found[name + end][is_defined] for end in ("", "_low", "_high", "_true")
    )
    if not is_defined.any():
        return [np.nan] * 3
    holds = (low - 1e-9 <= true) & (true <= high + 1e-9)
    return list(100 * np.mean([abs(value - true), holds, high - low], axis=1))


def baselines(log: Log, size: int, late: float) -> list[float]:
    """Return the errors of CBPE's formula and of the last labelled period."""
    n_rows, lag = len(log.y) // size * size, int(np.ceil(late))
    true, expected = (
        values[:n_rows].reshape(-1, size).mean(axis=1)
        for values in (log.proba.argmax(axis=1) == log.y, log.proba.max(axis=1))
    )
    return list(100 * abs([expected[lag:], true[:-lag]] - true[lag:]).mean(axis=1))


def nannyml(log: Log, true: np.ndarray) -> list[str]:
    """Return the errors of NannyML itself, over the periods that it does not refuse."""
    if "NANNYML_PYTHON" not in os.environ:
        return ["not run"] * 2
    row = np.arange(1000 * (len(true) + 1))
    script = Path(__file__).with_name("nannyml_cbpe.py")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.npz"
        np.savez(path, y=log.y[row], proba=log.proba[row], period=row // 1000)
        output = subprocess.check_output(
            [os.environ["NANNYML_PYTHON"], "-P", "-W", "ignore", script, path],
            env=os.environ | {"NML_DISABLE_USAGE_LOGGING": "1"},
        )
    errors = 100 * abs(np.transpose(json.loads(output.splitlines()[-1])) - true)
    return [
        f"{np.nanmean(e):.1f}"
        + f" ({np.isnan(e).sum()} refused)" * bool(np.isnan(e).any())
        for e in errors
    ]


def _cells(values: np.ndarray) -> list[str]:
    *errors, coverage, width = values
    return [*(f"{error:.1f}" for error in errors), f"{coverage:.0f}%", f"{width:.0f}"]


def estimates(logs: dict[str, Log], size: int) -> Iterator[str]:
    found = {name: replay(log, size, 1, METRICS) for name, log in logs.items()}
    scores = {
        n: baselines(logs[n], size, 1) + summary(found[n], "accuracy") for n in logs
    }
    rows = [
        [name, *nannyml(logs[name], found[name]["accuracy_true"]), *_cells(np.array(v))]
        for name, v in scores.items()
    ]
    columns = ["CBPE's formula", "Last labelled", "monitor", "Coverage", "Width"]
    yield table(
        "Error of the latest period's accuracy, and its 90% interval, in points",
        ["Stream", "NannyML", "NannyML, refitted", *columns],
        [*rows, ["Mean", "", "", *_cells(np.mean(list(scores.values()), axis=0))]],
    )
    others = np.array([[summary(f, name) for f in found.values()] for name in METRICS])
    yield table(
        "Every metric, times 100; means over the streams",
        ["Metric", "Error", "Coverage", "Width", "Lowest coverage"],
        (
            [name, *_cells(np.nanmean(each, axis=0)), f"{np.nanmin(each[:, 1]):.0f}%"]
            for name, each in zip(METRICS, others, strict=True)
        ),
    )


def variants(logs: dict[str, Log], size: int) -> Iterator[list[str]]:
    backwards = {name: make_log(name, backwards=True) for name in logs}
    for title, some, late in (
        ("Backwards in time, with new models", backwards, 1),
        ("Labels three periods late", logs, 3),
        ("The first half of the period is labelled", logs, 0.5),
    ):
        scores = np.array(
            [
                baselines(log, size, late)
                + summary(replay(log, size, late, METRICS[:1]), "accuracy")
                for log in some.values()
            ]
        )
        yield [title, *_cells(scores.mean(axis=0)), f"{scores[:, 3].min():.0f}%"]


def alarms(logs: dict[str, Log], size: int) -> Iterator[list[str]]:
    for name, (y, proba, _) in logs.items():
        found = monitor(y, proba, np.arange(len(y)) // size, metrics=[])
        alarm, gain = found["alarm"], np.median(found["recalibration_gain"])
        first = str(alarm.argmax() + 1) if alarm.any() else ""
        yield [name, f"{gain:.1%}", f"{alarm.sum()} of {len(alarm)}", first]


def simulated_days(rng: np.random.Generator, n_days: int, spread: float) -> Log:
    """Draw days of 100 rows that share a shift of the logit, and are calibrated."""
    day = np.arange(n_days).repeat(100)
    logit = rng.normal(-0.5, 1.5, len(day))
    y = rng.random(len(day)) < expit(logit + spread * rng.normal(size=n_days)[day])
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    return Log(y, expit(logit[:, None] + spread * nodes) @ weights / weights.sum(), day)


def false_alarms(logs: dict[str, Log], n_draws: int) -> Iterator[list[str]]:
    rng, cases = np.random.default_rng(1), {}
    for name in [name for name in logs if name in ("flights", "elec2", "occupancy")]:
        y, proba, day = logs[name]
        proba = MatrixScaling("probabilities").fit(proba, y).predict_proba(proba)
        cases[name] = [Log(y, proba, day - day.min())] * n_draws
    for title, n_days, spread in (
        ("Independent rows", 120, 0),
        ("Simulated, 10 days a period", 120, 1),
        ("Simulated, 3 days a period", 36, 1),
        ("Simulated, 1 day a period", 12, 1),
    ):
        cases[title] = [simulated_days(rng, n_days, spread) for _ in range(n_draws)]
    for title, draws in cases.items():
        results = []
        for y, proba, day in draws:
            day = np.unique(day, return_inverse=True)[1]
            period = rng.permutation(day.max() + 1)[day] % 12
            found = (
                monitor(y, proba, period, metrics=[], groups=g) for g in (day, None)
            )
            results.append([each["alarm"].any() for each in found])
        rates = (f"{rate:.0%}" for rate in np.mean(results, axis=0))
        yield [title, f"{(day.max() + 1) / 12:.0f}", *rates]


def speed(n_rows: int) -> Iterator[list]:
    """Time a drifting log whose last tenth has no labels, beside one AUC of it."""
    rng, time = np.random.default_rng(0), np.arange(n_rows) / n_rows
    logit = rng.normal(size=n_rows)
    y, proba = rng.random(n_rows) < expit(logit + time), expit(logit)
    late, auc = np.where(time < 0.9, y, np.nan), seconds(roc_auc_score, y, proba)
    for n_periods, metrics in ((24, METRICS[:1]), (24, METRICS), (365, METRICS[:1])):
        period = (time * n_periods).astype(int)
        took = seconds(partial(monitor, late, proba, period, metrics=metrics))
        yield [n_periods, len(metrics), took, took / auc]


def speed_table(n_rows: int = 1_000_000) -> str:
    header = ["Periods", "Metrics", "Seconds", "Over one roc_auc_score"]
    return table(f"Speed on {n_rows:,} rows", header, speed(n_rows))


def run(options: Options) -> Iterator[str]:
    names, size = (["synthetic"], 500) if options.quick else (STREAMS, 1000)
    logs = {name: make_log(name) for name in names}
    yield from estimates(logs, size)
    columns = ["CBPE's formula", "Last labelled", "monitor", "Coverage", "Width"]
    if not options.quick:
        yield table(
            "Accuracy under other conditions; means over the streams",
            ["Condition", *columns, "Lowest coverage"],
            variants(logs, size),
        )
    yield table(
        "Alarms", ["Stream", "Median gain", "Alarms", "First"], alarms(logs, size)
    )
    n_draws = 1 if options.quick else 100
    yield table(
        f"Any alarm in {n_draws} calibrated logs, with days dealt to 12 periods",
        ["Log", "Days a period", "With groups", "Without"],
        false_alarms(logs, n_draws),
    )
    yield speed_table(10_000 if options.quick else 1_000_000)
