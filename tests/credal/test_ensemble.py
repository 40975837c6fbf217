import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skcredal import CredalEnsembleClassifier, CredalSet
from skcredal._utils.warnings import quiet
from tests.estimators import logistic
from tests.scores import make_logits

X, CODES = load_iris(return_X_y=True)
Y = np.array(["c", "a", "b"])[CODES]
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "ensemble",
    [
        RandomForestClassifier(23, random_state=0),
        make_pipeline(
            StandardScaler(), ExtraTreesClassifier(12, max_depth=4, random_state=0)
        ),
        BaggingClassifier(
            KNeighborsClassifier(1), 7, max_samples=4, max_features=2, random_state=0
        ),
        BaggingClassifier(LinearSVC(), 4, random_state=0),
        VotingClassifier(
            [("a", GaussianNB()), ("b", "drop"), ("c", logistic())],
            voting="soft",
            weights=[1, 5, 3],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Using the fractional")
def test_prediction_is_the_ensembles_own(ensemble, frozen):
    frame = pd.DataFrame(X, columns=list("abcd"))
    fitted = clone(ensemble).fit(frame, Y)
    model = CredalEnsembleClassifier(
        FrozenEstimator(fitted) if frozen else ensemble
    ).fit(frame, Y)
    assert_allclose(model.predict_proba(frame), fitted.predict_proba(frame), atol=1e-12)
    assert model.predict_credal_set(frame).contains(fitted.predict_proba(frame)).all()
    assert model.epistemic_.max() > 0
    if frozen:
        assert_allclose(model.epistemic_, -model.score_samples(frame))


@pytest.mark.parametrize(
    "base",
    [
        RandomForestClassifier(80),
        ExtraTreesClassifier(15),
        pytest.param(
            make_pipeline(
                StandardScaler(), BaggingClassifier(KNeighborsClassifier(1), 60)
            ),
            marks=pytest.mark.skipif(
                Version(sklearn.__version__) < Version("1.8"),
                reason="its bagging takes no weights around neighbours",
            ),
        ),
        KNeighborsClassifier(10, weights="distance"),
        GaussianNB(),
    ],
)
def test_training_rows_are_as_uncertain_as_new_ones(base):
    rows, y = make_logits(1200)
    weight = 1.0 * (np.arange(600) % 10 > 0)
    with quiet():
        model = CredalEnsembleClassifier(base, random_state=0).fit(
            rows[:600], y[:600], weight
        )
    new = model.predict_uncertainty(rows[600:])
    assert model.aleatoric_.mean() == pytest.approx(new.aleatoric.mean(), rel=0.2)
    assert model.epistemic_.mean() == pytest.approx(new.epistemic.mean(), rel=0.2)


def test_forests_take_missing_values_and_sparse_rows():
    forest = RandomForestClassifier(10, random_state=0)
    for data in (np.where(X > 6, np.nan, X), sparse.coo_matrix(X)):
        model = CredalEnsembleClassifier(forest).fit(data, Y)
        assert_allclose(
            model.predict_proba(data), model.estimators_[0].predict_proba(data)
        )


def test_fitted_models_in_a_list_are_kept_even_by_clone():
    narrow, wide = GaussianNB().fit(X[:100], Y[:100]), logistic().fit(X, Y)
    model = clone(
        CredalEnsembleClassifier([narrow, FrozenEstimator(wide), GaussianNB()])
    ).fit(X[::2], Y[::2])
    members = [
        np.insert(narrow.predict_proba(X), 1, 0, axis=1),
        wide.predict_proba(X),
        GaussianNB().fit(X[::2], Y[::2]).predict_proba(X),
    ]
    expected = CredalSet.from_members(np.stack(members, axis=1))
    assert_allclose(
        model.predict_interval(X),
        np.dstack([expected.lower, expected.upper]),
        atol=1e-12,
    )


@pytest.mark.parametrize("routing", [False, True])
def test_bootstrap_is_seeded_weighted_and_parallel(routing):
    with config_context(enable_metadata_routing=routing):
        model = CredalEnsembleClassifier(GaussianNB(), random_state=0)
        weight = np.array([1, 3, 0])[CODES]
        serial = model.fit(X, Y, weight).predict_interval(X)
        assert_array_equal(
            model.set_params(n_jobs=2).fit(X, Y, weight).predict_interval(X), serial
        )
    assert_array_equal(model.classes_, ["a", "c"])
    assert_array_equal(model.estimators_[0].class_count_, [150, 50])
    assert np.diff(serial).max() > 0


@pytest.mark.parametrize(
    "base", [RandomForestClassifier(), DecisionTreeClassifier(max_features=16)]
)
def test_trees_give_informative_sets(base):
    pixels, digit = load_digits(return_X_y=True)
    train = (np.arange(len(digit)) % 2 == 0) & (digit < 8)
    model = CredalEnsembleClassifier(base, random_state=0).fit(
        pixels[train], digit[train]
    )
    familiar = ~train & (digit < 8)
    assert np.mean(model.predict_set(pixels[familiar]).sum(axis=1) == 1) > 0.75
    assert roc_auc_score(digit[~train] < 8, model.score_samples(pixels[~train])) > 0.75


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        ([GaussianNB()], "two or more"),
        ([("a", GaussianNB()), ("b", GaussianNB())], "two or more classifiers"),
        (FrozenEstimator(GaussianNB().fit(X, Y)), "cannot be bootstrapped"),
        ([GaussianNB().fit(X[:100], Y[:100])] * 2, "unknown label 'b'"),
    ],
)
def test_refused(estimator, message):
    with pytest.raises(ValueError, match=message):
        CredalEnsembleClassifier(estimator).fit(X, Y)
