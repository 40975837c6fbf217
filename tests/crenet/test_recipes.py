"""What follows the built-in networks' training: the scaling, the choice, the spread."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks.true_probabilities import TASKS, measure
from skcredal.crenet import DeepEnsembleClassifier
from skcredal.crenet._training.hooks import fit_temperature


def fit_scaling(logits, y, share, totals):
    tensors = map(torch.from_numpy, (logits, y, share))
    w, offsets, losses = fit_temperature(*tensors, totals, np.zeros(2))
    return np.exp(w[0]), offsets, losses.numpy() @ share


def test_two_class_scaling_is_logistic_regression():
    rng = np.random.default_rng(0)
    score, weight = rng.normal(size=20_000), rng.random(20_000)
    y = (rng.logistic(size=20_000) < 2 * score - 3).astype(int)
    logits = np.column_stack([0 * score, score])
    factor, offsets, loss = fit_scaling(
        logits, y, weight / weight.sum(), np.bincount(y, weight)
    )
    expected = LogisticRegression(C=np.inf).fit(score[:, None], y, weight)
    assert_allclose(factor, expected.coef_[0], atol=0.02)
    assert_allclose(np.diff(offsets), expected.intercept_, atol=0.02)
    proba = softmax(factor * logits + offsets, axis=1)
    assert_allclose(loss, log_loss(y, proba, sample_weight=weight))


def test_scaling_stays_moderate_when_all_rows_are_right():
    y = np.repeat([0, 1, 2], [12, 6, 2])
    factor, offsets, _ = fit_scaling(
        5 * np.eye(3)[y], y, np.full(20, 0.05), np.bincount(y)
    )
    assert 1 < factor < 1.5
    assert np.abs(offsets).max() < 0.1


@pytest.mark.parametrize("recipe", ["smooth", "sharp"])
def test_noisy_labels_get_smooth_networks_and_clean_ones_sharp(recipe):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, size=(800, 4))
    noisy, checkered = rng.logistic(size=800) < X[:, 0], np.floor(X[:, :2]).sum(1) % 2
    y = noisy if recipe == "smooth" else checkered
    model = DeepEnsembleClassifier(2, device="cpu", random_state=0).fit(X, y)
    assert model._architecture.recipe == recipe


@pytest.mark.parametrize("task", ["linear", "rare positives"])
def test_intervals_hold_the_true_probability(task):
    (held, _), (published, _) = measure(TASKS[task], 500, seed=0)
    assert published < 0.8 < held


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_intervals_shrink_with_the_rows_and_still_hold(task):
    (_, wide), (held, narrow) = (measure(TASKS[task], n, 0)[0] for n in (500, 10_000))
    assert held >= 0.8
    assert narrow <= wide / 2
    assert narrow <= 0.15
