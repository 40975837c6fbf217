"""Targets that hold under drift, with labels that come late."""

import pickle
import warnings
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skcredal as sc
from skcredal import AbstainingClassifier, ConformalClassifier
from skcredal.decision import _online
from tests.estimators import logistic

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def draw(quality, seed=0, offset=0.0):
    """Draw logits, each row's `quality` times which are the true ones."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(len(quality), 3)) + offset
    noise = rng.gumbel(size=logits.shape)
    return logits, (np.c_[quality] * logits + noise).argmax(axis=1)


def decide(model, X):
    is_conformal = isinstance(model, ConformalClassifier)
    return model.predict_set(X) if is_conformal else model.predict_abstain(X)


def replay(model, X, y, delay, size=200):
    decisions = []
    for start in range(0, len(y), size):
        decisions.append(decide(model, X[start : start + size]))
        if start >= delay:
            due = slice(start - delay, start - delay + size)
            model.partial_fit(X[due], y[due])
    return np.concatenate(decisions)


def hits(sets, y):
    return sets[np.arange(len(y)), y]


X, Y = draw(np.ones(1500), 1)
LATER, Y_LATER = draw(np.repeat([0.5, 1.2, 0.35, 0.6], 4000))
WRAPPERS = [
    ConformalClassifier("logits", by_class=True, delay=200),
    AbstainingClassifier("logits", max_risk=0.2, by_class=True, delay=200),
]
both = pytest.mark.parametrize("model", WRAPPERS, ids=["sets", "abstention"])


@pytest.mark.parametrize("delay", [0, 800])
@pytest.mark.parametrize("score", ["lac", "aps"])
def test_sets_keep_their_coverage(score, delay):
    model = ConformalClassifier("logits", conformity_score=score, delay=delay).fit(X, Y)
    assert hits(model.predict_set(LATER), Y_LATER).mean() < 0.83
    hit = hits(replay(model, LATER, Y_LATER, delay), Y_LATER)
    assert hit.mean() == pytest.approx(0.9, abs=0.007)


def test_sets_keep_the_coverage_of_a_rare_class():
    offset = np.array([0, 0, -5])
    model = ConformalClassifier("logits", by_class=True, delay=400)
    model.fit(*draw(np.ones(2000), 1, offset))
    rows, y = draw(np.full(16_000, 0.6), 2, offset)
    hit = hits(replay(model, rows, y, 400), y)
    assert_allclose(np.bincount(y, hit) / np.bincount(y), 0.9, atol=0.015)


@pytest.mark.parametrize("n_neighbours", [1, 5])
def test_tied_scores_do_not_make_the_coverage_swing(n_neighbours):
    head = KNeighborsClassifier(n_neighbours).fit(X[:200], Y[:200])
    model = ConformalClassifier(FrozenEstimator(head), delay=800).fit(X[200:], Y[200:])
    rows, y = draw(np.ones(8000), 5)
    hit = hits(replay(model, rows, y, 800, size=400), y)
    assert_allclose(hit.reshape(8, -1).mean(axis=1), 0.9, atol=0.04)


@settings(max_examples=5)
@given(st.integers(0, 999), st.sampled_from([0, 300]))
def test_misses_stay_bounded_against_labels_that_avoid_the_sets(seed, delay):
    model = ConformalClassifier("logits", delay=delay).fit(X, Y)
    rows, y, misses = draw(np.ones(6000), seed)[0], [], []
    for start in range(0, 6000, 100):
        sets = model.predict_set(rows[start : start + 100])
        y += sets.argmin(axis=1).tolist()
        misses += (~sets.all(axis=1)).tolist()
        if start >= delay:
            due = slice(start - delay, start - delay + 100)
            model.partial_fit(rows[due], y[due])
    excess = np.cumsum(np.array(misses) - 0.1)
    assert excess.max() <= 20 + 1.2 * (delay + 100)


def test_a_row_is_judged_by_the_cut_off_that_it_was_scored_by():
    model = ConformalClassifier("logits", delay=600).fit(X, Y)
    missed = ~hits(replay(model, LATER[:4000], Y_LATER[:4000], 600), Y_LATER[:4000])
    assert model._tracker_["excess"] == pytest.approx(np.sum(missed[:3400] - 0.1))


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("delay", [0, 800])
def test_abstention_keeps_its_error_rate(delay, by_class):
    model = AbstainingClassifier("logits", max_risk=0.2, by_class=by_class, delay=delay)
    rows, y = draw(np.repeat([0.6, 0.9, 0.65], 5000))
    is_wrong = rows.argmax(axis=1) != y
    assert is_wrong[~model.fit(X, Y).predict_abstain(rows)].mean() > 0.25
    answered = ~replay(model, rows, y, delay)
    stratum = y[answered] * by_class
    risks = np.bincount(stratum, is_wrong[answered]) / np.bincount(stratum)
    assert risks.max() == pytest.approx(0.2, abs=0.02)
    assert answered.mean() > 0.25


def test_abstention_keeps_its_share_of_answers():
    model = AbstainingClassifier("logits", coverage=0.7, delay=400).fit(X, Y)
    rows = LATER * np.linspace(0.7, 0.2, len(LATER))[:, None]
    assert model.predict_abstain(rows).mean() > 0.6
    assert replay(model, rows, Y_LATER, 400).mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("delay", [0, 800])
def test_abstention_recovers_from_answering_nothing(delay):
    rows, y = draw(np.repeat([-1.0, 1.0], [5000, 11_000]))
    model = AbstainingClassifier("logits", max_risk=0.15, delay=delay).fit(X, Y)
    answered = ~replay(model, rows, y, delay)
    assert not answered[2500:5000].any()
    assert answered[-5000:].mean() > 0.25
    assert np.mean((rows.argmax(axis=1) != y)[-5000:][answered[-5000:]]) < 0.17
    assert model.target_met_


@both
def test_a_pickle_goes_on_exactly_and_does_not_grow(model):
    model = clone(model).fit(X, Y)
    replay(model, LATER[:1000], Y_LATER[:1000], 200)
    copy = pickle.loads(stored := pickle.dumps(model))
    rest = LATER[1000:5000], Y_LATER[1000:5000], 200
    assert_array_equal(replay(copy, *rest), replay(model, *rest))
    assert len(pickle.dumps(model)) == pytest.approx(len(stored), abs=20)


@both
def test_one_row_one_class_no_row_and_a_constant_score(model):
    model = clone(model).fit(X, Y)
    before = decide(model, LATER)
    assert_array_equal(decide(model.partial_fit(X[:0], []), LATER), before)
    for row in range(300):
        model.partial_fit(X[row : row + 1], Y[row : row + 1])
    assert np.mean(decide(model, LATER) == before) > 0.8
    assert len(model._tracker_["starts"]) <= 66
    model.partial_fit(np.ones((100_000, 3)), np.zeros(100_000, dtype=int))
    assert np.isfinite(model._tracker_["counts"]).all()


@both
def test_a_refused_or_interrupted_batch_changes_nothing(model, monkeypatch):
    model = clone(model).fit(X, Y)
    stored = pickle.dumps(model)
    for rows, y, message in [
        (X[:3], [0, 1, 7], "unknown label 7"),
        (X[:3], [0, 1], "3 rows but y has 2"),
        (X[:3, :2], [0, 1, 1], "2 score columns"),
        (X[:3] * np.nan, [0, 1, 1], "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, y)

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(_online, "remember", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(LATER, Y_LATER)
    assert pickle.dumps(model) == stored


@both
def test_the_first_call_is_a_fit(model):
    first = clone(model).partial_fit(X, Y, classes=[0, 1, 2])
    assert_array_equal(decide(first, LATER), decide(clone(model).fit(X, Y), LATER))
    assert first.get_params() == model.get_params()
    with pytest.raises(ValueError, match="differs from those of the fit"):
        first.partial_fit(X, Y, classes=[0, 1])


@pytest.mark.parametrize("wrap", [ConformalClassifier, AbstainingClassifier])
def test_no_score_of_a_row_is_stored(wrap):
    rng = np.random.default_rng(0)
    proba = rng.random(600)
    y = rng.random(600) < proba
    model = wrap("probabilities").fit(proba[:300], y[:300])
    stored = pickle.dumps(model.partial_fit(proba[300:], y[300:]))
    with np.errstate(all="ignore"):
        floats = np.concatenate(
            [np.frombuffer(stored[i:][: (len(stored) - 8) // 8 * 8]) for i in range(8)]
        )
    gaps = np.abs(floats[(floats > 0) & (floats < 1), None] - np.r_[proba, 1 - proba])
    # The cut-off of `fit` is one score, by its definition.
    assert (gaps.min(axis=0) < 1e-11).sum() <= 1


def test_nested_wrappers_are_both_updated_unless_frozen():
    inner = ConformalClassifier(logistic(), cv=2, delay=400)
    model = AbstainingClassifier(inner, cv=2).fit(X, Y)
    replay(model, LATER[:4000], Y_LATER[:4000], 400)
    alone = inner.fit(X, Y)
    replay(alone, LATER[:4000], Y_LATER[:4000], 400)
    assert_array_equal(model.predict_set(X), alone.predict_set(X))
    stored = pickle.dumps(alone)
    AbstainingClassifier(FrozenEstimator(alone)).fit(X, Y).partial_fit(LATER, Y_LATER)
    assert pickle.dumps(alone) == stored
    with pytest.raises(ValueError, match=r"delays \[100, 400\]"):
        AbstainingClassifier(inner, cv=2, delay=100).fit(X, Y)


def online(delay):
    return sc.OnlineCalibration("logits", features=[], cv=2, delay=delay)


def test_an_online_calibrator_is_updated_and_judged_as_it_was():
    model = ConformalClassifier(make_pipeline(FunctionTransformer(), online(600)), cv=2)
    alone = deepcopy(model.fit(X[:200], Y[:200]).estimator_[-1])
    missed = ~hits(replay(model, LATER[:3000], Y_LATER[:3000], 600), Y_LATER[:3000])
    for start in range(0, 2400, 200):
        alone.partial_fit(LATER[start : start + 200], Y_LATER[start : start + 200])
    assert_allclose(model.predict_proba(X), alone.predict_proba(X))
    assert model._tracker_["excess"] == pytest.approx(np.sum(missed[:2400] - 0.1))


def test_an_interrupt_undoes_the_update_of_every_part(monkeypatch):
    model = AbstainingClassifier(online(0), max_risk=0.3, cv=2).fit(X[:90], Y[:90])
    stored, update = pickle.dumps(model), sc.OnlineCalibration.partial_fit

    def interrupt(*args):
        update(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(sc.OnlineCalibration, "partial_fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(LATER[:500], Y_LATER[:500])
    assert pickle.dumps(model) == stored
    with pytest.raises(ValueError, match=r"delays \[0, 100\]"):
        model.set_params(delay=100).partial_fit(X, Y)


@pytest.mark.skipif(
    Version(sklearn.__version__) < Version("1.9"), reason="its classifier is from 1.9"
)
@pytest.mark.parametrize("name", ["conformal", "bounded risk"])
def test_a_model_of_the_last_release_goes_on(name):
    path = Path(__file__).parents[1] / "stored" / "v0_2_0_defaults" / "models.pkl"
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        model, stored, _ = pickle.loads(path.read_bytes())[name]
    rng = np.random.default_rng(0)
    rows = rng.normal(stored.mean(axis=0), stored.std(axis=0), (6000, stored.shape[1]))
    logits = np.log(model.predict_proba(rows) + 1e-4)
    logits *= 0.55 / logits.std()
    codes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    found = replay(model, rows, model.classes_[codes], 0)
    if name == "conformal":
        assert hits(found, codes).mean() == pytest.approx(model.coverage, abs=0.015)
    else:
        is_wrong = logits.argmax(axis=1) != codes
        assert is_wrong[~found].mean() == pytest.approx(model.max_risk, abs=0.02)
