"""CalibratorCV against scikit-learn's best method, with few calibration rows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcredal import CalibratorCV

from .data import read
from .tools import Options, spread, table

MODELS = {
    "Forest": lambda: RandomForestClassifier(random_state=0),
    "Naive Bayes": GaussianNB,
    "Neighbours": KNeighborsClassifier,
    "Boosting": lambda: HistGradientBoostingClassifier(max_iter=60, random_state=0),
}


def losses(
    model: Any, X: np.ndarray, y: np.ndarray, n_rows: int, seed: int
) -> list[float]:
    """Return the test log loss of CalibratorCV, then of scikit-learn's methods."""
    X_fit, X_test, y_fit, y_test = train_test_split(
        X, y, train_size=n_rows, stratify=y, random_state=seed
    )
    frozen = FrozenEstimator(model)
    calibrators = [
        CalibratorCV(frozen),
        *(
            CalibratedClassifierCV(frozen, method=m)
            for m in ("sigmoid", "isotonic", "temperature")
        ),
    ]
    return [
        log_loss(y_test, c.fit(X_fit, y_fit).predict_proba(X_test)) for c in calibrators
    ]


def run(options: Options) -> Iterator[str]:
    tables = {
        "digits": load_digits(return_X_y=True),
        "breast cancer": load_breast_cancer(return_X_y=True),
    }
    for name in () if options.quick else ("letter", "satellite", "pima"):
        data = read(f"tabular_{name}")
        tables[name] = data["X"][:6500], data["y"][:6500]
    results = defaultdict(list)
    n_splits = 2 if options.quick else 10
    for name, (X, y) in tables.items():
        for seed in range(n_splits):
            X_train, X_rest, y_train, y_rest = train_test_split(
                X, y, train_size=min(1500, len(y) // 3), stratify=y, random_state=seed
            )
            for kind, build in MODELS.items():
                model = make_pipeline(SimpleImputer(), StandardScaler(), build()).fit(
                    X_train, y_train
                )
                for n_rows in (200, 1000) if len(y) > 5000 else (200, 500):
                    if n_rows + 150 < len(y_rest):
                        results[f"{name}, {n_rows:,} rows", kind].append(
                            losses(model, X_rest, y_rest, n_rows, seed)
                        )

    # The rival in each cell is the method with the best mean test loss there.
    cells, means = defaultdict(list), []
    for (case, _), runs in results.items():
        ours, *theirs = np.transpose(runs)
        best = min(theirs, key=np.mean)
        means.append(ours.mean() / best.mean())
        cells[case].append(
            spread(means[-1] + (ours - best * means[-1]) / best.mean(), 2)
        )
    title = (
        f"Test log loss over that of scikit-learn's best method, ± over {n_splits} "
        f"splits. Mean {np.mean(means):.3f}, worst {max(means):.3f}."
    )
    yield table(title, ["Data", *MODELS], [[case, *row] for case, row in cells.items()])
