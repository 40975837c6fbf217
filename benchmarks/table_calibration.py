"""Test log loss of calibrated classifiers on real tables, beside the peers'."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.stats import gmean
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skcredal import Multicalibration

from .table_peers import fit_catboost
from .tables import FURTHER_TABLES, TABLES, TableSplit, split_table
from .tools import Options, table

RIVALS = ("scikit-learn", "MCGrad")
OURS = ("CalibratorCV", "Multicalibration")
METHODS = ("Raw", *RIVALS, "CatBoost", *OURS)

Losses = dict[str, float]


def encoded(classifier: Any) -> Pipeline:
    """Put a classifier that takes only numbers behind the usual preprocessing."""
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (levels, make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
    )
    return make_pipeline(columns, classifier)


BASES: dict[str, Callable[[], Any]] = {
    "LightGBM": lambda: LGBMClassifier(verbose=-1, n_jobs=1),
    "Random forest": lambda: encoded(RandomForestClassifier(random_state=0)),
    "Logistic regression": lambda: encoded(LogisticRegression(max_iter=1000)),
}


def mcgrad_proba(base: Any, split: TableSplit, test_scores: np.ndarray) -> np.ndarray:
    """Fit MCGrad on out-of-fold scores, and apply it to the refitted model's."""
    from mcgrad.methods import MCGrad

    scores = cross_val_predict(base, split.X, split.y, method="predict_proba")
    categorical = list(split.X.select_dtypes("category"))
    columns = {
        "categorical_feature_column_names": categorical,
        "numerical_feature_column_names": [c for c in split.X if c not in categorical],
    }
    X, X_test = (
        frame.astype(dict.fromkeys(categorical, object))
        .fillna(dict.fromkeys(categorical, "missing"))
        .reset_index(drop=True)
        for frame in (split.X, split.X_test)
    )
    train = X.assign(_score=scores[:, 1], _label=split.y)
    model = MCGrad().fit(train, "_score", "_label", **columns)
    return model.predict(X_test.assign(_score=test_scores), "_score", **columns)


def loss_of(model: Any, split: TableSplit) -> float:
    return log_loss(split.y_test, model.predict_proba(split.X_test))


def scikit_learn_loss(base: Any, split: TableSplit) -> float:
    """Return the loss of its better method, chosen with hindsight on the test rows."""
    return min(
        loss_of(CalibratedClassifierCV(base, method=name).fit(split.X, split.y), split)
        for name in ("sigmoid", "temperature")
    )


def rival_losses(base: Any, split: TableSplit, with_mcgrad: bool) -> Losses:
    """Score the classifier alone and under the peers' calibration."""
    raw = base.fit(split.X, split.y).predict_proba(split.X_test)
    losses = {
        "Raw": log_loss(split.y_test, raw),
        "scikit-learn": scikit_learn_loss(base, split),
    }
    if raw.shape[1] == 2 and with_mcgrad:
        losses["MCGrad"] = log_loss(split.y_test, mcgrad_proba(base, split, raw[:, 1]))
    return losses


def our_losses(base: Any, split: TableSplit) -> Losses:
    """Score Multicalibration and its score map, a CalibratorCV(ensemble=True)."""
    model = Multicalibration(base, random_state=0).fit(split.X, split.y)
    fitted = (model.calibrator_, model)
    return {name: loss_of(m, split) for name, m in zip(OURS, fitted, strict=True)}


def synthetic_split(seed: int) -> TableSplit:
    X, y = make_classification(1500, 8, n_informative=5, random_state=seed)
    frame = pd.DataFrame(X).add_prefix("x")
    return TableSplit(frame[:600], y[:600], frame[600:], y[600:])


def summarise(base: str, losses: dict[str, list[Losses]]) -> str:
    """Tabulate each table's mean losses, and their ratios to the better rival's."""
    means = pd.DataFrame([pd.DataFrame(r).mean() for r in losses.values()], [*losses])
    means = means[[method for method in METHODS if method in means]]
    references = {"scikit-learn": means["scikit-learn"]}
    if "MCGrad" in means:
        references["the better rival"] = means[list(RIVALS)].min(axis=1)

    def cells(values: pd.Series, digits: int) -> list[str]:
        return ["" if np.isnan(value) else f"{value:.{digits}f}" for value in values]

    rows = [[name, *cells(means.loc[name], 4)] for name in means.index]
    for name, reference in references.items():
        ratios = means.div(reference, axis=0)
        mean_ratio = ratios.apply(lambda column: gmean(column.dropna()))
        rows.append([f"Mean ratio to {name}", *cells(mean_ratio, 3)])
        rows.append([f"Worst ratio to {name}", *cells(ratios.max(), 3)])
    n_splits = len(next(iter(losses.values())))
    splits = f"mean of {n_splits} splits" if n_splits > 1 else "one split"
    return table(f"{base}: test log loss, {splits}.", ["Table", *means.columns], rows)


def compare(
    base: str, names: Sequence[str], seeds: Sequence[int], peers: Sequence[str] = ()
) -> str:
    """Score scikit-learn, these other peers and ours on some tables."""
    losses: dict[str, list[Losses]] = {name: [] for name in names}
    for name, seed in product(names, seeds):
        is_real = name != "synthetic"
        split = split_table(name, seed) if is_real else synthetic_split(seed)
        found = rival_losses(BASES[base](), split, "MCGrad" in peers)
        if "CatBoost" in peers:
            proba = fit_catboost(split.X, split.y)(split.X_test)
            found["CatBoost"] = log_loss(split.y_test, proba)
        losses[name].append(found | our_losses(BASES[base](), split))
    return summarise(base, losses)


def run(options: Options) -> Iterator[str]:
    if options.quick:
        yield from (compare(base, ["synthetic"], [0]) for base in BASES)
        return
    yield compare("LightGBM", TABLES, options.seeds, ["MCGrad", "CatBoost"])
    yield compare("LightGBM", FURTHER_TABLES, [0], ["MCGrad"])
    yield compare("Random forest", TABLES, [0])
    yield compare("Logistic regression", TABLES, [0])
