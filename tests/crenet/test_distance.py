"""Sets that widen with the distance from the training data."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn

from skcredal.crenet import CreNetClassifier, _novelty
from skcredal.novelty import _fitting


def fit(X, y, sample_weight=None, **options):
    model = CreNetClassifier(2, max_epochs=15, device="cpu", random_state=0)
    return model.set_params(**options).fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def model(blobs):
    return fit(*blobs)


def test_sets_only_widen_and_predictions_stay(model, blobs):
    X = np.r_[blobs[0], 2 * blobs[0]]
    plain = fit(*blobs, distance_aware=False)
    assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    wide, narrow = model.predict_credal_set(X), plain.predict_credal_set(X)
    assert (wide.lower <= narrow.lower + 1e-12).all()
    assert (wide.upper >= narrow.upper - 1e-12).all()
    assert np.median(narrow.lower[:120] - wide.lower[:120]) < 0.01
    switched_off = copy.copy(model).set_params(distance_aware=False)
    assert_array_equal(switched_off.predict_interval(X), plain.predict_interval(X))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"credal_set": "mean"},
        {"module": lambda: nn.Sequential(nn.Linear(4, 16), nn.ReLU())},
        {"module": lambda: nn.Sequential(nn.Linear(4, 2), nn.Tanh())},
    ],
    ids=["built-in", "mean", "custom", "saturating"],
)
def test_far_rows_get_the_vacuous_set(blobs, options):
    far = 1e3 * np.r_[np.eye(4), -np.eye(4)]
    model = fit(*blobs, **options)
    assert_allclose(model.predict_interval(far) - [0, 1], 0, atol=1e-6)
    assert_allclose(model.score_samples(far), -np.log2(3), atol=1e-4)
    assert model.predict_set(far).all()


def test_a_change_in_a_constant_column_is_noticed(blobs):
    X = np.column_stack([blobs[0], np.zeros(120)])
    moved = X + np.array([0, 0, 0, 0, 50])
    assert fit(X, blobs[1]).predict_set(moved).all()


def test_point_predictions_search_no_neighbours(model, blobs, monkeypatch):
    expected = model.predict(blobs[0])
    monkeypatch.delattr(_novelty, "score_in_chunks")
    assert_array_equal(model.predict_proba(blobs[0]).argmax(axis=1), expected)


def test_training_scores_leave_the_row_out(blobs):
    X, y = np.r_[blobs[0], [[60, 0, 0, 0]]], np.r_[blobs[1], 0]
    weight = np.r_[0, np.ones(120)]
    model = fit(X, y, weight)
    in_sample = -model.score_samples(X)
    assert model.epistemic_.argmax() == 120
    # A row is not its own neighbour later either, so the two kinds of score compare.
    assert np.median(model.epistemic_) == pytest.approx(np.median(in_sample), rel=0.3)


def test_repeated_categories_are_familiar():
    X = np.random.default_rng(0).integers(2, size=(400, 4))
    model = fit(X, X[:, 0] ^ X[:, 1])
    assert (model.predict_set(X).sum(axis=1) == 1).all()
    assert_allclose(model.epistemic_, -model.score_samples(X), atol=0.05)
    assert model.predict_set([[9, 9, 9, 9]]).all()


@pytest.mark.parametrize("n_values", [1, 2])
def test_few_distinct_rows(n_values):
    X = np.random.default_rng(0).integers(n_values, size=(40, 2))
    model = fit(X, np.arange(40) % 2)
    assert model.predict_novelty(X).max() < 0.95 < model.predict_novelty([[9, 9]])[0]


def test_reference_is_bounded_and_keeps_frequent_rows(monkeypatch):
    monkeypatch.setattr(_fitting, "_TABLE_ROWS", 100)
    X = np.random.default_rng(0).normal(size=(3000, 3))
    X[::3] = 8
    small, large = (fit(X[:n], X[:n, 0] > 0, max_epochs=3) for n in (300, 3000))
    growth = len(pickle.dumps(large)) - len(pickle.dumps(small))
    # The table of percentiles fills its fixed grid, which is a few kB more.
    assert growth < large.aleatoric_.nbytes + large.epistemic_.nbytes + 16_000
    assert large.predict_set(X[:1]).sum() == 1


def test_unseen_digits_stand_out():
    X, y = load_digits(return_X_y=True)
    train = (y < 8) & (np.arange(len(y)) % 2 == 0)
    model = CreNetClassifier(random_state=0).fit(X[train], y[train])
    X, y = X[~train], y[~train]
    assert model.score(X[y < 8], y[y < 8]) > 0.97
    assert roc_auc_score(y >= 8, -model.score_samples(X)) > 0.94
    assert np.mean(model.predict_set(X[y < 8]).sum(axis=1) > 1) < 0.2
