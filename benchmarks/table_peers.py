"""CatBoost and RealMLP at their defaults, on one thread."""

from collections.abc import Callable

import numpy as np
import pandas as pd

PredictProba = Callable[[pd.DataFrame], np.ndarray]


def _with_missing_level(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy()
    for column in frame.select_dtypes("category"):
        frame[column] = frame[column].cat.add_categories("missing").fillna("missing")
    return frame


def fit_catboost(X: pd.DataFrame, y: np.ndarray) -> PredictProba:
    """Fit CatBoost."""
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        cat_features=list(X.select_dtypes("category")),
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    model.fit(_with_missing_level(X), y)
    return lambda frame: model.predict_proba(_with_missing_level(frame))


def fit_realmlp(X: pd.DataFrame, y: np.ndarray) -> PredictProba:
    """Fit one RealMLP for log loss, with medians for the numbers that it lacks."""
    from pytabkit import RealMLP_TD_Classifier

    medians = X.median(numeric_only=True).fillna(0)
    model = RealMLP_TD_Classifier(
        val_metric_name="cross_entropy",
        use_ls=False,
        device="cpu",
        n_threads=1,
        random_state=0,
    )
    model.fit(_with_missing_level(X).fillna(medians), y)
    return lambda frame: model.predict_proba(_with_missing_level(frame).fillna(medians))
