"""What DistanceAwareClassifier finds, and the input that it takes."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import load_digits, make_blobs
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skcredal as sc
from skcredal import DistanceAwareClassifier
from skcredal.novelty import _fitting
from tests.novelty.rows import documents, gaussians

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "ignore:Most values of column"
)

X, Y = gaussians(np.random.default_rng(0), 600, 5)
NEW, _ = gaussians(np.random.default_rng(1), 300, 5)
STRANGE = NEW + np.array([0, 0, 0, 0, 5])


def fit(X, y, *args, estimator=None, features=None, **params):
    estimator = DummyClassifier() if estimator is None else estimator
    model = DistanceAwareClassifier(estimator, features=features, random_state=0)
    return model.fit(X, y, *args, **params)


def auroc(model, familiar, strange):
    scores = [sc.predict_novelty(model, rows) for rows in (familiar, strange)]
    return roc_auc_score(np.repeat([0, 1], list(map(len, scores))), np.r_[*scores])


def test_predictions_stay_and_far_sets_are_vacuous():
    plain = LogisticRegression().fit(X, Y)
    model = fit(X, Y, estimator=LogisticRegression())
    for name in ("predict", "predict_proba", "decision_function"):
        assert_array_equal(getattr(model, name)(STRANGE), getattr(plain, name)(STRANGE))
    far = 1e3 * np.r_[np.eye(5), -np.eye(5)]
    assert_allclose(model.predict_interval(far) - [0, 1], 0, atol=1e-6)
    is_sure = plain.predict_proba(NEW).max(axis=1) > 0.99
    assert np.mean(model.predict_uncertainty(NEW[is_sure]).epistemic > 1) <= 0.03
    assert np.mean(model.predict_set(NEW).sum(axis=1) == 1) > 0.9


def test_novelty_keeps_ranking_beyond_the_last_row():
    novelty = fit(X, Y).predict_novelty(np.geomspace(10, 1e9, 30)[:, None] * NEW[0])
    assert novelty[0] > 0.99
    assert (np.diff(novelty) > 0).all()
    assert fit(X, Y).predict_novelty(1e300 * NEW[:1]) <= 1


def test_a_credal_classifiers_own_set_is_widened():
    forest = RandomForestClassifier(20, random_state=0)
    inner = sc.CredalEnsembleClassifier(forest).fit(X, Y)
    model = fit(X, Y, estimator=FrozenEstimator(inner))
    own, wide = inner.predict_credal_set(NEW), model.predict_credal_set(NEW)
    assert (wide.lower <= own.lower + 1e-12).all()
    assert (wide.upper >= own.upper - 1e-12).all()
    assert np.median(own.lower - wide.lower) < 0.01


def test_a_classifier_without_probabilities():
    names = np.array(["ant", "bee", "cat"])
    model = fit(X, names[Y], estimator=RidgeClassifier())
    assert not hasattr(model, "predict_proba")
    lower = model.predict_credal_set(NEW).lower
    assert_array_equal(names[lower.argmax(axis=1)], model.predict(NEW))
    assert model.predict_set(100 * NEW).all()


def test_unseen_digits_stand_out():
    images, y = load_digits(return_X_y=True)
    train = (y < 8) & (np.arange(len(y)) % 2 == 0)
    model = fit(images[train], y[train])
    assert auroc(model, images[~train & (y < 8)], images[y >= 8]) > 0.95


def test_many_small_tight_classes_are_told_apart():
    rows, y = make_blobs(1000, 10, centers=50, cluster_std=0.1, random_state=0)
    train = (y < 40) & (np.arange(1000) < 700)
    assert (
        auroc(fit(rows[train], y[train]), rows[~train & (y < 40)], rows[y >= 40]) == 1
    )


def test_one_tight_class_is_familiar():
    rows, y = X.copy(), Y.copy()
    rows[:20], y[:20] = 12 + 1e-3 * rows[:20], 3
    assert fit(rows, y).predict_novelty(12 + 1e-3 * NEW).max() < 0.6


@settings(max_examples=10)
@given(seed=st.integers(0, 9999), n_rows=st.integers(4, 80), width=st.integers(1, 5))
def test_weightless_rows_units_and_batches_do_not_matter(seed, n_rows, width):
    rng = np.random.default_rng(seed)
    rows, y = rng.normal(size=(n_rows, width)), np.arange(n_rows) % 2
    weight, new = np.r_[1, 1, 2, 1, rng.integers(4, size=n_rows - 4)], NEW[:20, :width]
    expected = fit(rows, y, weight).predict_novelty(new)
    kept = fit(rows[weight > 0], y[weight > 0], weight[weight > 0])
    assert_allclose(kept.predict_novelty(new), expected, atol=1e-6)
    unit = 10.0 ** rng.integers(-4, 5, width)
    rescaled = fit((rows + 100) * unit, y, weight)
    assert_allclose(rescaled.predict_novelty((new + 100) * unit), expected, atol=1e-5)
    alone = [kept.predict_novelty(row[None])[0] for row in new[:3]]
    assert_allclose(alone, expected[:3], atol=1e-6)


@pytest.mark.parametrize("rows", [np.zeros((8, 2)), np.eye(2), np.eye(2).repeat(9, 0)])
def test_next_to_no_distinct_rows(rows):
    model = fit(rows, np.arange(len(rows)) * 2 // len(rows))
    assert model.predict_novelty(rows).max() < 0.95 < model.predict_novelty([[9, 99]])


@pytest.mark.parametrize("damage", ["wild cell", "sentinel", "heavy tail"])
def test_damage_does_not_hide_a_shift(damage):
    rng = np.random.default_rng(0)
    tables = [rows.copy() for rows in (X, NEW, STRANGE)]
    if damage == "wild cell":
        tables[0][3, 4] = 1e15
    for rows in tables[:2] if damage == "sentinel" else ():
        rows[rng.random(len(rows)) < 0.1, 4] = -9999
    for rows in tables if damage == "heavy tail" else ():
        rows[:, 3] = rng.standard_cauchy(len(rows))
    assert auroc(fit(tables[0], Y), *tables[1:]) > auroc(fit(X, Y), NEW, STRANGE) - 0.07


def frame_of(rows, start=0):
    frame = pd.DataFrame(rows).add_prefix("x")
    frame["colour"] = pd.Categorical(np.where(rows[:, 3] > 0, "red", "blue"))
    frame.loc[start % 7 :: 7, "x0"] = np.nan
    return frame


def test_frames_with_categories_and_missing_values():
    boosted = HistGradientBoostingClassifier(max_iter=5)
    model, new = fit(frame_of(X), Y, estimator=boosted), frame_of(NEW)
    expected = model.predict_novelty(new)
    assert_array_equal(model.feature_names_in_, new.columns)
    assert auroc(model, new, new.assign(colour=pd.Categorical(["teal"] * 300))) > 0.95
    assert auroc(model, new, new.assign(x4=np.nan)) > 0.95
    in_polars = [pl.DataFrame(frame_of(rows).to_dict("list")) for rows in (X, NEW)]
    assert_allclose(fit(in_polars[0], Y).predict_novelty(in_polars[1]), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda i: i,
        lambda i: 1e6 + 0.37 * i,
        lambda i: pd.Timestamp("2020") + pd.to_timedelta(i // 10, "D"),
        lambda i: 202001 + i // 1200 * 100 + i // 100 % 12,
        lambda i: [f"{2020 + j // 1200}-{1 + j // 100 % 12:02}" for j in i],
        lambda i: np.sort(i) // 100,
    ],
)
def test_ids_and_times_are_left_out(make):
    rng = np.random.default_rng(0)
    model = fit(frame_of(X).assign(key=make(rng.permutation(900)[:600])), Y)
    new = frame_of(NEW).assign(key=make(np.arange(5000, 5300)))
    clean = fit(frame_of(X), Y).predict_novelty(frame_of(NEW))
    assert_allclose(model.predict_novelty(new), clean, atol=1e-6)


def test_names_that_never_repeat_make_no_row_novel():
    names = [f"user {j}" for j in np.random.default_rng(0).permutation(900)]
    model = fit(frame_of(X).assign(key=names[:600]), Y)
    clean = fit(frame_of(X), Y).predict_novelty(frame_of(NEW))
    # Their column is all zeros, and only moves the shrinkage of the covariance.
    new = frame_of(NEW).assign(key=names[600:])
    assert_allclose(model.predict_novelty(new), clean, atol=0.02)


def test_a_rising_column_counts_if_it_is_named():
    model = fit(frame_of(X).assign(day=range(600)), Y, features=["x1", "day"])
    assert model.predict_novelty(frame_of(NEW).assign(day=2000)).min() > 0.95


def test_features_choose_what_counts():
    frame, new, strange = map(frame_of, (X, NEW, STRANGE))
    assert auroc(fit(frame, Y, features=["x1", "x4"]), new, strange) > 0.95
    assert auroc(fit(frame, Y, features=[1, 2]), new, strange) == pytest.approx(0.5)
    first = FunctionTransformer(lambda rows: rows[:, :3])
    pipeline = make_pipeline(first, GaussianNB())
    assert auroc(fit(X, Y, estimator=pipeline), NEW, STRANGE) == pytest.approx(0.5)
    assert auroc(fit(X, Y, estimator=pipeline, features=PCA()), NEW, STRANGE) > 0.95
    with pytest.raises(ValueError, match="features names.*'x9'"):
        fit(frame, Y, features=["x9"])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda pipeline: pipeline,
        lambda pipeline: GridSearchCV(pipeline, {}, cv=2),
        lambda pipeline: sc.TemperatureScaling(pipeline, cv=2),
    ],
    ids=["alone", "search", "calibrator"],
)
def test_text_behind_a_pipeline(wrap):
    rng = np.random.default_rng(0)
    pipeline = make_pipeline(TfidfVectorizer(), MultinomialNB())
    model = fit(*documents(rng, 300), estimator=wrap(pipeline))
    assert auroc(model, documents(rng, 100)[0], documents(rng, 100, [7])[0]) > 0.8
    assert model.predict_novelty(["", "unheard of"]).min() > 0.95


def test_text_without_a_table_names_the_remedy():
    texts, y = documents(np.random.default_rng(0), 50)
    with pytest.raises(ValueError, match="Pass a transformer as features"):
        fit(texts, y)
    assert fit(texts, y, features=TfidfVectorizer()).predict_novelty(["what"]) > 0.95


def test_images_are_flattened():
    model = fit(X[:, :4].reshape(-1, 2, 2), Y)
    expected = fit(X[:, :4], Y).predict_novelty(NEW[:, :4])
    assert_allclose(model.predict_novelty(NEW[:, :4].reshape(-1, 2, 2)), expected)


def test_sparse_rows_cost_their_entries():
    rng = np.random.default_rng(0)
    entries = (np.repeat(range(600), 50), rng.integers(50_000, size=30_000))
    rows = sparse.csr_array((rng.random(30_000), entries), shape=(600, 50_000))
    tracemalloc.start()
    model = fit(rows, Y)
    model.predict_novelty(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert len(pickle.dumps(model)) < 3e6
    assert model.predict_set(1e6 * rows[:5]).all()


def test_the_saved_model_is_bounded(monkeypatch):
    monkeypatch.setattr(_fitting, "_TABLE_ROWS", 200)
    rows, y = gaussians(np.random.default_rng(0), 6000, 5)
    small, large = (len(pickle.dumps(fit(rows[:n], y[:n]))) for n in (300, 6000))
    # The table of percentiles grows, up to its own bound.
    assert large < small + 25_000


def test_wrappers_forward_novelty():
    inner = DistanceAwareClassifier(GaussianNB())
    expected = fit(X, Y).predict_novelty(NEW)
    for model in (
        make_pipeline(StandardScaler(), inner),
        GridSearchCV(inner, {"features": [None]}, cv=2),
        sc.TemperatureScaling(inner, cv=2, ensemble=False),
        sc.AbstainingClassifier(inner, cv=2),
    ):
        assert_allclose(sc.predict_novelty(model.fit(X, Y), NEW), expected, atol=1e-6)


def test_fold_models_keep_the_false_alarm_rate():
    rows, y = gaussians(np.random.default_rng(2), 12_000, 5)
    inner = DistanceAwareClassifier(GaussianNB(), random_state=0)
    model = sc.TemperatureScaling(inner, ensemble=True, cv=2).fit(rows[:8000], y[:8000])
    assert 0.04 < np.mean(model.predict_novelty(rows[8000:]) > 0.95) < 0.06


def test_groups_and_weights_arrive_with_metadata_routing():
    groups, weight = np.arange(600) // 3, 1.0 + Y
    search = GridSearchCV(GaussianNB(), {}, cv=GroupKFold(2))
    expected = fit(X, Y, weight, estimator=search, groups=groups)
    with config_context(enable_metadata_routing=True):
        search.estimator.set_fit_request(sample_weight=True)
        search.estimator.set_score_request(sample_weight=True)
        model = fit(X, Y, weight, estimator=search, groups=groups)
    assert_allclose(model.predict_interval(NEW), expected.predict_interval(NEW))
    assert_allclose(
        model.estimator_.best_estimator_.class_count_, np.bincount(Y, weight)
    )
