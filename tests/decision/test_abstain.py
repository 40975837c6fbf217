import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import skcredal as sc
from skcredal import AbstainingClassifier
from tests.estimators import logistic
from tests.scores import make_logits

X, Y = make_logits(3000)
X_NEW, Y_NEW = make_logits(20_000, seed=1)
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
