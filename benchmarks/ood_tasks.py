"""Tasks of out-of-distribution detection, on real data.

Each task has rows to train on, familiar rows to test on, and rows from classes
that the model never sees. The files are read from the folder named by the
environment variable ``SKCREDAL_DATA``; the digits ship with scikit-learn.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from .data import read


class Task(NamedTuple):
    """Labelled familiar rows and unfamiliar ones, with float32 features."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    X_out: np.ndarray


def load_task(name: str, seed: int = 0) -> Task:
    """Load one of `TASK_NAMES`, `UNSEEN_CLASS_TASKS` or the other lists.

    Parameters
    ----------
    name : str
        - ``"clinc"``: embeddings of CLINC150's intents, against its out-of-scope
          queries.
        - ``"fashion"``: 10,000 flattened Fashion-MNIST images in [0, 1], against
          as many MNIST digits as there are test images.
        - ``"letter"``: UCI letter recognition, with 6 random classes held out.
        - ``"digits"``: scikit-learn's digits, with 2 random classes held out.
        - ``"satellite"``: UCI Landsat, with the sorted classes (0, 3), (1, 4) or
          (2, 5) held out, for seeds 0, 1 and 2 in turn.
        - ``"small_..."``: 300 training rows of the task of that name.
        - The others: a random quarter of a data set's classes is held out, and at
          least one. Repeated rows are dropped, and of the familiar ones 60%, or at
          most 5,000, train.

    seed : int, default=0
        Picks the held-out classes and the split. CLINC150 and Fashion-MNIST keep
        their published splits.

    Returns
    -------
    task : Task
        The arrays.
    """
    if name not in _LOADERS:
        raise ValueError(f"name must be one of {tuple(_LOADERS)}, got {name!r}.")
    return _LOADERS[name](seed)


def _hold_out(X: np.ndarray, y: np.ndarray, classes: np.ndarray, seed: int) -> Task:
    X = X.astype(np.float32)
    out = np.isin(y, classes)
    X_train, X_test, y_train, y_test = train_test_split(
        X[~out], y[~out], test_size=0.25, stratify=y[~out], random_state=seed
    )
    return Task(X_train, y_train, X_test, y_test, X[out])


def _random_classes(y: np.ndarray, n_classes: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(np.unique(y), n_classes, replace=False)


def _clinc(seed: int) -> Task:
    data = read("clinc150_minilm")
    X_train, X_test, X_out = (
        data[key].astype(np.float32) for key in ("X_train", "X_test", "X_oos")
    )
    return Task(X_train, data["y_train"], X_test, data["y_test"], X_out)


def _fashion(seed: int) -> Task:
    data = read("fashion_mnist_subset")
    digits = np.random.default_rng(seed).choice(
        read("mnist_test")["X"], len(data["X_test"]), replace=False
    )
    X_train, X_test, X_out = (
        X.astype(np.float32) / 255 for X in (data["X_train"], data["X_test"], digits)
    )
    return Task(X_train, data["y_train"], X_test, data["y_test"], X_out)


def _letter(seed: int) -> Task:
    data = read("tabular_letter")
    return _hold_out(data["X"], data["y"], _random_classes(data["y"], 6, seed), seed)


def _digits(seed: int) -> Task:
    X, y = load_digits(return_X_y=True)
    return _hold_out(X, y, _random_classes(y, 2, seed), seed)


def _satellite(seed: int) -> Task:
    data = read("tabular_satellite")
    return _hold_out(data["X"], data["y"], np.unique(data["y"])[seed % 3 :: 3], seed)


def _quarter(file: str, suffix: str, seed: int) -> Task:
    data = read(file)
    X, y = data[f"X{suffix}"].astype(np.float32), data[f"y{suffix}"]
    distinct = np.sort(np.unique(X, axis=0, return_index=True)[1])
    X, y = X[distinct], y[distinct]
    is_frequent = (
        np.bincount(codes := np.unique(y, return_inverse=True)[1])[codes] >= 10
    )
    X, y = np.nan_to_num(X[is_frequent]), y[is_frequent]
    classes = np.random.RandomState(seed).permutation(np.unique(y))
    out = np.isin(y, classes[: max(1, len(classes) // 4)])
    n_train = min(5000, int(0.6 * (~out).sum()))
    X_train, X_test, y_train, y_test = train_test_split(
        X[~out], y[~out], train_size=n_train, stratify=y[~out], random_state=seed
    )
    return Task(X_train, y_train, X_test, y_test, X[out])


def _small(name: str, seed: int) -> Task:
    task = load_task(name, seed)
    rows = np.random.default_rng(seed).permutation(len(task.y_train))[:300]
    return task._replace(X_train=task.X_train[rows], y_train=task.y_train[rows])


_SMALL = ("digits", "segment", "pendigits", "satellite", "dry_bean", "letter")
_LOADERS: dict[str, Callable[[int], Task]] = {
    "clinc": _clinc,
    "fashion": _fashion,
    "letter": _letter,
    "digits": _digits,
    "satellite": _satellite,
    "pendigits": partial(_quarter, "table_pendigits", ""),
    "segment": partial(_quarter, "table_segment", ""),
    "dry_bean": partial(_quarter, "table_dry_bean", ""),
    "har_lifting": partial(_quarter, "table_har_lifting", ""),
    "banking77": partial(_quarter, "banking77_minilm", ""),
    "mnist_classes": partial(_quarter, "mnist_test", ""),
    "clinc_intents": partial(_quarter, "clinc150_minilm", "_train"),
    "wine_grades": partial(_quarter, "table_wine_quality", ""),
    "fashion_classes": partial(_quarter, "fashion_mnist_subset", "_train"),
    "clinc_few_rows": partial(_quarter, "clinc150_minilm", "_val"),
    "rodents": partial(_quarter, "stream_rodents", ""),
    **{f"small_{name}": partial(_small, name) for name in _SMALL},
}
TASK_NAMES = tuple(_LOADERS)[:5]
UNSEEN_CLASS_TASKS = tuple(_LOADERS)[5:10]
HARD_TASKS = tuple(_LOADERS)[10:13]
# No constant was chosen on these.
CONFIRMATION_TASKS = tuple(_LOADERS)[13:16]
SMALL_TASKS = tuple(_LOADERS)[16:]
