"""The outputs of the Credal Deep Ensemble."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss

from skcredal.crenet import CreNetClassifier


@pytest.fixture(scope="module")
def fitted(blobs):
    model = CreNetClassifier(3, max_epochs=20, distance_aware=False, random_state=0)
    return model.set_params(device="cpu").fit(*blobs)


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


@pytest.fixture(scope="module")
def X_new():
    return np.random.default_rng(0).normal(scale=6, size=(300, 4))


def member_bounds(model, X_train, X):
    """Recompute each member's intervals in NumPy, from the weights alone."""
    state = model.nets_[0].module_.get_weights()
    bounds = []
    for member in range(model.n_members):
        w = {name: value[member] for name, value in state.items() if value.size}
        units = (X - X_train.mean(axis=0)) / X_train.std(axis=0)
        for layer in range(2):
            units = units @ w[f"backbone.weights.{layer}"].T
            units = np.maximum(units + w[f"backbone.biases.{layer}"].T, 0)
        output = units @ w["head.weight"].T - w["head.mean"]
        output *= w["head.gain"] / np.sqrt(w["head.variance"] + 1e-5)
        midpoint, raw = np.hsplit(output + w["head.bias"], 2)
        shift = np.logaddexp(0, raw)[:, None] * np.eye(3)
        ends = [softmax(midpoint[:, None] + s, axis=2) for s in (-shift, shift)]
        bounds.append([end.diagonal(axis1=1, axis2=2) for end in ends])
    return np.swapaxes(bounds, 0, 1)


def reachable(lower, upper):
    return (
        np.maximum(lower, 1 - upper.sum(axis=1, keepdims=True) + upper),
        np.minimum(upper, 1 - lower.sum(axis=1, keepdims=True) + lower),
    )


def test_outputs_follow_from_the_members(model, blobs, X_new):
    lowers, uppers = member_bounds(model, blobs[0], X_new)
    envelope = np.dstack(reachable(lowers.min(axis=0), uppers.max(axis=0)))
    assert_allclose(model.predict_interval(X_new), envelope, atol=1e-9)

    lower, upper = reachable(lowers.mean(axis=0), uppers.mean(axis=0))
    model.set_params(credal_set="mean")
    assert_allclose(model.predict_interval(X_new), np.dstack([lower, upper]), atol=1e-9)

    share = (1 - lower.sum(axis=1)) / (upper - lower).sum(axis=1)
    proba = lower + share[:, None] * (upper - lower)
    assert_allclose(model.predict_proba(X_new), proba, atol=1e-9)

    rules = {"probability": proba, "maximin": lower, "maximax": upper}
    for decision, scores in rules.items():
        model.set_params(decision=decision, credal_set="envelope")
        assert_array_equal(model.predict(X_new), scores.argmax(axis=1))
    assert (lower.argmax(axis=1) != upper.argmax(axis=1)).any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_members", [1, 3])
def test_intervals_enclose_the_prediction(make, blobs, X_new, dtype, n_members):
    model = make(n_members=n_members, dtype=dtype).fit(*blobs)
    assert model.nets_[0].module_.head.weight.dtype == getattr(torch, dtype)
    proba = model.predict_proba(X_new)
    assert_allclose(proba.sum(axis=1), 1, atol=1e-12, rtol=0)
    assert model.predict_credal_set(X_new).contains(proba, tol=1e-12).all()


def test_training_scores_without_distances(model, blobs):
    _, aleatoric, epistemic = model.predict_uncertainty(blobs[0])
    assert_allclose(model.aleatoric_, aleatoric)
    assert_allclose(model.epistemic_, epistemic)
    assert_allclose(model.score_samples(blobs[0]), -epistemic)


@pytest.mark.parametrize("batch_norm", [True, False])
def test_a_rare_class_keeps_its_rate(make, batch_norm):
    X, y = make_classification(4000, weights=[0.97], flip_y=0, random_state=0)
    model = make(n_members=5, max_epochs="auto", batch_norm=batch_norm)
    model.fit(X[:1000], y[:1000])
    proba = model.predict_proba(X[1000:])[:, 1]
    assert proba.mean() == pytest.approx(y.mean(), abs=0.02)
    assert log_loss(y[1000:], proba) < log_loss(y, np.full(len(y), y.mean()))
