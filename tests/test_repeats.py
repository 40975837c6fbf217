"""Copies of a row stay on one side of a split; rows that are merely equal need not."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

from skcredal import PlattScaling
from skcredal._meta.repeats import find_copies, row_identities

CONTAINERS = {
    "array": np.asarray,
    "fortran": np.asfortranarray,
    "images": lambda X: X[:, None, :],
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "texts": lambda X: [str(row) for row in X],
    "sparse": sparse.csc_array,
    "pandas": lambda X: pd.DataFrame(X).astype({0: str, 1: "category", 2: "Float64"}),
    "polars": pl.DataFrame,
    "dict": lambda X: {"left": X[:, :1], "right": X[:, 1:]},
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(X=arrays(float, (12, 3), elements=st.sampled_from([-1, 0, 1, np.nan])))
def test_identities_match_a_comparison_of_all_pairs(container, X):
    identity = row_identities(container(X))
    equal = [[np.array_equal(a, b, equal_nan=True) for a in X] for b in X]
    np.testing.assert_array_equal(identity[:, None] == identity, equal)


def test_copies_fit_as_weights_do():
    X, y = make_classification(200, flip_y=0.3, random_state=0)
    counts = np.random.default_rng(0).integers(1, 4, 200)
    forest = RandomForestClassifier(10, bootstrap=False, random_state=0)
    weighted = PlattScaling(forest).fit(X, y, sample_weight=counts)
    rows = np.r_[:200, np.arange(200).repeat(counts - 1)]
    copied = PlattScaling(forest).fit(X[rows], y[rows])
    np.testing.assert_allclose(
        copied.predict_proba(-X), weighted.predict_proba(-X), atol=1e-6
    )


def test_a_splitter_that_parts_copies_warns():
    X, y = make_classification(100, random_state=0)
    X, y = X.repeat(2, axis=0), y.repeat(2)
    forest = RandomForestClassifier(3, random_state=0)
    with pytest.warns(UserWarning, match="repeats of training rows"):
        PlattScaling(forest, cv=KFold(2, shuffle=True, random_state=0)).fit(X, y)
    with warnings.catch_warnings(action="error"):
        PlattScaling(forest, cv=KFold(2)).fit(X, y)


@pytest.mark.parametrize(
    ("n_columns", "rate"), [(3, 0.0), (3, 0.3), (9, 0.3), (9, 0.02), (11, 0.1)]
)
def test_discrete_columns_make_no_copies(n_columns, rate):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(3000, n_columns))
    y = (rng.random(3000) < rate) if rate else X[:, 0]
    assert find_copies(X, y) is None


def test_an_oversampled_class_is_found():
    X, y = make_classification(500, weights=[0.9], random_state=0)
    rows = np.r_[:500, np.flatnonzero(y).repeat(8)]
    np.testing.assert_array_equal(find_copies(X[rows], y[rows], 1 / 3), rows)
