from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import skcredal as sc
from skcredal import predict_action
from tests.scores import make_logits

X, Y = make_logits(40)
NAMES = np.array(["ant", "bee", "cat"])
CREDAL = sc.CredalEnsembleClassifier(GaussianNB(), n_members=4, random_state=0)
SEARCH = GridSearchCV(make_pipeline(StandardScaler(), CREDAL), {}, cv=2)
MODEL = FrozenEstimator(SEARCH.fit(X, NAMES[Y]))


def corners(lower, upper):
    """List the vertices of a set of three classes: two are at a bound."""
    for free, ends in product(range(3), product((lower, upper), repeat=3)):
        point = np.diag(ends).copy()
        point[free] += 1 - point.sum()
        if lower[free] - 1e-12 <= point[free] <= upper[free] + 1e-12:
            yield point


@given(arrays(float, (4, 3), elements=st.integers(-5, 20)))
def test_each_rule_takes_its_cheapest_action(costs):
    rows, sets = X[:8], sc.predict_credal_set(MODEL, X[:8])
    at_corners = [
        np.array(list(corners(*bounds))) @ costs.T
        for bounds in zip(sets.lower, sets.upper, strict=True)
    ]
    for rule, values in {
        "expected": MODEL.predict_proba(rows) @ costs.T,
        "maximin": np.array([part.max(axis=0) for part in at_corners]),
        "maximax": np.array([part.min(axis=0) for part in at_corners]),
    }.items():
        action = predict_action(MODEL, rows, costs, rule=rule)
        assert_allclose(values[np.arange(8), action], values.min(axis=1), atol=1e-9)


def test_equal_mistakes_give_the_prediction_in_any_batch():
    with config_context(working_memory=0.001):
        action = predict_action(MODEL, X.tolist(), 1 - np.eye(3))
    assert_array_equal(NAMES[action], MODEL.predict(X))


def test_a_tie_goes_to_the_first_action():
    model = DummyClassifier().fit(X[:10], [0] * 7 + [1] * 3)
    for costs in ([[0, 7], [3, 0]], [[0.1, 0.1], [0, 1 / 3]], [[0, 1 / 3], [0.1, 0.1]]):
        assert not predict_action(model, X, costs).any()


@pytest.mark.parametrize("rule", ["expected", "maximin", "maximax"])
@pytest.mark.parametrize("huge", [1e12, 1e300, np.inf])
def test_a_prohibitive_cost_leaves_the_others_exact(rule, huge):
    costs = np.array([[0, 1, 2], [1, 0, 1.001], [1.5, 1, 0]])
    expected = predict_action(MODEL, X, costs, rule=rule)
    more = np.r_[[[huge] * 3], costs]
    assert_array_equal(predict_action(MODEL, X, more, rule=rule), expected + 1)
    sets = sc.predict_credal_set(MODEL, X)
    assert_array_equal(
        sets.undominated(more), np.c_[np.zeros(len(X)), sets.undominated(costs)]
    )


@pytest.mark.parametrize("huge", [1e15, np.inf])
@pytest.mark.filterwarnings("error")
def test_a_prohibitive_cost_counts_only_where_its_class_is_possible(huge):
    sets = sc.CredalSet(
        [[1, 0, 0], [0.1, 0.2, 0], [0.6, 0, 0.3]], [[1, 0, 0], [0.8, 0.9, 0.1], [1] * 3]
    )
    costs = [[1, 1, 1], [0, 0, huge]]
    assert sets.maximin(costs).tolist() == [1, 0, 0]
    assert sets.maximax(costs).tolist() == [1, 1, 0]
    assert sets.undominated(costs).tolist() == [[0, 1], [1, 1], [1, 0]]
    model = DummyClassifier().fit(X[:10], [0] * 3 + [1] * 7)
    # No action is safe in the first, and every action pays for a class in the second.
    for costs in ([[0, huge], [huge, 0]], [[huge, 1], [huge, 0]]):
        assert predict_action(model, X[:1], costs) == 1


def test_bare_scores_give_the_models_actions():
    costs, proba = np.array([[0, 1, 9], [1, 0, 1], [3, 1, 0]]), MODEL.predict_proba(X)
    expected = predict_action(MODEL, X, costs)
    named = pd.DataFrame(proba, columns=NAMES)[NAMES[[2, 0, 1]]]
    for kind, scores, table in [
        ("probabilities", proba, costs),
        ("logits", np.log(proba), costs),
        ("probabilities", named, pd.DataFrame(costs, columns=NAMES)),
    ]:
        assert_array_equal(predict_action(kind, scores, table), expected)
    assert predict_action("probabilities", [0.1, 0.3], [[0, 4], [1, 0]]).tolist() == [
        0,
        1,
    ]


def test_named_costs_are_read_by_name():
    costs = pd.DataFrame([[0, 1, 9], [1, 0, 1], [3, 1, 0]], columns=NAMES)
    assert_array_equal(
        predict_action(MODEL, X, costs[NAMES[::-1]]),
        predict_action(MODEL, X, costs.to_numpy()),
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"costs": np.eye(2)}, ValueError, r"\(n_actions, 3\)"),
        ({"costs": [[0, 1, np.nan]]}, ValueError, "NaN"),
        ({"costs": [[0, 1, -np.inf]]}, ValueError, "minus infinity"),
        ({"rule": "minimax"}, ValueError, "maximin"),
        ({"model": GaussianNB().fit(X, Y), "rule": "maximin"}, TypeError, "credal"),
        ({"model": LinearSVC().fit(X, Y)}, TypeError, "CalibratorCV"),
        ({"model": GaussianNB()}, NotFittedError, "not fitted"),
    ],
)
def test_refused(change, error, message):
    with pytest.raises(error, match=message):
        predict_action(**{"model": MODEL, "X": X, "costs": np.eye(3)} | change)
