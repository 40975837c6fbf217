import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import skcredal as sc
from skcredal import AbstainingClassifier
from tests.estimators import logistic
from tests.scores import make_logits

X, Y = make_logits(3000)
X_NEW, Y_NEW = make_logits(8000, seed=1)
SETTINGS = [
    (logistic(), "total"),
    (LinearSVC(), "margin"),
    (FrozenEstimator(logistic().fit(*make_logits(seed=2))), "confidence"),
    (sc.CredalEnsembleClassifier(logistic(), random_state=0), "total"),
]


@pytest.mark.parametrize(("base", "uncertainty"), SETTINGS)
def test_targets_hold_on_new_rows(base, uncertainty):
    model = AbstainingClassifier(base, uncertainty=uncertainty).fit(X, Y)
    assert np.mean(~model.predict_abstain(X_NEW)) == pytest.approx(0.9, abs=0.02)
    answered = ~model.set_params(max_risk=0.15).fit(X, Y).predict_abstain(X_NEW)
    assert model.target_met_
    assert 1 - model.score(X_NEW[answered], Y_NEW[answered]) == pytest.approx(
        0.15, abs=0.025
    )
    assert answered.mean() == pytest.approx(model.coverage_, abs=0.03)


def test_cut_off_is_learnt_out_of_fold():
    memoriser = KNeighborsClassifier(25, weights="distance")
    model = AbstainingClassifier(memoriser, coverage=0.5).fit(X, Y)
    assert model.predict_abstain(X_NEW[:4000]).mean() == pytest.approx(0.5, abs=0.04)


def clusters(seed, n_columns, noise):
    rng, y = np.random.default_rng(seed), np.arange(2000) % 10
    centres = rng.normal(size=(10, n_columns))
    return normalize(centres[y] + noise * rng.normal(size=(2000, n_columns))), y


@pytest.mark.parametrize(
    ("base", "cv", "shape"),
    [
        (LogisticRegression(), 5, (64, 2.7)),
        (LogisticRegression(), ShuffleSplit(3, test_size=0.4, random_state=0), (8, 1)),
        (KNeighborsClassifier(30), 5, (8, 0.7)),
        (KNeighborsClassifier(30, weights="distance"), 5, (8, 0.7)),
    ],
)
def test_cut_off_suits_the_refitted_model(base, cv, shape):
    # Each of these grows much more confident with rows, and the last memorises them.
    shares = []
    for seed in range(6):
        rows, y = clusters(seed, *shape)
        model = AbstainingClassifier(base, coverage=0.5, cv=cv).fit(rows[:500], y[:500])
        shares.append(np.mean(~model.predict_abstain(rows[500:])))
    assert np.mean(shares) == pytest.approx(0.5, abs=0.03)


def test_a_precomputed_kernel_with_folds_in_time_order():
    rows, y, cv = X[:300], Y[:300], TimeSeriesSplit(3)
    on_rows = AbstainingClassifier(SVC(kernel="linear"), cv=cv).fit(rows, y)
    on_kernel = AbstainingClassifier(SVC(kernel="precomputed"), cv=cv)
    assert on_kernel.fit(rows @ rows.T, y).threshold_ == pytest.approx(
        on_rows.threshold_
    )


def test_novelty_withholds_far_rows():
    base = sc.DistanceAwareClassifier(logistic(), random_state=0)
    model = AbstainingClassifier(base, uncertainty="novelty", cv=2).fit(X, Y)
    assert model.predict_abstain(X_NEW[:2000]).mean() == pytest.approx(0.1, abs=0.03)
    assert model.predict_abstain(X_NEW[:50] + 100).all()


def test_targets_that_cannot_be_met_say_so():
    with pytest.warns(UserWarning, match="max_risk=0.01 cannot be met"):
        model = AbstainingClassifier(logistic(), max_risk=0.01).fit(X, Y_NEW[:3000])
    assert not model.target_met_
    assert model.predict_abstain(X).all()
    with pytest.warns(UserWarning, match="coverage=0.5 cannot be met.*100.0%"):
        model = AbstainingClassifier(DecisionTreeClassifier(), coverage=0.5).fit(X, Y)
    assert not model.target_met_


def test_through_a_pipeline_and_a_search():
    inner = AbstainingClassifier(
        sc.CredalEnsembleClassifier(logistic(), random_state=0),
        uncertainty="epistemic",
        measure="hartley",
    )
    search = GridSearchCV(make_pipeline(StandardScaler(), inner), {}, cv=2).fit(
        X[:200], Y[:200]
    )
    hartley = sc.predict_uncertainty(search, X, "hartley").epistemic
    assert_array_equal(
        sc.predict_abstain(search, X), hartley > search.best_estimator_[-1].threshold_
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_risk": 0.1, "coverage": 0.5}, "not both"),
        ({"confidence": 0.9}, "Give max_risk too"),
        ({"uncertainty": "novelty"}, "DistanceAwareClassifier"),
        ({"coverage": 90}, r"\(0.0, 1.0\]"),
        ({"uncertainty": "epistemic"}, "needs a credal classifier"),
        ({"measure": "hartley"}, "needs a credal classifier"),
    ],
)
def test_refused(options, message):
    with pytest.raises(ValueError, match=message):
        AbstainingClassifier(logistic(), **options).fit(X, Y)


def test_bare_scores_abstain_as_their_classifier_does():
    head = FrozenEstimator(logistic().fit(*make_logits(seed=2)))
    names, proba = np.array(["ant", "bee", "cat"]), head.predict_proba(X)
    expected = AbstainingClassifier(head, max_risk=0.15).fit(X, Y).predict_abstain(X)
    frame = pd.DataFrame(proba, columns=names)
    for kind, scores, later in [
        ("probabilities", proba, proba),
        ("logits", np.log(proba), np.log(proba)),
        ("probabilities", frame[names[[1, 2, 0]]], frame[names[::-1]]),
    ]:
        model = AbstainingClassifier(kind, max_risk=0.15).fit(scores, names[Y])
        assert_array_equal(model.predict_abstain(later), expected)
        assert_array_equal(model.predict(later), names[head.predict(X)])
