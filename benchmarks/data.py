"""Real score files, and synthetic scores of any size."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

_DEFAULT_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data"

SCORE_FILES = (
    "logits_cifar100_resnet50",
    "logits_cifar10_resnet110_focal",
    "logits_cifar10_resnet50_brier",
    "logits_cifar10_wide_resnet_brier",
    "probs_20news_cleanlab",
    "probs_cifar100_densenet_bc_100",
    "probs_cifar100_wideresnet_16_4",
    "probs_cifar10_vgg16",
    "probs_cifar10_wideresnet_16_4",
    "probs_imdb_cleanlab",
)


class ScoreSplit(NamedTuple):
    """Scores and labels to calibrate on and to test on."""

    source: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def read(name: str) -> dict[str, np.ndarray]:
    """Read a file from the folder named by ``SKCREDAL_DATA``."""
    path = Path(os.environ.get("SKCREDAL_DATA", _DEFAULT_FOLDER)) / f"{name}.npz"
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist. Set SKCREDAL_DATA to the folder that holds it, "
            "or use --quick."
        )
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def load_scores(name: str) -> ScoreSplit:
    """Load a score file; one without a split gives even rows to fit, odd to test."""
    data = read(name)
    if "probs" in data:
        X, y = data["probs"], data["y"].astype(int)
        return ScoreSplit("probabilities", X[::2], y[::2], X[1::2], y[1::2])
    parts = (data[key] for key in ("logits_val", "y_val", "logits_test", "y_test"))
    return ScoreSplit("logits", *parts)


def synthetic_logits(
    n_rows: int, n_classes: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 logits like those of a good but overconfident network."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    logits = rng.standard_normal((n_rows, n_classes), dtype=np.float32)
    lead = 0.8 + np.sqrt(1.5 * np.log(n_classes))
    logits[np.arange(n_rows), y] += lead
    logits *= np.float32(1.5 * lead)
    return logits, y


def synthetic_scores(n_rows: int, n_classes: int) -> ScoreSplit:
    """Return a split of synthetic logits."""
    return ScoreSplit(
        "logits",
        *synthetic_logits(n_rows, n_classes),
        *synthetic_logits(n_rows, n_classes, 1),
    )


def as_proba(source: str, X: np.ndarray) -> np.ndarray:
    """Return scores as float64 probabilities whose rows sum to 1."""
    X = X.astype(np.float64)
    return (
        softmax(X, axis=1) if source == "logits" else X / X.sum(axis=1, keepdims=True)
    )
