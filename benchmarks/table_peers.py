"""CatBoost and RealMLP at their defaults, on one thread."""

import numpy as np
import pandas as pd

from .tables import TableSplit


def _with_missing_level(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy()
    for column in frame.select_dtypes("category"):
        frame[column] = frame[column].cat.add_categories("missing").fillna("missing")
    return frame


def catboost_proba(split: TableSplit) -> np.ndarray:
    """Fit CatBoost, and return its probabilities for the test rows."""
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        cat_features=list(split.X.select_dtypes("category")),
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    model.fit(_with_missing_level(split.X), split.y)
    return model.predict_proba(_with_missing_level(split.X_test))


def realmlp_proba(split: TableSplit) -> np.ndarray:
    """Fit one RealMLP for log loss, with medians for the numbers that it lacks."""
    from pytabkit import RealMLP_TD_Classifier

    medians = split.X.median(numeric_only=True).fillna(0)
    X, X_test = (
        _with_missing_level(frame).fillna(medians) for frame in (split.X, split.X_test)
    )
    model = RealMLP_TD_Classifier(
        val_metric_name="cross_entropy",
        use_ls=False,
        device="cpu",
        n_threads=1,
        random_state=0,
    )
    return model.fit(X, split.y).predict_proba(X_test)
