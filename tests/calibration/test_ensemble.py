"""Calibrators that keep the classifiers of their folds."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from sklearn.svm import SVC

import skcredal as sc
from skcredal.calibration import from_json
from tests.estimators import CALIBRATORS, build, logistic, name_of, seeded
from tests.scores import make_logits

X, Y = make_classification(120, 5, n_informative=3, n_classes=3, random_state=0)


def pooled(probabilities):
    return softmax(np.log(probabilities).mean(axis=0), axis=1)


@pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
def test_one_map_is_applied_to_each_fold_model(cls):
    model = seeded(cls(logistic(), cv=StratifiedKFold(2))).fit(X, Y)
    held_out = cross_val_predict(logistic(), X, Y, cv=2, method="decision_function")
    alone = seeded(cls("logits", cv=StratifiedKFold(2))).fit(held_out, Y)
    folds = [logistic().fit(X[a], Y[a]) for a, _ in StratifiedKFold(2).split(X, Y)]
    expected = pooled([alone.predict_proba(m.decision_function(X)) for m in folds])
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    assert_array_equal(model.predict(X), expected.argmax(axis=1))

    exported = from_json(model.to_json())
    parts = [exported.predict_proba(m.decision_function(X)) for m in model.estimators_]
    assert_allclose(pooled(parts), expected, atol=1e-6)


@pytest.mark.parametrize("y", [Y, Y == 1], ids=["three", "two"])
def test_rows_do_not_depend_on_their_batch_or_on_pickling(y):
    model = sc.VennAbers(GaussianNB(), ensemble=True).fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    for method in ("predict_proba", "predict_interval", "predict_one_vs_rest"):
        expected = getattr(model, method)(X)
        assert_allclose(getattr(copy, method)(X[7:8]), expected[7:8])
        with config_context(working_memory=0.02):
            assert_allclose(getattr(model, method)(X), expected)


def test_two_classes_against_the_rest_are_the_prediction():
    model = sc.PlattScaling(GaussianNB(), ensemble=True).fit(X, Y == 1)
    assert_allclose(model.predict_one_vs_rest(X), model.predict_proba(X))


def test_a_refit_leaves_only_the_models_that_were_asked_for():
    model = sc.PlattScaling(GaussianNB(), ensemble=True).fit(X, Y)
    assert len(model.estimators_) == 5
    assert not hasattr(model.set_params(ensemble=False).fit(X, Y), "estimators_")


@pytest.mark.parametrize(
    "source",
    [
        "logits",
        sc.TemperatureScaling("logits"),
        FrozenEstimator(GaussianNB().fit(*make_logits(seed=1))),
    ],
    ids=["scores", "chain", "frozen"],
)
def test_nothing_changes_without_a_classifier_to_fit(source):
    data = make_logits()
    plain, kept = (
        sc.PlattScaling(source, ensemble=e).fit(*data) for e in (False, True)
    )
    assert not hasattr(kept, "estimators_")
    assert kept.to_json() == plain.to_json()
    assert_array_equal(kept.predict_proba(data[0]), plain.predict_proba(data[0]))


@pytest.mark.parametrize(
    "model",
    [
        sc.VennAbers(logistic()),
        sc.GaussianProcessCalibration(logistic(), random_state=0),
        sc.TemperatureScaling(build(sc.CredalEnsembleClassifier)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_intervals_hold_the_prediction_and_keep_their_size(model):
    kept = clone(model).set_params(ensemble=True).fit(X, Y)
    bounds, proba = kept.predict_interval(X), kept.predict_proba(X)
    assert (bounds[..., 0] <= proba + 1e-12).all()
    assert (bounds[..., 1] >= proba - 1e-12).all()
    width = np.diff(
        clone(model).set_params(ensemble=False).fit(X, Y).predict_interval(X)
    ).mean()
    assert np.diff(bounds).mean() == pytest.approx(width, rel=0.25)


def test_equal_fold_models_give_the_intervals_of_one():
    split = np.arange(60), np.arange(60, 120)
    model = sc.VennAbers(
        build(sc.CredalEnsembleClassifier), cv=[split] * 2, ensemble=True
    )
    both = model.fit(X, Y).predict_interval(X)
    del model.estimators_[1]
    assert_allclose(both, model.predict_interval(X), atol=1e-12)


def test_a_plain_classifier_stays_plain():
    model = sc.PlattScaling(logistic(), ensemble=True).fit(X, Y)
    assert not hasattr(model, "predict_interval")


def test_a_fold_that_lacked_a_class_does_not_veto_it():
    far, y = np.r_[X, np.full((1, 5), 20)], np.r_[Y, 3]
    with pytest.warns(UserWarning, match="too few rows"):
        model = sc.TemperatureScaling(logistic(), ensemble=True).fit(far, y)
    assert [len(fold.classes_) for fold in model.estimators_] == [4] * 5
    assert model.predict(far[-1:]) == [3]


def test_fold_models_pick_their_own_columns_of_a_kernel():
    kernel = sc.PlattScaling(SVC(kernel="precomputed"), ensemble=True).fit(X @ X.T, Y)
    linear = sc.PlattScaling(SVC(kernel="linear"), ensemble=True).fit(X, Y)
    expected = linear.predict_proba(X[:9])
    assert_allclose(kernel.predict_proba(X[:9] @ X.T), expected, atol=1e-6)

    graph = sparse.csr_matrix(
        kneighbors_graph(X, 60, mode="distance", include_self=True)
    )
    models = KNeighborsClassifier(metric="precomputed"), KNeighborsClassifier()
    first, second = (sc.PlattScaling(model, ensemble=True) for model in models)

    first.fit(graph, Y)
    assert_allclose(first.predict_proba(graph), second.fit(X, Y).predict_proba(X))


@pytest.mark.parametrize("outer_keeps", [False, True])
def test_a_chain_exports_what_follows_the_fold_models(outer_keeps):
    inner = sc.TemperatureScaling(logistic(), cv=2, ensemble=not outer_keeps)
    model = sc.PlattScaling(inner, cv=2, ensemble=outer_keeps).fit(X, Y)
    exported = from_json(model.to_json())
    models = model.estimators_ if outer_keeps else [model.estimator_]
    parts = [exported.predict_proba(m.predict_proba(X)) for m in models]
    assert_allclose(pooled(parts), model.predict_proba(X))


@pytest.mark.parametrize("y", [Y, Y == 1], ids=["three", "two"])
@pytest.mark.parametrize("base", [logistic(), SVC()], ids=["proba", "margin"])
def test_the_uncalibrated_baseline_is_the_mean_of_the_fold_models(base, y):
    model = sc.PlattScaling(base).fit(X, y)
    margins = np.mean([m.decision_function(X) for m in model.estimators_], axis=0)
    assert_allclose(model.estimator_.decision_function(X), margins)
    assert hasattr(model.estimator_, "predict_proba") == hasattr(base, "predict_proba")
    assert (
        np.mean(model.estimator_.predict(X) == clone(base).fit(X, y).predict(X)) > 0.9
    )
