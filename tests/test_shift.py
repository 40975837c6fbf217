import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from skcredal.shift import adjust_to_prior, estimate_prior

SOURCE, TARGET = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.2, 0.7])
pytestmark = pytest.mark.filterwarnings("error")


def posterior(x, prior):
    joint = norm.pdf(x[:, None], [0, 2, 4]) * prior
    return joint / joint.sum(axis=1, keepdims=True)


def draw(n, prior, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(2 * rng.choice(3, n, p=prior))


def test_adjustment_is_bayes_rule():
    x = draw(50, TARGET)
    assert_allclose(
        adjust_to_prior(posterior(x, SOURCE), SOURCE, TARGET), posterior(x, TARGET)
    )
    assert_allclose(adjust_to_prior([0.5], [0.5, 0.5], [0.8, 0.2]), [[0.8, 0.2]])


@given(
    st.integers(0, 999), st.sampled_from([(0.1, 0.2, 0.7), (0, 0.5, 0.5), (1, 0, 0)])
)
def test_estimate_equals_em_with_weights_as_repeats(seed, target):
    proba, weight = posterior(draw(60, target, seed), SOURCE), np.arange(60) % 3
    prior = SOURCE
    for _ in range(1500):
        joint = proba.repeat(weight, axis=0) * prior / SOURCE
        prior = np.mean(joint / joint.sum(axis=1, keepdims=True), axis=0)
    assert_allclose(
        estimate_prior(proba, SOURCE, sample_weight=weight), prior, atol=1e-3
    )


def test_estimate_finds_the_truth_or_keeps_the_source():
    assert_allclose(
        estimate_prior(posterior(draw(20_000, TARGET), SOURCE), SOURCE),
        TARGET,
        atol=0.015,
    )
    assert_allclose(estimate_prior([SOURCE] * 9, SOURCE), SOURCE, atol=1e-4)


@pytest.mark.parametrize(
    ("proba", "source", "target", "message"),
    [
        ([[0.5, 0.5]], SOURCE, SOURCE, r"\(3,\).*2 classes"),
        ([[0.5, 0.5]], [30, 70], [0.5, 0.5], "Divide counts"),
        ([[0.5, 0.5]], [0.5, 0.5], [np.nan, 1], "non-negative"),
        ([[0.5, 0.5]], [1, 0], [0.5, 0.5], "0 for column 1"),
        ([[0.5, 0.5], [1, 0]], [0.5, 0.5], [0, 1], "Row 1"),
        ([[3, -2]], [0.5, 0.5], [0.5, 0.5], "logits"),
    ],
)
def test_refused(proba, source, target, message):
    with pytest.raises(ValueError, match=message):
        adjust_to_prior(proba, source, target)


def test_pseudo_rows_are_added_to_the_counts():
    proba = np.eye(3)[[0, 0, 0, 1]]
    estimate = estimate_prior(proba, [0.2, 0.3, 0.5], alpha=1)
    assert_allclose(estimate, np.array([4, 2, 1]) / 7, atol=1e-6)


@given(st.permutations(range(3)), st.permutations(range(3)))
def test_priors_and_columns_are_read_by_name(columns, entries):
    proba = posterior(draw(50, TARGET), SOURCE)
    frame = pd.DataFrame(proba, columns=list("abc")).iloc[:, columns]
    source, target = (pd.Series(p, list("abc")).iloc[entries] for p in (SOURCE, TARGET))
    expected = adjust_to_prior(proba, SOURCE, TARGET)
    assert_allclose(adjust_to_prior(proba, source, dict(target)), expected)
    assert_allclose(adjust_to_prior(frame, source, target), expected[:, columns])
    assert_allclose(
        estimate_prior(frame, source), estimate_prior(proba, SOURCE)[columns], atol=1e-6
    )
    with pytest.raises(ValueError, match="a share for each column"):
        estimate_prior(frame.rename(columns={"a": "d"}), source)
