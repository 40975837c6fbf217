"""False alarms of the tests and coverage of the intervals, by simulation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from skcredal import metrics
from skcredal.shift import shift_test

from .tools import Options, table


class Sample(NamedTuple):
    """Labels that were drawn from `truth`, with the rows' columns and weights."""

    y: np.ndarray
    truth: np.ndarray
    X: pd.DataFrame
    weight: np.ndarray | None
    groups: np.ndarray | None


def draw(
    seed: int,
    n_rows: int,
    n_classes: int = 2,
    offset: float = 0.0,
    design: str = "plain",
    planted: float = 0.0,
    group_size: int = 1,
    shared: float = 0.0,
) -> Sample:
    """Draw a table; `offset` moves the last class's logit, `planted` in a segment.

    The rows of a group have the share `shared` of their scores' and luck's variance in
    common.
    """
    rng, group = np.random.default_rng([seed, n_rows]), np.arange(n_rows) // group_size

    def normal(*shape: int) -> np.ndarray:
        own, common = rng.normal(size=(2, n_rows, *shape))
        return np.sqrt(1 - shared) * own + np.sqrt(shared) * common[group]

    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "region": pd.Categorical(rng.choice(list("abcd"), n_rows)),
            "income": np.where(rng.random(n_rows) < 0.1, np.nan, rng.random(n_rows)),
            **{f"x{j}": normal() for j in range(3)},
        }
    )
    logits = normal(n_classes)
    logits[:, -1] += offset + X["x0"] / 2
    truth = softmax(logits, axis=1)
    logits[:, -1] += planted * ((X["age"] > 55) & (X["region"] == "c"))
    y = (logits - np.log(-np.log(ndtr(normal(n_classes))))).argmax(axis=1)
    rows, weight = np.arange(n_rows), None
    if design == "repeated":
        rows = rng.permutation(n_rows) // 3
    elif design == "lognormal":
        weight = rng.lognormal(size=n_rows)
    elif design == "survey":
        weight = rng.integers(200, 3000, n_rows).astype(float)
    elif design == "subsampled":
        rows = np.flatnonzero((y > 0) | (rng.random(n_rows) < 1 / 4.5))
        weight = np.where(y[rows] > 0, 1, 4.5)
    return Sample(y[rows], truth[rows], X.iloc[rows], weight, group if shared else None)


SETTINGS: dict[str, dict[str, Any]] = {
    "Two classes": {},
    "2% positives": {"offset": -5.0},
    "10 classes": {"n_classes": 10},
    "Log-normal weights": {"design": "lognormal"},
    "The same, 2% positives": {"design": "lognormal", "offset": -5.0},
    "Whole survey weights, 200 to 3,000": {"design": "survey"},
    "One negative in 4.5 kept, and weighted": {"design": "subsampled"},
    "Each row three times": {"design": "repeated"},
    "Three times, 2% positives": {"design": "repeated", "offset": -5.0},
    "400 customers, with groups": {"group_size": 5, "shared": 0.9},
    "40 days, with groups": {"group_size": 50, "shared": 0.2},
    "40 days, 2% positives": {"group_size": 50, "shared": 0.2, "offset": -5.0},
    "10 days, with groups": {"group_size": 200, "shared": 0.2},
}


def false_alarms(n_draws: int) -> Iterator[list[str]]:
    for name, setting in SETTINGS.items():
        results = []
        for seed in range(n_draws):
            y, proba, X, weight, groups = draw(seed, 2000, **setting)
            given: Any = {"sample_weight": weight, "groups": groups}
            seeded = given | {"random_state": seed}
            test = metrics.calibration_test(y, proba, n_resamples=99, **seeded)
            found = metrics.worst_segments(y, proba, X, **seeded)
            report: Any = metrics.calibration_report(
                y, proba, output_dict=True, **given
            )
            low, high = (
                report["model"].get(f"observed_over_expected_{end}", np.nan)
                for end in ("low", "high")
            )
            misses = np.nan if np.isnan(low) else not low <= 1 <= high
            moved = np.nan
            if weight is None:
                new = draw(seed + n_draws, 2000, **setting)
                both: Any = {"groups_reference": groups, "groups_new": new.groups}
                moved = (
                    shift_test(y, proba, new.truth, random_state=seed, **both)[0]
                    <= 0.05
                )
            finds = found["pvalue"].min(initial=1) <= 0.05
            results.append([finds, test.pvalue <= 0.05, misses, moved])
        rates = np.mean(results, axis=0)
        yield [name, *("" if np.isnan(rate) else f"{rate:.1%}" for rate in rates)]


def planted_segments(n_draws: int) -> Iterator[list[str]]:
    for n_classes, planted in ((2, 1.0), (2, 0.7), (4, 1.0)):
        results = []
        for seed in range(n_draws):
            y, proba, X, *_ = draw(seed, 6000, n_classes, planted=planted)
            found = metrics.worst_segments(y, proba, X, random_state=seed)
            rule, is_clear = found["segment"][0], found["pvalue"][0] < 0.05
            results.append([is_clear, is_clear and "age >" in rule and "n = c" in rule])
        rates = (f"{rate:.0%}" for rate in np.mean(results, axis=0))
        yield [str(n_classes), str(planted), *rates]


def _true_value(metric: Callable, n_classes: int, power: float) -> float:
    """Measure many rows, with each label weighted by its true probability."""
    truth = draw(0, 100_000, n_classes).truth
    stated = softmax(power * np.log(truth), axis=1).repeat(n_classes, axis=0)
    y = np.tile(np.arange(n_classes), len(truth))
    return metric(y, stated, sample_weight=truth.ravel())


def coverage(n_draws: int) -> Iterator[list[str]]:
    l2 = partial(metrics.binary_ece, norm="l2")
    days = {"group_size": 25, "shared": 0.2}
    errors: list[tuple[str, Callable, int, dict[str, Any]]] = [
        ("Binary ECE", metrics.binary_ece, 2, {}),
        ("Its L2 form", l2, 2, {}),
        ("Debiased", partial(l2, debias=True), 2, {}),
        ("Maximum error", metrics.maximum_calibration_error, 2, {}),
        ("Top-label ECE, 4 classes", metrics.top_label_ece, 4, {}),
        ("Class-wise ECE, 4 classes", metrics.classwise_ece, 4, {}),
        (
            "Binary ECE, each row three times",
            metrics.binary_ece,
            2,
            {"design": "repeated"},
        ),
        ("Binary ECE, 20 days, with groups", metrics.binary_ece, 2, days),
    ]
    for name, metric, n_classes, setting in errors:
        cells = []
        for power in (1, 1.3, 2.5):
            value = _true_value(l2 if name == "Debiased" else metric, n_classes, power)
            intervals = []
            for seed in range(n_draws):
                y, truth, *_, groups = draw(seed, 500, n_classes, **setting)
                stated = softmax(power * np.log(truth), axis=1)
                intervals.append(
                    metrics.bootstrap_interval(
                        metric,
                        y,
                        stated,
                        groups=groups,
                        n_resamples=50,
                        random_state=seed,
                    )
                )
            _, low, high = np.transpose(intervals)
            holds = np.mean((low <= value + 1e-9) & (value <= high))
            cells.append(f"{holds:.0%} ({np.mean(high - low):.2f})")
        yield [name, *cells]


def run(options: Options) -> Iterator[str]:
    n_draws = 2 if options.quick else 100
    yield table(
        f"False alarms at the 5% level, {n_draws} calibrated tables of 2,000 rows",
        ["Data", "worst_segments", "calibration_test", "O/E interval", "shift_test"],
        false_alarms(n_draws),
    )
    yield table(
        f"A planted segment, {n_draws // 2} tables of 6,000 rows",
        ["Classes", "Shift of the logit", "An alarm", "Naming both conditions"],
        planted_segments(n_draws // 2),
    )
    yield table(
        f"Coverage (mean width) of 95% intervals, {n_draws // 2} samples of 500 rows",
        ["Metric", "Calibrated", "Logits times 1.3", "Logits times 2.5"],
        coverage(n_draws // 2),
    )
