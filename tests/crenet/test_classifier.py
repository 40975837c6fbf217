"""The outputs of the Credal Deep Ensemble."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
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


def member_outputs(model, X):
    """Recompute each member's midpoints and radii in NumPy, from stored arrays."""
    state, design = model.nets_[0].module_.get_weights(), model._architecture
    z = (X - design.layout["centre"]) / design.layout["scale"]
    z = z.clip(design.layout["low"], design.layout["high"])
    numbers = z / np.sqrt(1 + (z / 3) ** 2) - design.layout["offset"]
    outputs = []
    for member in range(model.n_members):
        w = {
            name.removeprefix("backbone."): value[member]
            for name, value in state.items()
            if value.size
        }
        angles = w["numbers.frequency"][..., 0] * numbers[..., None]
        cosines = np.cos(angles + w["numbers.phase"][..., 0])
        embedded = np.einsum("jvc,njc->njv", w["numbers.weight"], cosines)
        units = np.hstack([numbers, embedded.reshape(len(X), -1)]) * w["scale"]
        for layer in range(2):
            units = units @ w[f"hidden.{layer}.weight"].T
            units = np.maximum(units + w[f"hidden.{layer}.bias"].T, 0)
        output = units @ w["head.weight"].T - w["head.mean"]
        output *= w["head.gain"] / np.sqrt(w["head.variance"] + 1e-5)
        midpoint, raw = np.hsplit(output + w["head.bias"], 2)
        midpoint = design.logit_factor * midpoint + design.logit_offsets
        outputs.append([midpoint, np.logaddexp(0, raw)])
    return np.swapaxes(outputs, 0, 1)


def moved_softmax(midpoints, shifts):
    """Give each class's probability when its logit alone is shifted."""
    moved = midpoints[..., None, :] + shifts[..., None, :] * np.eye(3)
    return softmax(moved, axis=-1).diagonal(axis1=-2, axis2=-1)


def reachable(lower, upper):
    return (
        np.maximum(lower, 1 - upper.sum(axis=1, keepdims=True) + upper),
        np.minimum(upper, 1 - lower.sum(axis=1, keepdims=True) + lower),
    )


def test_outputs_follow_from_the_members(model, X_new):
    midpoints, radii = member_outputs(model, X_new)
    lowers, uppers = moved_softmax(midpoints, -radii), moved_softmax(midpoints, radii)
    odds, spread = logit(softmax(midpoints, axis=2)), model._architecture.spread
    deviation = np.sqrt((odds.var(axis=0, ddof=1) + spread["mean_variance"]) / 2)
    half = np.minimum(spread["n_deviations"] * deviation, spread["widest"])
    mean = odds.mean(axis=0)
    extended = mean * (1 + spread["outward"] * abs(mean))
    low = expit(np.minimum(mean, extended) - half)
    high = expit(np.maximum(mean, extended) + half)
    assert 0 < np.mean(low < lowers.min(axis=0)) < 1
    lower, upper = np.min([*lowers, low], axis=0), np.max([*uppers, high], axis=0)
    envelope = np.dstack(reachable(lower, upper))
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
