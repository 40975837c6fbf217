"""Rows with known distributions."""

import numpy as np
import pytest


def gaussians(rng, n_rows, width, n_classes=3):
    y = rng.integers(n_classes, size=n_rows)
    return rng.normal(size=(n_rows, width)) + 3 * np.eye(n_classes, width)[y], y


def documents(rng, n_rows, topics=(0, 1, 2, 3)):
    """Make texts of which half the words are their topic's, with Zipf's frequencies."""
    y = rng.choice(topics, n_rows)
    words = rng.zipf(1.3, (n_rows, 16)).tolist()
    return [
        " ".join(f"t{topic}w{w}" if i % 2 else f"w{w}" for i, w in enumerate(row))
        for topic, row in zip(y, words, strict=True)
    ], y


def assert_uniform(novelty, tolerance=0.012):
    assert 0 <= novelty.min() <= novelty.max() <= 1
    rate = np.mean(novelty > 0.95)
    assert rate == pytest.approx(0.05, abs=tolerance), rate
    for level in (0.25, 0.5, 0.75):
        share = np.mean(novelty < level)
        assert share == pytest.approx(level, abs=4 * tolerance), (level, share)
