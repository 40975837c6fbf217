"""Synthetic scores whose right calibration is known."""

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin


def make_logits(n=300, K=3, temperature=2.0, seed=0):
    """Return logits that `temperature` would calibrate, and labels."""
    rng = np.random.default_rng(seed)
    true = 1.5 * rng.normal(size=(n, K))
    y = np.argmax(true + rng.gumbel(size=(n, K)), axis=1)
    return temperature * true, y


def make_proba(n=300, K=3, seed=0):
    logits, y = make_logits(n, K, seed=seed)
    return softmax(logits, axis=1), y


def make_votes(n=300, K=3, n_votes=5, seed=0):
    """Return shares of a few votes, with many exact zeros and ties, and labels."""
    logits, y = make_logits(n, K, temperature=1.5, seed=seed)
    votes = np.random.default_rng(seed).multinomial(n_votes, softmax(logits, axis=1))
    return votes / n_votes, y


class EchoLogits(ClassifierMixin, BaseEstimator):
    """A classifier whose scores are its input."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X

    def predict(self, X):
        return self.classes_[np.argmax(X, axis=1)]


class EchoProba(ClassifierMixin, BaseEstimator):
    fit, predict = EchoLogits.fit, EchoLogits.predict

    def predict_proba(self, X):
        return X


def make_weighted(design, n=300, seed=0):
    """Return labels, their true log-odds in the population, and survey weights."""
    rng = np.random.default_rng(seed)
    z = 2 * rng.normal(size=n)
    y = (z + rng.logistic(size=n) > 0).astype(int)
    if design == "subsampled":
        kept = (y == 1) | (rng.random(n) < 1 / 3.5)
        return y[kept], z[kept], np.where(y[kept], 1, 3.5)
    weight = {
        "plain": np.ones(n),
        "lognormal": rng.lognormal(size=n),
        "survey": rng.integers(200, 3000, n),
        "huge": 1e20 * rng.uniform(1, 5, n),
    }[design]
    return y, z, weight
