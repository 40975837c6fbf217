"""The risk that abstention promises, over many draws whose true risk is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from skcredal import AbstainingClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be met")


class ReadsLogOdds(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return expit(np.asarray(X)[:, :1] * [-1, 1])

    def predict(self, X):
        return self.classes_[1 * (np.asarray(X)[:, 0] > 0)]


HEAD = FrozenEstimator(ReadsLogOdds().fit(None, [0, 1]))


def draw(n, seed, offset=0.0):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(offset, 3, size=(n, 1))
    return log_odds, 1 * (rng.random(n) < expit(log_odds[:, 0]))


def truth(model, offset=0.0):
    """Integrate the answered share and the risk: overall, and within each class."""
    grid = np.linspace(-15, 15, 3000)[:, None] + offset
    density = np.exp(-((grid - offset) ** 2) / 18)
    joint = density / density.sum() * HEAD.predict_proba(grid)
    kept = joint * ~model.predict_abstain(grid)[:, None]
    wrong = kept * (HEAD.predict(grid)[:, None] != [0, 1])
    kept, wrong, everything = (
        np.r_[a.sum(), a.sum(axis=0)] for a in (kept, wrong, joint)
    )
    return kept / everything, wrong / np.maximum(kept, 1e-300)


def independent(seed):
    return draw(600, seed), {}


def copied(seed):
    return [part.repeat(6, axis=0) for part in draw(300, seed)], {}


def grouped(seed):
    (X, y), groups = draw(300, seed), np.arange(300).repeat(6)
    noise = 1e-3 * np.random.default_rng(seed).normal(size=(1800, 1))
    return (X[groups] + noise, y[groups]), {"groups": groups}


def surveyed(seed):
    weight = np.random.default_rng(seed + 999).lognormal(size=1000)
    return draw(1000, seed), {"sample_weight": weight}


@pytest.mark.parametrize("sample", [independent, copied, grouped, surveyed])
def test_the_risk_is_exceeded_as_rarely_as_stated(sample):
    # A low confidence lets 100 fits show a bound that is too loose, or too strict.
    model, outcomes = AbstainingClassifier(HEAD, max_risk=0.1, confidence=0.8), []
    for seed in range(100):
        rows, params = sample(seed)
        outcomes.append(truth(model.fit(*rows, **params)))
    share, risk = np.array(outcomes)[:, :, 0].T
    assert 0.02 <= np.mean(risk > 0.1) <= 0.24
    assert share.mean() > 0.5


def test_it_answers_as_much_as_mapie():
    control = pytest.importorskip("mapie.risk_control")
    shares = []
    for seed in range(10):
        X, y = draw(1500, seed)
        sure = HEAD.predict_proba(X).max(axis=1)
        peer = control.BinaryClassificationController(
            lambda rows: np.c_[1 - rows, rows], "precision", 0.95, 0.95
        ).calibrate(sure, 1 * (HEAD.predict(X) == y))
        model = AbstainingClassifier(HEAD, max_risk=0.05, confidence=0.95).fit(X, y)
        shares.append(
            [model.coverage_, np.mean(sure >= (peer.best_predict_param or 2))]
        )
    ours, theirs = np.mean(shares, axis=0)
    assert ours >= theirs > 0.3


def test_a_flawless_record_needs_the_rows_of_the_exact_test():
    X = np.linspace(5, 9, 59)[:, None] * (-1) ** np.arange(59)[:, None]
    model = AbstainingClassifier(HEAD, max_risk=0.05, confidence=0.95)
    assert 0.95**59 < 0.05 < 0.95**58
    assert model.fit(X, HEAD.predict(X)).coverage_ == 1
    for rows in (X[1:], X[1:].repeat(3, axis=0)):
        with pytest.warns(
            UserWarning, match="confidence=0.95.*count as 58 independent"
        ):
            assert model.fit(rows, HEAD.predict(rows)).predict_abstain(X).all()


@given(st.integers(0, 999), st.booleans(), st.sampled_from([1e-3, 1, 20]))
def test_a_weight_is_a_group_of_copies_at_any_scale(seed, by_class, scale):
    (X, y), weight = draw(400, seed), np.random.default_rng(seed).integers(4, size=400)
    model = AbstainingClassifier(HEAD, max_risk=0.12, confidence=0.9, by_class=by_class)
    rows = np.arange(400).repeat(weight)
    expected = model.fit(X[rows], y[rows], groups=rows).threshold_
    assert_allclose(model.fit(X, y, scale * weight).threshold_, expected)


def test_rows_that_are_equal_by_chance_count_in_full():
    X, y = draw(3000, 0)
    model = AbstainingClassifier(HEAD, max_risk=0.05, confidence=0.95)
    # A column that the head does not read makes the rows distinct.
    distinct = np.c_[X.round(), X]
    expected = model.fit(distinct, y).coverage_
    assert model.fit(X.round(), y).coverage_ == expected > 0


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_by_class_protects_a_rare_class(confidence):
    plain = AbstainingClassifier(HEAD, max_risk=0.05, confidence=confidence)
    assert truth(plain.fit(*draw(8000, 0, -6)), -6)[1][2] > 0.5
    model = plain.set_params(by_class=True)
    outcomes = np.array([truth(model.fit(*draw(20_000, s, -6)), -6) for s in range(20)])
    shares, risks = outcomes[:, 0], outcomes[:, 1, 1:].max(axis=1)
    if confidence is None:
        assert risks.mean() == pytest.approx(0.05, abs=0.015)
    else:
        assert np.mean(risks > 0.05) <= 0.1
    assert (shares.mean(axis=0) > 0.25).all()


def test_by_class_answers_the_share_in_each_class():
    X, y = draw(20_000, 0, -6)
    model = AbstainingClassifier(HEAD, coverage=0.8)
    assert truth(model.fit(X, y), -6)[0][2] < 0.4
    shares = truth(model.set_params(by_class=True).fit(X, y), -6)[0]
    assert shares[1:].min() == pytest.approx(0.8, abs=0.03)


def test_by_class_takes_any_labels_and_names_the_class_that_fails():
    (X, y), names = draw(8000, 0, -6), np.array(["benign", "malign"])
    head = FrozenEstimator(ReadsLogOdds().fit(X, names))
    model = AbstainingClassifier(head, max_risk=0.05, by_class=True)
    coded = AbstainingClassifier(HEAD, max_risk=0.05, by_class=True).fit(X, y)
    model.fit(X, pd.Series(names[y]))
    assert_array_equal(model.predict_abstain(X), coded.predict_abstain(X))
    with pytest.warns(UserWarning, match="of the class 'malign'"):
        assert not model.fit(X[:200], names[y[:200]]).target_met_
