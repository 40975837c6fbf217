"""Related rows form units, which the default folds keep whole in any order."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.model_selection import KFold

from skcredal import ConformalClassifier, PlattScaling
from skcredal._meta.folds import deal_folds
from skcredal._meta.hashing import hash_rows
from skcredal._meta.units import find_units

TREES = LGBMClassifier(n_estimators=30, n_jobs=1, verbose=-1)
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
    identity = hash_rows(container(X))
    equal = [[np.array_equal(a, b, equal_nan=True) for a in X] for b in X]
    np.testing.assert_array_equal(identity[:, None] == identity, equal)


def customers(n, visits, seed=0):
    """Return scattered visits with each customer's values and label, and the groups."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n, 4))
    y = (rng.random(n) < expit(values[:, 0] - 0.5)).astype(int)
    group = rng.permutation(np.arange(n).repeat(visits))
    return np.c_[values[group], rng.normal(size=len(group))], y[group], group


SIGNS_OF_A_CUSTOMER = {
    "exact values": lambda X, group: X,
    "two decimals": lambda X, group: X.round(2),
    "one decimal": lambda X, group: np.c_[X[:, :4].round(1), X[:, 4].round(2)],
    "a name and a value": lambda X, group: pd.DataFrame(
        {"name": [f"C{g}" for g in group], "income": X[:, 0], "amount": X[:, 4]}
    ),
    "scores": lambda X, group: X[:, 0],
    "texts": lambda X, group: [f"ticket {g}" for g in group],
    "sparse": lambda X, group: sparse.csr_array(X[:, :4]),
}


@pytest.mark.parametrize("show", SIGNS_OF_A_CUSTOMER.values(), ids=SIGNS_OF_A_CUSTOMER)
def test_customers_are_found_without_groups(show):
    X, y, group = customers(300, 5)
    assert adjusted_rand_score(group, find_units(show(X, group), y)) > 0.98


def test_a_few_customers_among_single_rows_are_found():
    X, y, group = customers(2000, np.where(np.arange(2000) < 150, 6, 1))
    assert adjusted_rand_score(group, find_units(X, y)) == 1


def test_copies_are_found_although_the_scores_make_no_mistake():
    score, rows = np.random.default_rng(0).normal(size=58), np.arange(58).repeat(3)
    assert_array_equal(find_units(score[rows], score[rows] > 0), rows)


def test_a_few_exact_repeats_are_part_of_the_data():
    X, y = make_classification(1000, random_state=0)
    rows = np.r_[:1000, :100]
    assert_array_equal(find_units(X[rows], y[rows]), np.arange(1100))


def test_an_oversampled_class_is_found():
    X, y = make_classification(500, weights=[0.9], random_state=0)
    rows = np.r_[:500, np.flatnonzero(y).repeat(8)]
    assert_array_equal(find_units(X[rows], y[rows]), rows)


def test_neighbours_in_the_file_form_runs():
    X, y, group = customers(400, 8)
    order = np.argsort(group)
    X = X[order] + np.random.default_rng(0).normal(0, 0.01, X.shape)
    units = find_units(X, y[order])
    assert 20 <= units.max() + 1 <= 400
    assert (np.diff(units) >= 0).all()


def unrelated(kind, rng, n=3000):
    noise, level = rng.normal(size=n), rng.integers(300, size=n)
    bits = rng.integers(2, size=(n, 9))
    X, log_odds = {
        "bits": (bits, bits[:, -1] - 1),
        "bits that decide": (bits, 50 * bits[:, 0] - 25),
        "many levels": (np.c_[level, noise], 2 * rng.normal(size=300)[level]),
        "a derived column": (np.c_[level, np.log1p(level), noise], level / 50 - 3),
        "rounded scores": (np.c_[-noise, noise].round(2), 3 * noise),
        "sorted": (np.sort(noise), 3 * np.sort(noise)),
    }[kind]
    return X, (rng.random(n) < expit(log_odds)).astype(int)


@pytest.mark.parametrize(
    "kind",
    [
        "bits",
        "bits that decide",
        "many levels",
        "a derived column",
        "rounded scores",
        "sorted",
    ],
)
@pytest.mark.parametrize("by_label", [False, True])
def test_independent_rows_stay_apart(kind, by_label):
    X, y = unrelated(kind, np.random.default_rng(0))
    order = np.argsort(y, kind="stable") if by_label else slice(None)
    assert_array_equal(find_units(X[order], y[order]), np.arange(len(y)))


def test_groups_of_any_type_are_the_units():
    groups = pd.Series(["b", None, "a", "b", None])
    assert_array_equal(find_units(None, np.zeros(5), groups), [0, 1, 2, 0, 1])


@given(st.integers(0, 9999), st.integers(2, 7), st.integers(2, 12), st.booleans())
@settings(max_examples=60, deadline=None, derandomize=True)
def test_every_class_is_spread_over_the_folds(seed, n_folds, n_classes, by_label):
    rng = np.random.default_rng(seed)
    y = np.arange(n_classes).repeat(rng.integers(2, 200, n_classes))
    y = y if by_label else rng.permutation(y)
    fold = deal_folds(np.arange(len(y)), y, n_folds)
    counts = pd.crosstab(fold, y).to_numpy()
    assert len(counts) == min(n_folds, len(y))
    total = counts.sum(axis=0)
    assert (total - counts >= 0.75 * (1 - 1 / n_folds) * total - 1).all()
    assert (counts < total).all()


@given(arrays(int, 40, elements=st.integers(0, 11)), st.integers(2, 6))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_no_unit_is_parted(units, n_folds):
    fold = deal_folds(units, np.arange(40) % 3, n_folds)
    assert pd.Series(fold).groupby(units).nunique().max() == 1
    assert len(np.unique(fold)) == min(n_folds, len(np.unique(units)))


@pytest.mark.parametrize("key", ["column", "label", "label and column"])
def test_a_sorted_file_is_as_good_as_a_shuffled_one(key):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    y = rng.random(6000) < expit(2 * X[:, 0] + 0.5 * X[:, 1] - 1)
    keys = {"column": [X[:, 0]], "label": [y], "label and column": [X[:, 0], y]}[key]
    shuffled, in_order = (
        log_loss(y[2000:], PlattScaling(TREES).fit(X[i], y[i]).predict_proba(X[2000:]))
        for i in (np.arange(2000), np.lexsort([k[:2000] for k in keys]))
    )
    assert in_order < 1.03 * shuffled


@pytest.mark.parametrize("side_by_side", [False, True])
def test_new_customers_are_covered_without_groups(side_by_side):
    (X, y, group), (X_new, y_new, _) = customers(300, 8), customers(3000, 1, seed=1)
    if side_by_side:
        order = np.argsort(group)
        X, y = X[order] + np.random.default_rng(0).normal(0, 0.01, X.shape), y[order]
    sets = ConformalClassifier(TREES).fit(X, y).predict_set(X_new)
    assert sets[np.arange(3000), y_new].mean() > 0.87


def test_copies_fit_as_weights_do():
    X, y = make_classification(200, flip_y=0.3, random_state=0)
    forest = RandomForestClassifier(10, bootstrap=False, random_state=0)
    weighted = PlattScaling(forest).fit(X, y, sample_weight=np.full(200, 3))
    copied = PlattScaling(forest).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    assert_allclose(copied.predict_proba(-X), weighted.predict_proba(-X), atol=1e-6)


def test_a_splitter_that_parts_copies_warns():
    X, y = make_classification(100, random_state=0)
    X, y = X.repeat(2, axis=0), y.repeat(2)
    forest = RandomForestClassifier(3, random_state=0)
    with pytest.warns(UserWarning, match="repeats of training rows"):
        PlattScaling(forest, cv=KFold(2, shuffle=True, random_state=0)).fit(X, y)
    with warnings.catch_warnings(action="error"):
        PlattScaling(forest, cv=KFold(2)).fit(X, y)
