"""Every calibrator and its peers on the real score files."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import skcredal as sc
from skcredal.metrics import calibration_report, classwise_ece

from .data import SCORE_FILES, ScoreSplit, as_proba, load_scores, synthetic_scores
from .peers import Fit, Predict, netcal, probmetrics, scikit_learn
from .tools import Options, spread, table


def ours(cls: Any, source: str, X: np.ndarray, y: np.ndarray) -> Predict:
    return cls(source).fit(X, y).predict_proba


PEERS: dict[str, Fit] = {
    **{
        f"scikit-learn {m}": scikit_learn(m)
        for m in ("temperature", "sigmoid", "isotonic")
    },
    **{
        f"probmetrics {m}": probmetrics(m)
        for m in ("svs", "sms", "ivap-ovr", "ets", "spline")
    },
    "netcal histogram": netcal("HistogramBinning", bins=15),
    "netcal BBQ": netcal("BBQ"),
}
METHODS: dict[str, Fit] = {
    "Uncalibrated": lambda source, X, y: partial(as_proba, source),
    **{
        name: partial(ours, getattr(sc, name))
        for name in sc.calibration.__all__
        if name[0].isupper() and name not in ("Multicalibration", "OnlineCalibration")
    },
    **PEERS,
}


def as_logits(proba: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(proba, 1e-12))


def measure(name: str, split: ScoreSplit) -> list[float]:
    source, X, y, X_test, y_test = split
    if name in PEERS and source == "probabilities":
        X, X_test = as_proba(source, X), as_proba(source, X_test)
        if name.startswith("scikit-learn"):
            # Its sigmoid does far better on logits than on probabilities.
            source, X, X_test = "logits", as_logits(X), as_logits(X_test)
    proba = np.clip(METHODS[name](source, X, y)(X_test), 0, 1)
    # A peer's row of zeros or NaN counts as a uniform guess.
    proba = np.nan_to_num(as_proba("probabilities", proba), nan=1 / proba.shape[1])
    report: Any = calibration_report(y_test, proba, output_dict=True)
    names = ("accuracy", "top_5_accuracy", "log_loss", "brier", "top_label_ece")
    return [
        *(report["model"][name] for name in names),
        classwise_ece(y_test, proba, threshold="uniform"),
    ]


def subsample(split: ScoreSplit, n_rows: int, seed: int) -> ScoreSplit:
    """Draw rows of all the scores to fit on, and test on at least half the rest."""
    X, y = np.r_[split.X, split.X_test], np.r_[split.y, split.y_test]
    rng, n_rows = np.random.default_rng(seed), min(n_rows, len(y) // 2)
    order = rng.permutation(len(y))
    # The peers cannot take an absent class.
    while len(np.unique(y[order[:n_rows]])) < X.shape[1]:
        order = rng.permutation(len(y))
    fit, test = order[:n_rows], order[n_rows:][:10_000]
    return ScoreSplit(split.source, X[fit], y[fit], X[test], y[test])


def run(options: Options) -> Iterator[str]:
    if options.quick:
        files = {"synthetic": synthetic_scores(600, 4)}
    else:
        files = {name: load_scores(name) for name in SCORE_FILES}
    rows, ratios = [], []
    for file, split in files.items():
        loss = {
            name: measure(name, split)[2]
            for name in ("Uncalibrated", "CalibratorCV", *PEERS)
        }
        peer = min(PEERS, key=loss.__getitem__)
        ratios.append(loss["CalibratorCV"] / loss[peer])
        raw, selected, best = (
            f"{loss[name]:.4f}" for name in ("Uncalibrated", "CalibratorCV", peer)
        )
        rows.append(
            [f"`{file}`", raw, f"{best} ({peer})", selected, f"{ratios[-1]:.3f}"]
        )
    rows.append(["Mean", "", "", "", f"{np.mean(ratios):.3f}"])
    header = ["File", "Raw", "Best peer, with hindsight", "`CalibratorCV`", "Ratio"]
    yield table("Test log loss on each file's own split", header, rows)

    header = [
        "Method",
        "Accuracy %",
        "Top-5 %",
        "Log loss",
        "Brier",
        "Top-label ECE %",
        "Class-wise ECE %",
    ]
    styles = [(2, 100), (2, 100), (3, 1), (4, 1), (2, 100), (2, 100)]
    for n_rows in (300,) if options.quick else (1000, 5000):
        results = defaultdict(list)
        for seed in options.seeds:
            splits = [subsample(split, n_rows, seed) for split in files.values()]
            for name in METHODS:
                results[name].append(
                    np.mean([measure(name, s) for s in splits], axis=0)
                )
        rows = [
            [
                name,
                *(
                    spread(v, *style)
                    for v, style in zip(np.transpose(runs), styles, strict=True)
                ),
            ]
            for name, runs in sorted(
                results.items(), key=lambda item: np.mean(item[1], axis=0)[2]
            )
        ]
        yield table(
            f"From {n_rows:,} rows: mean over the files, ± over random splits",
            header,
            rows,
        )
