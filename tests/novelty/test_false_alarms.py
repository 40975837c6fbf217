"""Novelty is uniform on new familiar rows, whatever the training rows are like."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, train_test_split
from sklearn.pipeline import make_pipeline

from skcredal import DistanceAwareClassifier
from skcredal.novelty import _fitting
from tests.novelty.rows import assert_uniform, documents, gaussians


def fit(X, y, weight=None, *, estimator=None, cv=5, features=None, **params):
    estimator = DummyClassifier() if estimator is None else estimator
    model = DistanceAwareClassifier(estimator, features=features, cv=cv, random_state=0)
    return model.fit(X, y, weight, **params)


def over_draws(novelty_of, n_draws=4):
    """Pool several fits, since one sample's 95th percentile is noisy."""
    rngs = map(np.random.default_rng, range(n_draws))
    return np.concatenate([novelty_of(rng) for rng in rngs])


@pytest.mark.parametrize(("n_rows", "width"), [(1000, 1), (1000, 8), (700, 200)])
def test_plain_rows(n_rows, width):
    def novelty(rng):
        model = fit(*gaussians(rng, n_rows, width))
        return model.predict_novelty(gaussians(rng, 1500, width)[0])

    assert_uniform(over_draws(novelty, 3), 0.02)


def test_rows_that_are_kept_as_principal_components():
    rng = np.random.default_rng(0)
    model = fit(*gaussians(rng, 2000, 300))
    assert model._novelty["tables"][0]["axes"] is not None
    assert_uniform(model.predict_novelty(gaussians(rng, 2000, 300)[0]), 0.02)


@pytest.mark.parametrize(
    ("jitter", "is_ragged"), [(0, True), (0.02, True), (1e-4, False), (0.15, False)]
)
def test_repeats_and_near_copies(jitter, is_ragged):
    def novelty(rng):
        X, y = gaussians(rng, 700, 10)
        rows = np.repeat(range(700), rng.integers(1, 5, 700) if is_ragged else 3)
        model = fit(X[rows] + jitter * rng.normal(size=(len(rows), 10)), y[rows])
        return model.predict_novelty(gaussians(rng, 1500, 10)[0])

    assert_uniform(over_draws(novelty))


def test_jitter_in_constant_and_mostly_zero_columns():
    def novelty(rng):
        X, X_new, y, _ = train_test_split(
            *load_digits(return_X_y=True), test_size=0.5, random_state=rng.integers(99)
        )
        X = np.repeat(X, 2, axis=0)
        model = fit(X + 0.01 * rng.normal(size=X.shape), np.repeat(y, 2))
        return model.predict_novelty(X_new)

    assert_uniform(over_draws(novelty), 0.015)


def test_new_rows_that_repeat_training_rows():
    def novelty(rng):
        X, y = gaussians(rng, 1500, 6)
        X[:400], y[:400] = 30, 0
        train, new = rng.integers(1500, size=(2, 1500))
        model = fit(X[train], y[train])
        assert model.predict_novelty(X[:1]) < 0.6
        return model.predict_novelty(X[new])

    assert 0.02 < np.mean(over_draws(novelty) > 0.95) < 0.06


def test_discrete_columns():
    def novelty(rng):
        X = np.minimum(rng.geometric(0.6, (3000, 6)), 4)
        y = (X[:, 0] + (rng.random(3000) < 0.2)) % 2
        return fit(X[:1500], y[:1500]).predict_novelty(X[1500:])

    assert 0.025 < np.mean(over_draws(novelty) > 0.95) < 0.06


def test_a_few_frequent_patterns_are_never_flagged():
    X = np.random.default_rng(0).integers(2, size=(400, 3))
    X = X[~X.all(axis=1)]
    model = fit(X, X[:, 0])
    assert model.predict_novelty(X).max() < 0.95
    assert model.predict_novelty([[1, 1, 1], [0, 5, 0]]).min() > 0.95


@pytest.mark.parametrize("cv", [5, GroupKFold(2)])
def test_new_groups(cv):
    def novelty(rng):
        (X, y), groups = gaussians(rng, 500, 8), np.repeat(range(500), 3)
        X = X[groups] + 0.5 * rng.normal(size=(1500, 8))
        new = gaussians(rng, 1500, 8)[0] + 0.5 * rng.normal(size=(1500, 8))
        names = np.char.add("site ", groups.astype(str))
        return fit(X, y[groups], cv=cv, groups=names).predict_novelty(new)

    assert_uniform(over_draws(novelty))


def test_a_time_series_splitter_allows_for_drift():
    X, y = gaussians(np.random.default_rng(0), 1200, 4)
    X[:, 3] = 0.1 * X[:, 3] + np.arange(1200) / 100
    models = (
        fit(X[:1000], y[:1000], cv=cv, features=[0, 1, 2, 3])
        for cv in (5, TimeSeriesSplit(4))
    )
    plain, in_time = (np.mean(m.predict_novelty(X[1000:]) > 0.95) for m in models)
    assert in_time < plain / 2


def test_weights_say_which_rows_are_to_come():
    def novelty(rng):
        X, y = gaussians(rng, 4000, 5)
        weight = np.where(np.abs(X[:, 4]) > 1, 3.0, 0.5)
        new = rng.choice(2500, 2500, p=weight[1500:] / weight[1500:].sum())
        return fit(X[:1500], y[:1500], weight[:1500]).predict_novelty(X[1500:][new])

    assert_uniform(over_draws(novelty))


def test_a_sample_stands_for_all_rows(monkeypatch):
    monkeypatch.setattr(_fitting, "_TABLE_ROWS", 1000)

    def novelty(rng):
        X, y = gaussians(rng, 8000, 5)
        X[::4] = 9
        return fit(X[:6000], y[:6000]).predict_novelty(X[6000:])

    assert np.mean(over_draws(novelty) > 0.95) == pytest.approx(0.05, abs=0.012)


def test_a_frozen_model_that_memorised_the_rows():
    def novelty(rng):
        X, y = gaussians(rng, 1000, 6)
        forest = FrozenEstimator(ExtraTreesClassifier(5).fit(X, y))
        return fit(X, y, estimator=forest).predict_novelty(gaussians(rng, 1500, 6)[0])

    assert_uniform(over_draws(novelty))


def test_features_that_were_fitted_to_the_labels():
    def novelty(rng):
        X, y = gaussians(rng, 2000, 80, n_classes=5)
        model = fit(X[:500], y[:500], features=LinearDiscriminantAnalysis())
        return model.predict_novelty(X[500:])

    assert np.mean(over_draws(novelty) > 0.95) == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize("vectorizer", [TfidfVectorizer(), CountVectorizer(min_df=2)])
def test_a_frozen_vocabulary_of_the_same_texts(vectorizer):
    def novelty(rng):
        texts, y = documents(rng, 2000)
        pipeline = make_pipeline(vectorizer, DummyClassifier())
        frozen = FrozenEstimator(pipeline.fit(texts[:1000], y[:1000]))
        return fit(texts[:1000], y[:1000], estimator=frozen).predict_novelty(
            texts[1000:]
        )

    assert np.mean(over_draws(novelty) > 0.95) == pytest.approx(0.05, abs=0.015)


def test_a_long_tail_of_levels_and_missing_values():
    def novelty(rng):
        X, y = gaussians(rng, 2500, 3)
        X[rng.random(X.shape) < 0.05] = np.nan
        frame = pd.DataFrame(X).add_prefix("x")
        frame["shop"] = rng.zipf(1.5, 2500).astype(str)
        return fit(frame[:1000], y[:1000]).predict_novelty(frame[1000:])

    assert_uniform(over_draws(novelty))
