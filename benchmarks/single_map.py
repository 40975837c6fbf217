"""What one map costs in place of a blend, and one model in place of the folds'."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import softmax
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

import skcredal as sc

from .table_calibration import BASES, synthetic_split
from .tables import TABLES, TableSplit, split_table
from .tools import Options, table

MAPS = {
    "`CalibratorCV`": sc.CalibratorCV("logits"),
    "`CalibratorCV(blend=False)`": sc.CalibratorCV("logits", blend=False),
    "`IsotonicCalibration`": sc.IsotonicCalibration("logits"),
    "`BetaCalibration`": sc.BetaCalibration("logits"),
    "`PlattScaling`": sc.PlattScaling("logits"),
    "`TemperatureScaling`": sc.TemperatureScaling("logits"),
}


def losses(base: Any, split: TableSplit) -> list[list[float]]:
    """Return each map's test log loss with the fold models, and with a refitted one.

    The classifiers are fitted here, so that all the maps share them.
    """
    X, y, X_test, y_test = split
    rows, held_out, by_fold = [], [], []
    for train, test in StratifiedKFold().split(X, y):
        model = clone(base).fit(X.iloc[train], y[train])
        rows.append(test)
        held_out.append(model.decision_function(X.iloc[test]))
        by_fold.append(model.decision_function(X_test))
    logits = np.concatenate(held_out)[np.argsort(np.concatenate(rows))]
    refitted = clone(base).fit(X, y).decision_function(X_test)

    def loss(log_proba: Callable[..., np.ndarray], parts: list[np.ndarray]) -> float:
        mean = np.mean([log_proba(part) for part in parts], axis=0)
        return log_loss(y_test, softmax(mean, axis=1))

    maps = (clone(calibrator).fit(logits, y) for calibrator in MAPS.values())
    return [[loss(m.predict_log_proba, p) for p in (by_fold, [refitted])] for m in maps]


def run(options: Options) -> Iterator[str]:
    base = BASES["LightGBM"]()
    if options.quick:
        means = np.array([losses(base, synthetic_split(0))])
    else:
        runs = [
            [losses(base, split_table(t, s)) for s in options.seeds] for t in TABLES
        ]
        means = np.mean(runs, axis=1)
    ratios = means / means[:, :1, :1]
    rows = [
        [name, *(f"{gmean(r):.3f} ({r.max():.2f})" for r in ratios[:, index].T)]
        for index, name in enumerate(MAPS)
    ]
    title = "LightGBM's test log loss over the blend's: mean (worst) of the tables"
    yield table(title, ["Map", "`ensemble=True`", "`ensemble=False`"], rows)
