"""Real tables, as data frames with category columns and NaN."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from .data import read

TABLES = (
    "adult",
    "bank_marketing",
    "credit_default",
    "spambase",
    "phoneme",
    "mammography",
    "pendigits",
    "segment",
    "dry_bean",
    "wine_quality",
    "hypothyroid",
)
# These hold only numbers, and their labels are text.
FURTHER_TABLES = ("pima", "satellite", "letter")


class TableSplit(NamedTuple):
    """Rows to train on and rows to test on."""

    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


def as_frame(data: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a file's rows as a frame, with its codes as categories."""
    # LightGBM refuses names that hold JSON's punctuation.
    names = [re.sub(r'[][{}:,"]', "_", name) for name in data["feature_names"]]
    frame = pd.DataFrame(data["X"], columns=names)
    for column in frame.columns[data["categorical"]]:
        frame[column] = frame[column].map("{:.0f}".format, na_action="ignore")
        frame[column] = frame[column].astype("category")
    return frame


def load_table(name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Load a whole table, in the order of its source."""
    if name in FURTHER_TABLES:
        data = read(f"tabular_{name}")
        y = np.unique(data["y"], return_inverse=True)[1]
        return pd.DataFrame(data["X"], columns=data["feature_names"]), y
    data = read(f"table_{name}")
    return as_frame(data), data["y"].astype(int)


def split_table(name: str, seed: int) -> TableSplit:
    """Split off 60% of the rows, or 5,000, to train on and up to 10,000 to test."""
    frame, y = load_table(name)
    X, X_test, y, y_test = train_test_split(
        frame, y, train_size=min(5000, int(0.6 * len(y))), stratify=y, random_state=seed
    )
    return TableSplit(X, y, X_test[:10_000], y_test[:10_000])
