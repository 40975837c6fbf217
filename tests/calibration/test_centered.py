"""CenteredScaling, on scores whose true probabilities are known and on real ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import skcredal as sc
from skcredal.calibration import from_json
from tests.scores import make_votes

pytestmark = pytest.mark.filterwarnings("ignore:The (calibration rows|classes)")


def biased_scores(n_rows, sizes, seed=0, bias=6.0):
    """Return scores with a bias for each class, labels, and the true probabilities."""
    rng, n_classes = np.random.default_rng(seed), len(sizes)
    y = rng.choice(n_classes, n_rows, p=np.divide(sizes, sum(sizes)))
    evidence = rng.normal(size=(n_rows, n_classes)) + 2.5 * np.eye(n_classes)[y]
    scores = 2 * evidence + bias * rng.normal(size=n_classes)
    truth = softmax(2.5 * evidence + np.log(sizes), axis=1)
    return scores + rng.normal(-20, 3, (n_rows, 1)), y, truth


def loss(y, proba):
    return log_loss(y, proba, labels=range(proba.shape[1]))


def top_few(scores, n_kept):
    return np.where(scores >= np.sort(scores)[:, [-n_kept]], scores, -np.inf)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_without_labels_the_weighted_column_means_are_subtracted(kind, n_classes):
    scores, y, _ = biased_scores(50, [1] * n_classes)
    X = scores if kind == "logits" else softmax(scores, axis=1)
    model = sc.CenteredScaling(kind).fit(X, sample_weight=y)
    expected = softmax(scores - np.average(scores, axis=0, weights=y), axis=1)
    assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    assert_array_equal(model.classes_, range(n_classes))
    assert_array_equal(
        from_json(model.to_json()).predict_proba(X), model.predict_proba(X)
    )


def test_without_labels_columns_are_named_by_classes_or_by_the_frame():
    scores = biased_scores(50, [1, 1, 1])[0]
    expected = np.array(list("cab"))[(scores - scores.mean(axis=0)).argmax(axis=1)]
    model = sc.CenteredScaling("logits", classes=list("cab"))
    assert_array_equal(model.fit(scores).predict(scores), expected)
    frame = pd.DataFrame(scores, columns=list("cab"))
    model.fit(frame[list("bac")])
    assert_array_equal(model.predict(frame), expected)


@pytest.mark.parametrize("method", ["decision_function", "predict_proba"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_frozen_classifier_needs_no_labels(n_classes, method):
    X, y, _ = biased_scores(60, [1] * n_classes)
    X = pd.DataFrame(X).add_prefix("x")
    frozen = FrozenEstimator(LogisticRegression(C=0.1).fit(X, y + 7))
    model = sc.CenteredScaling(frozen, response_method=method).fit(X)
    logs = frozen.predict_log_proba(X)
    assert_allclose(model.predict_proba(X), softmax(logs - logs.mean(axis=0), axis=1))
    assert_array_equal(model.classes_, frozen.classes_)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X.iloc[:, ::-1])


def test_what_cannot_be_fitted_without_labels_is_refused():
    scores, y, _ = biased_scores(20, [1, 1, 1])
    with pytest.raises(ValueError, match="requires y"):
        sc.CenteredScaling(LogisticRegression()).fit(scores)
    model = sc.CenteredScaling("logits").fit(scores, y)
    before = model.predict_proba(scores)
    with pytest.raises(ValueError, match="1 sample"):
        model.fit(scores[:1])
    with pytest.raises(ValueError, match="NaN"):
        model.fit(scores * np.nan)
    assert_array_equal(model.predict_proba(scores), before)


@pytest.mark.parametrize("sizes", [[1, 1], [20, 1], [1] * 8, [30, 9, 3, 1]])
@pytest.mark.parametrize("bias", [0, 6])
def test_many_labels_give_the_true_probabilities(sizes, bias):
    scores, y, truth = biased_scores(4000, sizes, bias=bias)
    proba = sc.CenteredScaling("logits").fit(scores, y).predict_proba(scores)
    assert np.abs(proba - truth).mean() < 0.005


def test_calibrated_scores_of_uneven_classes_keep_their_bias():
    _, y, truth = biased_scores(3000, [50, 5, 1])
    model = sc.CenteredScaling("probabilities").fit(truth[:300], y[:300])
    assert loss(y, model.predict_proba(truth)) < 1.05 * loss(y, truth)


@pytest.mark.parametrize("cls", [sc.CenteredScaling, sc.CalibratorCV])
@pytest.mark.parametrize("sizes", [[1, 1], np.ones(20), np.geomspace(20, 1, 12)])
def test_thirty_labels_suffice_even_for_classes_that_have_none(cls, sizes):
    scores, y, truth = biased_scores(2000, sizes)
    model = cls("logits", classes=range(len(sizes))).fit(scores[:30], y[:30])
    assert len(sizes) == 2 or len(set(y[:30])) < len(sizes)
    assert loss(y, model.predict_proba(scores)) < loss(y, truth) + 0.2


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 6), st.floats(-6, 6))
def test_neither_the_unit_of_scores_nor_a_rows_level_matters(seed, n_classes, power):
    scores, y, _ = biased_scores(40, [1] * n_classes, seed)
    model = sc.CenteredScaling("logits", classes=range(n_classes))
    expected = model.fit(scores, y).predict_proba(scores)
    moved = 10**power * log_softmax(scores, axis=1)
    assert_allclose(model.fit(moved, y).predict_proba(moved), expected, atol=1e-5)


@pytest.mark.parametrize("n_labels", [0, 30])
def test_scores_that_an_api_cut_off_lose_little(n_labels):
    scores, y, _ = biased_scores(1000, [1] * 10, bias=2)

    def fitted_loss(X):
        model = sc.CenteredScaling("logits", classes=range(10))
        model.fit(X[:n_labels], y[:n_labels]) if n_labels else model.fit(X)
        assert_array_equal(
            from_json(model.to_json()).predict_proba(X), model.predict_proba(X)
        )
        return loss(y, model.predict_proba(X))

    assert fitted_loss(top_few(scores, 5)) < fitted_loss(scores) + 0.15


@pytest.mark.parametrize("has_labels", [False, True])
def test_of_two_classes_a_missing_score_ranks_below_all_others(has_labels):
    scores, y, _ = biased_scores(200, [1, 1], bias=1)
    X = np.where(log_softmax(scores, axis=1) < -6, -np.inf, scores)
    model = sc.CenteredScaling("logits").fit(X, y if has_labels else None)
    proba = model.predict_proba(X)[:, 1]
    assert np.isinf(X).any(axis=0).all()
    assert (np.diff(proba[np.argsort(np.diff(scores)[:, 0])]) >= -1e-12).all()


def test_the_zeros_of_votes_are_small_probabilities():
    votes, y = make_votes()
    centred, plain = (
        loss(y, cls("probabilities").fit(votes, y).predict_proba(votes))
        for cls in (sc.CenteredScaling, sc.TemperatureScaling)
    )
    assert centred < 1.02 * plain


def test_constant_scores_give_the_classes_shares():
    scores, y = np.tile([3.0, -2.0, 0.1], (1000, 1)), np.repeat([0, 1, 2], [7, 2, 1])
    model = sc.CenteredScaling("logits").fit(scores, np.tile(y, 100))
    assert_allclose(model.predict_proba(scores[:1]), [[0.7, 0.2, 0.1]], atol=0.01)


@pytest.mark.parametrize("name", ["zeroshot_banking", "zeroshot_clinc"])
def test_real_scores_with_thirty_labels_match_centring_on_all_rows(load_data, name):
    data = load_data(name)
    scores, y = data["log_likelihoods"], data["y"]
    model = sc.CalibratorCV("logits", classes=range(12)).fit(scores[:30], y[:30])
    centred = softmax(scores - scores.mean(axis=0), axis=1)
    assert loss(y[30:], model.predict_proba(scores[30:])) < 1.2 * loss(y, centred)


def test_labels_that_rise_together_are_learnt_from_a_few_rows():
    scores, y, _ = biased_scores(2000, [1] * 10)
    # The rows of each class also raise the next label, and by nearly as much.
    scores += 4 * np.eye(10)[(y + 1) % 10]
    model = sc.CalibratorCV("logits", classes=range(10)).fit(scores[:45], y[:45])
    centred = sc.CenteredScaling("logits", classes=range(10)).fit(scores[:45], y[:45])
    proba = model.predict_proba(scores)
    assert model.best_name_ == "centroids"
    assert loss(y, proba) < 0.85 * loss(y, centred.predict_proba(scores))
    assert_array_equal(from_json(model.to_json()).predict_proba(scores), proba)
