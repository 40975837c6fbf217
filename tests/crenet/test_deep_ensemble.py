"""The variants of the plain deep ensemble."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy, gmean

from skcredal import predict_uncertainty
from skcredal.crenet import DeepEnsembleClassifier


def fit(blobs, n_members=3, **options):
    model = DeepEnsembleClassifier(n_members, max_epochs=20, device="cpu", **options)
    return model.set_params(random_state=0).fit(*blobs)


@torch.no_grad()
def member_proba(model, X):
    network = model.nets_[0].module_
    (logits,) = network(network.to_input(np.tile(X, (model.n_members, 1))))
    return softmax(logits.numpy(), axis=2)


@pytest.mark.parametrize(
    ("combine", "average"), [("mean", np.mean), ("product", gmean)]
)
def test_outputs_follow_from_the_members(blobs, combine, average):
    model = fit(blobs, combine=combine)
    X = 2 * blobs[0]
    members = member_proba(model, X)
    proba = average(members, axis=0)
    proba /= proba.sum(axis=1, keepdims=True)
    assert_allclose(model.predict_proba(X), proba)

    points = np.concatenate([members, proba[None]])
    envelope = np.dstack([points.min(axis=0), points.max(axis=0)])
    assert_allclose(model.predict_interval(X), envelope, atol=1e-12)

    total, aleatoric, epistemic = predict_uncertainty(model, X)
    mixture = members.mean(axis=0)
    assert_allclose(total, entropy(mixture, base=2, axis=1))
    divergence = entropy(members, mixture[None], base=2, axis=2).mean(axis=0)
    assert_allclose(epistemic, divergence, atol=1e-12)
    assert_allclose(aleatoric + epistemic, total)
    assert_allclose(model.score_samples(X), -epistemic)
    assert_allclose(model.epistemic_, -model.score_samples(blobs[0]))


def test_other_measures_describe_the_credal_set(blobs):
    model, X = fit(blobs), blobs[0]
    for measure in ("entropy", "hartley"):
        expected = model.predict_credal_set(X).uncertainty(measure)
        assert_allclose(model.predict_uncertainty(X, measure), expected)
    with pytest.raises(ValueError, match="mutual_information.*'variance'"):
        model.predict_uncertainty(X, "variance")


def test_robust_loss_is_plain_when_it_takes_every_row(blobs):
    plain, whole, half = (
        fit(blobs, delta=delta).predict_proba(blobs[0]) for delta in (None, 1.0, 0.5)
    )
    assert_allclose(whole, plain, atol=1e-7)
    assert not np.allclose(half, plain, atol=1e-3)


@pytest.mark.parametrize("module", [None, torch.nn.Tanh])
def test_monte_carlo_dropout(blobs, module):
    X = blobs[0]
    state = torch.get_rng_state()
    assert_allclose(fit(blobs, 1, module=module, dropout=0.2).epistemic_, 0, atol=1e-12)
    model = fit(blobs, 1, module=module, dropout=0.2, n_dropout_samples=20)
    assert model.epistemic_.min() > 0
    assert torch.equal(torch.get_rng_state(), state)
    proba = model.predict_proba(X)
    assert_allclose(model.predict_proba(X[5:6]), proba[5:6])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), proba)


def test_dropout_samples_need_dropout(blobs):
    with pytest.raises(ValueError, match="dropout above 0"):
        fit(blobs, n_dropout_samples=5)
