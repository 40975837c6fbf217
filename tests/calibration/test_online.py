"""OnlineCalibration on streams whose true probability is known."""

import pickle
from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import skcredal as sc
from skcredal import OnlineCalibration
from skcredal.calibration import _online_filters as filters
from tests.calibration.test_multicalibration import customers, draw, excess

pytestmark = pytest.mark.filterwarnings("error")

X0, Y0, _ = customers(600, effect=0)
# Later, the region comes to matter.
X, Y, TRUTH = customers(3000, seed=1)


def batches(n_rows, size=100):
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def feed(model, rows, y, size=100, **options):
    for batch in batches(len(y), size):
        model.partial_fit(rows[batch], y[batch], **options)
    return model


@cache
def _fitted():
    return OnlineCalibration("logits", score_columns="score", random_state=0).fit(
        X0, Y0
    )


def fitted():
    return deepcopy(_fitted())


def test_until_it_is_updated_it_is_multicalibration():
    models = [
        cls("logits", score_columns="score", random_state=0).fit(X[:900], Y[:900])
        for cls in (OnlineCalibration, sc.Multicalibration)
    ]
    assert models[0].loss_after_ < models[0].loss_before_
    assert_allclose(*(model.predict_proba(X) for model in models), atol=1e-12)


def test_it_follows_a_drift_in_the_features_unless_told_to_use_the_scores_alone():
    before = excess(TRUTH, fitted().predict_proba(X))
    model = feed(fitted(), X, Y)
    assert excess(TRUTH, model.predict_proba(X)) < 0.15 * before
    assert model.n_samples_seen_ == len(Y)
    alone = OnlineCalibration("logits", score_columns="score", features=[])
    feed(alone, X[:300], Y[:300])
    other = X.assign(region="north", age=1.0)
    assert_array_equal(alone.predict_proba(X), alone.predict_proba(other))


def test_without_drift_it_costs_next_to_nothing():
    rows, y, truth = customers(4000, seed=2, effect=0)
    model, found = fitted(), []
    for batch in batches(len(y)):
        found.append(model.predict_proba(rows[batch]))
        model.partial_fit(rows[batch], y[batch])
    static = excess(truth, fitted().predict_proba(rows))
    assert excess(truth, np.vstack(found)) < static + 0.003


def test_the_delay_keeps_it_from_chasing_what_will_have_passed():
    rng = np.random.default_rng(0)
    score = rng.normal(size=8000)
    truth = expit(score + 1.5 * np.sign(np.sin(np.arange(8000) * np.pi / 1000)))
    y = rng.random(8000) < truth

    def loss(delay):
        model = OnlineCalibration("logits", delay=delay)
        found = []
        for batch in batches(7000):
            model.partial_fit(score[batch], y[batch], classes=[False, True])
            found.append(model.predict_proba(score[1000:][batch]))
        return excess(truth[1000:], np.vstack(found))

    assert loss(900) < 0.7 * loss(0)


@settings(max_examples=10)
@given(st.integers(0, 16), st.lists(st.integers(1, 12), min_size=2, max_size=8))
def test_rows_are_judged_by_the_model_that_scored_them(delay, sizes):
    score, y = X["score"].to_numpy(), Y
    model = OnlineCalibration("logits", delay=delay, classes=[0, 1])
    seen, history = 0, {}
    for size in sizes:
        model.partial_fit(score[seen : seen + size], y[seen : seen + size])
        history[seen := seen + size] = model.predict_proba([1.0])[0, 1]
    found = np.full(30, np.nan)
    for rows, then in model._as_scored(30):
        found[rows] = then.predict_proba([1.0])[0, 1]
    for j in range(30):
        known = [n for n in history if n <= seen + j - delay]
        assert found[j] == pytest.approx(history[max(known)] if known else expit(1))


def test_small_steps_reach_the_mode_of_the_posterior():
    score, y = X["score"].to_numpy(), Y
    state = feed(OnlineCalibration("logits"), score, y)._online_
    design = np.c_[np.ones(len(y)), score - state["centre"]]

    def objective(theta):
        logits = score + design @ theta
        return np.sum(np.logaddexp(0, logits) - y * logits) + theta**2 @ [0.5, 5]

    assert_allclose(
        state["means"][0][0, 0, 1:], minimize(objective, [0, 0]).x, atol=0.02
    )


@pytest.mark.parametrize(
    ("n_classes", "width", "convert"),
    [(4, 3, np.asarray), (150, 384, np.float32), (3, 500, sparse.csr_array)],
)
def test_many_classes_and_wide_tables(n_classes, width, convert):
    rng = np.random.default_rng(0)
    logits, topic = rng.normal(size=(1600, n_classes)), rng.integers(2, size=1600)
    vectors = (rng.random((2, width)) < 0.3)[topic] * rng.random((1600, width))
    rows = convert(np.hstack([logits, topic[:, None], vectors]))
    truth = softmax(logits + 4 * np.eye(n_classes)[topic], axis=1)
    y, every = draw(truth, rng), list(range(n_classes))
    model = OnlineCalibration("logits", score_columns=every, random_state=0)
    feed(model, rows[:1200], y[:1200], size=400, classes=every)
    after = excess(truth[1200:], model.predict_proba(rows[1200:]))
    assert after < 0.5 * excess(truth[1200:], softmax(logits[1200:], axis=1))


def test_a_column_that_was_constant_or_has_wild_cells_is_used():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2500, 2))
    rows[:500, 1] = 0
    truth = expit(rows.sum(axis=1))
    y = rng.random(2500) < truth
    rows[:, 1] = 1000 + 5 * rows[:, 1]
    rows[[900, 1300, 1700], 1] = np.inf, np.nan, -1e12
    model = OnlineCalibration("logits", score_columns=0).fit(rows[:500], y[:500])
    before = excess(truth[2000:], model.predict_proba(rows[2000:]))
    feed(model, rows[500:2000], y[500:2000])
    assert excess(truth[2000:], model.predict_proba(rows[2000:])) < 0.15 * before


def test_dropped_columns_and_monotone_constraints_are_kept():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(2000, 3)), columns=list("abc"))
    y = (rng.logistic(size=2000) < rows.a).to_numpy()
    # Later the constrained effect turns round, and the others come to matter.
    later = (rng.logistic(size=2000) < 2 * (rows.b + rows.c - rows.a)).to_numpy()
    trees = HistGradientBoostingClassifier(max_iter=9, monotonic_cst=[0, 1])
    pipeline = make_pipeline(
        make_column_transformer(("passthrough", ["b", "a"])), trees
    )
    model = OnlineCalibration(FrozenEstimator(pipeline.fit(rows, y)))
    proba = feed(model, rows, later, size=250).predict_proba(rows)[:, 1]
    assert np.corrcoef(proba, rows.b)[0, 1] > 0.8
    assert_array_equal(model.predict_proba(rows.assign(c=5))[:, 1], proba)
    assert (
        model.predict_proba(rows.assign(a=rows.a + 0.5))[:, 1] > proba - 1e-14
    ).all()


def test_intervals_move_with_the_updates():
    rows = X[["score"]]
    credal = sc.CredalEnsembleClassifier(
        LogisticRegression(), n_members=3, random_state=0
    )
    model = OnlineCalibration(FrozenEstimator(credal.fit(rows[:200], Y[:200])))
    feed(model, rows[:600], Y[:600] | (TRUTH[:600] > 0.3), size=200)
    proba, interval = model.predict_proba(rows), model.predict_interval(rows)
    assert proba[:, 1].mean() > credal.predict_proba(rows)[:, 1].mean() + 0.15
    assert (interval[..., 0] <= proba + 1e-12).all()
    assert (proba <= interval[..., 1] + 1e-12).all()
    assert (
        0
        < np.diff(interval).mean()
        < 1.5 * np.diff(credal.predict_interval(rows)).mean()
    )


def test_a_saved_model_goes_on_exactly_and_does_not_grow():
    model = OnlineCalibration("logits", score_columns="score", delay=250)
    feed(model, X[:300], Y[:300])
    size = len(pickle.dumps(model))
    saved = skops.io.loads(skops.io.dumps(model), trusted=sc.trusted_types())
    copies = [model, pickle.loads(pickle.dumps(model)), saved]
    first, *others = (
        feed(m, X[300:999], Y[300:999], 70).predict_proba(X) for m in copies
    )
    for other in others:
        assert_array_equal(other, first)
    assert len(pickle.dumps(model)) == pytest.approx(size, rel=0.01)


def test_a_refused_or_interrupted_batch_changes_nothing(monkeypatch):
    model = feed(fitted(), X[:200], Y[:200])
    before, rows, y = pickle.dumps(model), X[:300], Y[:300]
    for arguments, message in [
        ((rows, np.r_[y[1:], 7]), "unknown label 7"),
        ((rows, y[1:]), "inconsistent numbers"),
        ((rows[rows.columns[::-1]], y), "same order"),
        ((rows.assign(score=np.nan), y), "NaN"),
        ((rows, y, -y), "negative"),
        ((rows, y, None, [0, 1, 2]), "differs from the model's"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    model.partial_fit(rows[:0], y[:0])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(filters, "_forecast_coef", interrupt)
    fresh = OnlineCalibration("logits", score_columns="score")
    for each in (model, fresh):
        with pytest.raises(KeyboardInterrupt):
            each.partial_fit(rows, y)
    assert pickle.dumps(model) == before
    assert not hasattr(fresh, "classes_")


def test_only_the_ratios_of_weights_count():
    weight = np.random.default_rng(0).integers(3, size=300)
    kept = np.flatnonzero(weight)
    expected = fitted().partial_fit(X.iloc[kept], Y[kept], weight[kept])
    for factor in (1e-3, 1e6):
        model = fitted().partial_fit(X[:300], Y[:300], factor * weight)
        assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-7)
    tilted = fitted().partial_fit(X[:300], Y[:300], 1 + 4 * Y[:300])
    assert tilted.predict_proba(X)[:, 1].mean() > 0.65


def test_one_row_at_a_time_from_the_first_call():
    model = OnlineCalibration("probabilities")
    with pytest.raises(ValueError, match="classes"):
        model.partial_fit([0.2], ["yes"])
    for _ in range(40):
        model.partial_fit([0.2], ["yes"], classes=["yes", "no"])
    assert model.predict([0.2]) == ["yes"]


def test_it_recovers_from_a_long_run_of_one_score_and_one_label():
    model = OnlineCalibration("logits", score_columns=0, classes=[0, 1])
    rows = np.ones((40_000, 2))
    model.partial_fit(rows, np.ones(len(rows), dtype=int))
    assert all(np.abs(c).max() < 11 for c in model._online_["covariances"])
    assert 0.9 < model.predict_proba(rows[:1])[0, 1] < 1
    feed(model, rows[:1000], np.zeros(1000, dtype=int))
    assert model.predict_proba(rows[:1])[0, 1] < 0.2
