"""Fit time and memory of the calibrators, beside the peers'."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from sklearn.metrics import log_loss

import skcredal as sc

from .data import ScoreSplit, as_proba, load_scores, synthetic_logits, synthetic_scores
from .peers import Fit, netcal, probmetrics, scikit_learn
from .tools import Options, peak_megabytes, seconds, table

HEADER = ["Work", "skcredal (s)", "Peer", "Peer (s)", "Speed-up"]
PEERS: dict[str, Fit] = {
    **{
        f"scikit-learn {m}": scikit_learn(m)
        for m in ("temperature", "sigmoid", "isotonic")
    },
    **{
        f"probmetrics {name}": probmetrics(name)
        for name in ("affine-scaling", "beta", "ivap-ovr", "spline", "svs", "sms")
    },
    "netcal histogram": netcal("HistogramBinning", bins=15),
    "netcal isotonic": netcal("IsotonicRegression"),
    "netcal BBQ": netcal("BBQ"),
    "netcal beta": netcal("BetaCalibration"),
}
RIVALS = (
    "scikit-learn sigmoid",
    "scikit-learn temperature",
    "probmetrics svs",
    "probmetrics sms",
    "probmetrics ivap-ovr",
)


def compare(source: str, X: Any, y: Any, work: dict[Any, list[str]]) -> list[list[Any]]:
    """Time each class and its peers on the same array."""
    peer_seconds = cache(lambda name: seconds(PEERS[name], source, X, y))
    rows = []
    for cls, peers in work.items():
        ours, fastest = seconds(cls(source).fit, X, y), min(peers, key=peer_seconds)
        theirs = peer_seconds(fastest)
        rows.append([cls.__name__, ours, fastest, theirs, theirs / ours])
    return rows


def selector_and_rivals(split: ScoreSplit) -> list[list[Any]]:
    """Rank CalibratorCV and the peers that score well, each with its time."""
    source, X, y, X_test, y_test = split
    fits: dict[str, Fit] = {
        "CalibratorCV": lambda source, X, y: (
            sc.CalibratorCV(source).fit(X, y).predict_proba
        ),
        **{name: PEERS[name] for name in RIVALS},
    }
    loss = {
        name: log_loss(y_test, fit(source, X, y)(X_test)) for name, fit in fits.items()
    }
    time = {name: seconds(fit, source, X, y) for name, fit in fits.items()}
    return [
        [name, f"{loss[name]:.4f}", time[name], time["CalibratorCV"] / time[name]]
        for name in sorted(fits, key=loss.__getitem__)
    ]


def run(options: Options) -> Iterator[str]:
    n_rows, n_classes = (2000, 50) if options.quick else (25_000, 1000)
    logits, y = synthetic_logits(n_rows, n_classes)
    temperature = ["scikit-learn temperature"]
    work = {
        sc.TemperatureScaling: temperature,
        sc.PlattScaling: ["scikit-learn sigmoid"],
        sc.IsotonicCalibration: ["scikit-learn isotonic"],
        sc.GaussianProcessCalibration: temperature,
        sc.IMaxBinning: temperature,
        sc.CalibratorCV: temperature,
    }
    rows = compare("logits", logits, y, work)
    for row, cls in zip(rows, work, strict=True):
        row.append(peak_megabytes(cls("logits").fit, logits, y))
    proba = as_proba("logits", logits).astype("float32")
    rows += compare(
        "probabilities", proba, y, {sc.HistogramBinning: ["netcal histogram"]}
    )
    rows[-1].append(peak_megabytes(sc.HistogramBinning("probabilities").fit, proba, y))
    title = (
        f"{n_rows:,} x {n_classes:,} synthetic float32 ({logits.nbytes / 1e6:.0f} MB)"
    )
    yield table(title, [*HEADER, "Extra memory (MB)"], rows)

    logits, y = synthetic_logits(20_000 if options.quick else 1_000_000, 2)
    work = {
        sc.PlattScaling: ["probmetrics affine-scaling", "scikit-learn sigmoid"],
        sc.BetaCalibration: ["probmetrics beta"],
        sc.IsotonicCalibration: ["netcal isotonic", "scikit-learn isotonic"],
    }
    rows = compare("probabilities", as_proba("logits", logits), y, work)
    yield table(f"{len(y):,} synthetic two-class probabilities", HEADER, rows)

    name = "logits_cifar100_resnet50"
    split = synthetic_scores(500, 5) if options.quick else load_scores(name)
    proba, test = (as_proba("logits", X) for X in (split.X, split.X_test))
    work = {
        sc.BayesianBinning: ["netcal BBQ"],
        sc.BetaCalibration: ["netcal beta"],
        sc.VennAbers: ["probmetrics ivap-ovr"],
        sc.SplineCalibration: ["probmetrics spline"],
        sc.VectorScaling: ["probmetrics svs"],
        sc.MatrixScaling: ["probmetrics sms"],
    }
    rows = compare("probabilities", proba, split.y, work)
    for row, cls in zip(rows, work, strict=True):
        fits = (
            cls("probabilities").fit(proba, split.y).predict_proba,
            PEERS[row[2]]("probabilities", proba, split.y),
        )
        row.append(" / ".join(f"{log_loss(split.y_test, f(test)):.4f}" for f in fits))
    title = "{:,} x {} probabilities of {}".format(
        *proba.shape, "synthetic data" if options.quick else name
    )
    yield table(title, [*HEADER, "Test log loss, ours / peer"], rows)
    title = "CalibratorCV and the peers on the same rows as logits, best loss first"
    header = ["Method", "Test log loss", "Fit (s)", "CalibratorCV takes (times)"]
    yield table(title, header, selector_and_rivals(split))
