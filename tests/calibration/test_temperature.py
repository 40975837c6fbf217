import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.metrics import log_loss

from skcredal import TemperatureScaling
from tests.scores import make_logits, make_votes


def nll(logits, y, weight=None):
    return -np.average(
        log_softmax(logits, axis=1)[np.arange(len(y)), y], weights=weight
    )


@given(st.integers(0, 999), st.integers(2, 8), st.floats(-5, 5))
def test_temperature_minimises_the_log_loss_at_any_scale(seed, K, exponent):
    logits, y = make_logits(200, K, seed=seed)
    weight = np.random.default_rng(seed).uniform(0.5, 2, 200)
    best = minimize_scalar(lambda u: nll(logits / np.exp(u), y, weight), tol=1e-10)
    model = TemperatureScaling("logits").fit(logits * 10**exponent, y, weight)
    assert model.temperature_ == pytest.approx(np.exp(best.x) * 10**exponent, rel=1e-6)


def test_large_float32_scores_give_the_float64_temperature():
    logits, y = make_logits(22_000, 100)
    model = TemperatureScaling("logits").fit(logits.astype(np.float32), y)
    around = [
        nll(logits / (model.temperature_ * f), y) for f in (1 - 2e-5, 1, 1 + 2e-5)
    ]
    assert np.argmin(around) == 1


def test_floor_under_zeros_is_fitted_by_likelihood():
    votes, y = make_votes(2000, 5)
    best = minimize(lambda v: nll(np.log(votes + np.exp(v[0])) * v[1], y), [-2, 1])
    model = TemperatureScaling("probabilities").fit(votes, y)
    assert log_loss(y, model.predict_proba(votes)) == pytest.approx(best.fun, abs=1e-6)
    with np.errstate(divide="ignore"):
        logits = np.log(votes)
    from_logits = TemperatureScaling("logits").fit(logits, y).predict_proba(logits)
    assert_allclose(from_logits, model.predict_proba(votes), atol=1e-7)


def test_floor_of_large_scores_is_fitted_on_a_sample():
    votes, y = make_votes(30_000, 20, n_votes=20)
    small = TemperatureScaling("probabilities").fit(votes[:10_000], y[:10_000])
    large = TemperatureScaling("probabilities").fit(votes, y)
    assert log_loss(y, large.predict_proba(votes)) < 1e-3 + log_loss(
        y, small.predict_proba(votes)
    )


def test_a_new_zero_stays_below_the_other_scores():
    logits, y = make_logits()
    model = TemperatureScaling("probabilities").fit(softmax(logits, axis=1), y)
    zero, tiny, _ = model.predict_proba([[0, 1e-80, 1]])[0]
    assert 0 < zero < tiny


def test_separable_scores_get_platts_confidence():
    model = TemperatureScaling("logits").fit([3.0] * 5 + [-3.0] * 5, [1] * 5 + [0] * 5)
    assert model.predict_proba([3.0])[0, 1] == pytest.approx(11 / 12)


def test_scores_that_point_away_warn():
    logits, y = make_logits()
    with pytest.warns(UserWarning, match="point away"):
        model = TemperatureScaling("logits").fit(-logits, y)
    assert 0 < model.temperature_ < np.inf
    assert_allclose(model.predict_proba(-logits), 1 / 3, atol=1e-3)


def test_cifar100(load_data):
    data = load_data("logits_cifar100_resnet50")
    model = TemperatureScaling("logits").fit(data["logits_val"], data["y_val"])
    assert model.temperature_ == pytest.approx(1.052, abs=5e-4)
    loss = log_loss(data["y_test"], model.predict_proba(data["logits_test"]))
    assert loss == pytest.approx(0.9929, abs=5e-5)


def test_20news_with_exact_zeros(load_data):
    data = load_data("probs_20news_cleanlab")
    model = TemperatureScaling("probabilities").fit(data["probs"][::2], data["y"][::2])
    assert log_loss(data["y"][1::2], model.predict_proba(data["probs"][1::2])) < 0.33
