"""Maps that end in a softmax, each against a general optimiser of its definition."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import skcredal as sc
from skcredal._utils.mixture import mixture_weights
from tests.scores import make_logits


def skewed(n, K):
    logits, y = make_logits(n, K)
    rng = np.random.default_rng(1)
    return logits @ (np.eye(K) + 0.2 * rng.normal(size=(K, K))) + rng.normal(size=K), y


def summed_loss(logits, y):
    return -log_softmax(logits, axis=1)[np.arange(len(y)), y].sum()


@pytest.mark.parametrize(("n", "K"), [(200, 2), (200, 4), (8000, 3)])
@pytest.mark.parametrize(
    ("cls", "penalty", "alpha"),
    [
        (sc.VectorScaling, "structured", 1.0),
        (sc.VectorScaling, None, 1.0),
        (sc.MatrixScaling, "structured", 0.3),
        (sc.MatrixScaling, "odir", 1.0),
    ],
)
def test_linear_maps(cls, penalty, alpha, n, K):
    logits, y = skewed(n, K)
    x = logits - logits.mean(axis=1, keepdims=True) if K == 2 else logits
    if penalty == "odir":
        x = log_softmax(logits, axis=1)
    elif penalty == "structured":
        x = log_softmax(
            logits / sc.TemperatureScaling("logits").fit(logits, y).temperature_, axis=1
        )
    mask = 1 - np.eye(K) if cls is sc.MatrixScaling else np.zeros((K, K))

    def parts(theta):
        v, b, M = theta[:K], theta[K : 2 * K], theta[2 * K :].reshape(K, K) * mask
        cost = K * (v @ v * (penalty == "structured") + b @ b) + K * (K - 1) * np.sum(
            M**2
        )
        return x @ (np.eye(K) + np.diag(v) + M).T + b, alpha * cost * (
            penalty is not None
        )

    def objective(theta):
        mapped, cost = parts(theta)
        return (summed_loss(mapped, y) + cost) / n

    best = minimize(objective, np.zeros(K * (K + 2)), tol=1e-7)
    model = cls("logits", penalty=penalty, alpha=alpha).fit(logits, y)
    assert_allclose(
        model.predict_proba(logits), softmax(parts(best.x)[0], axis=1), atol=1e-3
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_plain_matrix_scaling_is_logistic_regression(sign):
    logits, y = skewed(500, 4)
    expected = (
        LogisticRegression(C=1e9, tol=1e-9, max_iter=999)
        .fit(logits, y)
        .predict_proba(logits)
    )
    model = sc.MatrixScaling("logits", penalty=None).fit(sign * logits, y)
    assert_allclose(model.predict_proba(sign * logits), expected, atol=3e-3)


def test_matrix_scaling_refuses_too_many_classes_at_once():
    with pytest.raises(ValueError, match="limit of 2000 classes.*VectorScaling"):
        sc.MatrixScaling(LogisticRegression()).fit(np.zeros((2001, 1)), np.arange(2001))


def test_mixture_weights_equal_cvxpy():
    rng = np.random.default_rng(0)
    likelihood, weight = (
        rng.uniform(size=(80, 5)) * [1, 1, 1, 0.9, 0.5],
        rng.uniform(1, 2, 80),
    )
    w = cp.Variable(5)
    objective = weight @ cp.log(likelihood @ w) + 0.01 * cp.sum(cp.log(w))
    cp.Problem(cp.Maximize(objective), [cp.sum(w) == 1]).solve(solver="CLARABEL")
    assert_allclose(mixture_weights(likelihood, weight, 0.01)[0], w.value, atol=1e-4)


def test_ensemble_temperature_finds_label_noise():
    logits, y = make_logits(3000, 4, temperature=0.5)
    y[:600] = np.random.default_rng(1).integers(0, 4, 600)

    def mapped(theta):
        w = softmax(theta[1:])
        return (
            w[0] * softmax(logits / np.exp(theta[0]), axis=1)
            + w[1] * softmax(logits, axis=1)
            + w[2] / 4
        )

    best = minimize(
        lambda theta: -np.log(mapped(theta)[np.arange(3000), y]).mean(), [-0.7, 2, 0, 0]
    )
    model = sc.EnsembleTemperatureScaling("logits").fit(logits, y)
    assert log_loss(y, model.predict_proba(logits)) == pytest.approx(best.fun, abs=2e-5)
    assert model.weights_[2] > 0.05


def test_binwise_temperature():
    logits, y = make_logits(900, 4)
    logits *= np.abs(logits).max(axis=1, keepdims=True) / 4
    model = sc.BinwiseTemperatureScaling("logits", n_bins=3).fit(logits, y)
    center = np.log(sc.TemperatureScaling("logits").fit(logits, y).temperature_)
    for rows in np.split(np.argsort(softmax(logits, axis=1).max(axis=1)), 3):
        best = minimize_scalar(
            lambda u, rows=rows: (
                summed_loss(logits[rows] / np.exp(u), y[rows]) + 8 * (u - center) ** 2
            )
        )
        expected = softmax(logits[rows] / np.exp(best.x), axis=1)
        assert_allclose(model.predict_proba(logits[rows]), expected, atol=1e-6)
    assert model.temperatures_[2] > 1.1 * model.temperatures_[0]
