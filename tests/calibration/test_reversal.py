"""No calibrator turns a classifier upside down because of how the folds fell."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_digits, load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import (
    LeaveOneGroupOut,
    LeaveOneOut,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import normalize
from sklearn.tree import DecisionTreeClassifier

import skcredal as sc
from skcredal.calibration._uncalibrated import Uncalibrated
from tests.estimators import CALIBRATORS, name_of, seeded
from tests.scores import EchoLogits, make_logits, make_votes

pytestmark = pytest.mark.filterwarnings("error")
every_calibrator = pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
# The weak scores of `patients` all fall into one of its bins.
WIDE_BINS = sc.HistogramBinning
# The AUC that a map of few bins loses to ties, beyond what the others may lose.
TIES = {sc.BayesianBinning: 0.03}


def auc(model, X, y):
    proba = model.predict_proba(X)
    return np.mean([roc_auc_score(y == k, p) for k, p in enumerate(proba.T)])


def patients(n_patients, n_classes, seed):
    """Return rows in groups of one label, on which a logistic model is timid."""
    group = np.arange(n_patients).repeat(8)
    y = group % n_classes
    X = np.random.default_rng(seed).normal(size=(len(y), 12))
    return normalize(X + 1.5 * np.eye(12)[y] + 8), y, group


def eras(n_classes, seed=0):
    """Return rows whose first column tells the label, but otherwise in the last era."""
    rng = np.random.default_rng(seed)
    y = np.arange(600) % n_classes
    is_late = np.arange(600) >= 300
    X = rng.normal(size=(600, n_classes))
    X += np.where(is_late[:, None], -0.8, 2.0) * np.eye(n_classes)[y]
    return X, y


@given(st.integers(0, 1000), st.integers(2, 4))
def test_ranking_is_the_weighted_auc_of_each_class(seed, n_classes):
    votes, y = make_votes(60, n_classes, seed=seed)
    weight = np.random.default_rng(seed).uniform(0.5, 2, 60)
    rows = Uncalibrated("probabilities")._fit(votes, y, weight, {})
    expected = [
        roc_auc_score(y == k, column, sample_weight=weight)
        for k, column in enumerate(votes.T)
    ]
    assert_allclose(Ranking.of(rows).lifts + 0.5, expected, atol=1e-12)


@every_calibrator
@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_label_a_group(cls, n_classes):
    (X, y, group), new = patients(6, n_classes, 0), patients(150, n_classes, 1)[:2]
    base = LogisticRegression(C=0.3, solver="newton-cholesky")
    model = seeded(cls(base, cv=LeaveOneGroupOut()))
    with pytest.warns(UserWarning, match="shifted .* cv=StratifiedKFold") as caught:
        model.fit(X, y, groups=group)
    assert len(caught) == 1
    least = 0.5 if cls is WIDE_BINS else auc(model.estimator_, *new) - 0.06
    assert auc(model, *new) >= least - TIES.get(cls, 0)


@pytest.mark.parametrize("ensemble", [False, True])
@pytest.mark.parametrize(
    "base", [LogisticRegression(C=0.01), RidgeClassifier(100)], ids=["logit", "margin"]
)
@pytest.mark.parametrize("method", ["auto", "predict_proba"])
def test_without_the_offsets_the_map_is_as_good_as_on_new_rows(base, method, ensemble):
    if method != "auto" and not hasattr(base, method):
        return
    (X, y, _), (X_new, y_new, _) = patients(8, 2, 0), patients(200, 2, 1)
    model = sc.PlattScaling(base, cv=LeaveOneOut(), response_method=method)
    with pytest.warns(UserWarning, match="shifted"):
        model.set_params(ensemble=ensemble).fit(X, y)
    (fitted,) = model.estimators_ if ensemble else [model.estimator_]
    ideal = sc.PlattScaling(FrozenEstimator(fitted)).fit(X_new, y_new)
    loss, least = (log_loss(y_new, m.predict_proba(X_new)) for m in (model, ideal))
    assert loss < least + 0.03 < np.log(2) - 0.1


def test_removing_offsets_does_not_leak_the_labels_of_noise():
    X, y = np.random.default_rng(0).normal(size=(100, 5)), np.arange(100) // 10 % 2
    model = sc.PlattScaling(
        DecisionTreeClassifier(random_state=0), cv=LeaveOneGroupOut()
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y, groups=np.arange(100) // 10)
    assert np.abs(model.predict_proba(X) - 0.5).max() < 0.1


@every_calibrator
@pytest.mark.parametrize("n_classes", [2, 3])
def test_rows_in_time_order(cls, n_classes):
    X, y = eras(n_classes)
    model = seeded(cls(LogisticRegression(solver="newton-cholesky"), cv=2))
    with pytest.warns(UserWarning, match="time order.*TimeSeriesSplit") as caught:
        model.fit(X, y)
    assert len(caught) == 1
    assert auc(model, X, y) > auc(model.estimator_, X, y) - 0.03 - TIES.get(cls, 0)


def test_folds_that_disagree_warn_even_if_the_pool_looks_fine():
    X, y = eras(2)
    X[300:] = np.random.default_rng(1).normal(size=(300, 2))
    with pytest.warns(UserWarning, match="folds disagree"):
        sc.PlattScaling(EchoLogits(), cv=2).fit(X, y)


@every_calibrator
def test_a_model_of_noise_is_flattened_but_not_reversed(cls):
    rng = np.random.default_rng(3)
    z, y = 2 * rng.normal(size=400), (rng.random(400) < 0.3).astype(int)
    z = np.where(roc_auc_score(y, z) < 0.5, z, -z)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no more than chance")
        model = seeded(cls(EchoLogits())).fit(z[:, None], y)
    proba = model.predict_proba(z[:, None])[:, 1]
    assert roc_auc_score(z > np.median(z), proba) > 0.95
    assert log_loss(y, proba) < 0.72 < log_loss(y, expit(z))


def test_one_reversed_class_is_mended_and_the_others_keep_their_maps():
    logits, y = make_logits(2000, 4)
    logits[:, 3] = np.random.default_rng(0).normal(size=2000) - 3 * (y == 3)
    y[(y == 3) & (np.arange(2000) % 10 > 0)] = 0
    with pytest.warns(UserWarning, match=r"classes \[3\] point away"):
        given = sc.PlattScaling("logits").fit(logits, y)
    wrapped = sc.PlattScaling(EchoLogits()).fit(logits, y)
    assert given.coef_[3] < 0 < wrapped.coef_[3]
    assert_allclose(wrapped.coef_[:3], given.coef_[:3], atol=0.03)


@every_calibrator
@pytest.mark.parametrize("is_frozen", [False, True])
def test_given_scores_are_never_reversed_in_silence(cls, is_frozen):
    logits, y = make_logits(200, 2)
    source = FrozenEstimator(EchoLogits().fit(logits, y)) if is_frozen else "logits"
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = seeded(cls(source)).fit(-logits, y)
    is_told = any("point away" in str(w.message) for w in caught)
    assert is_told or auc(model, -logits, y) <= 0.5


@pytest.mark.parametrize("load", [load_iris, load_digits])
@pytest.mark.parametrize("order", ["as given", "by label"])
def test_sorted_rows_raise_no_alarm(load, order):
    X, y = load(return_X_y=True)
    rows = np.argsort(y, kind="stable") if order == "by label" else slice(None)
    sc.PlattScaling(GaussianNB()).fit(X[rows], y[rows])


@pytest.mark.parametrize("signal", [0, 0.3, 3])
@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(3), StratifiedKFold(2)], ids=str)
def test_shuffled_rows_raise_no_alarm(signal, cv):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60 * 3 ** (seed % 3), 4))
        y = rng.random(len(X)) < expit(signal * X[:, 0] - 0.5)
        weight = rng.integers(5, 15, len(y)) if seed % 2 else None
        sc.PlattScaling(GaussianNB(), cv=cv).fit(X, y, weight)
