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
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import (
    LeaveOneGroupOut,
    LeaveOneOut,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import normalize

import skcredal as sc
from skcredal.calibration._core.reversal import skill
from skcredal.calibration._uncalibrated import Uncalibrated
from tests.estimators import CALIBRATORS, name_of, seeded
from tests.scores import EchoLogits, make_logits

pytestmark = pytest.mark.filterwarnings("error")
every_calibrator = pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
# The weak scores of `patients` all fall into one of its bins.
WIDE_BINS = sc.HistogramBinning
# The AUC that a map of few bins loses to ties, beyond what the others may lose.
TIES = {sc.BayesianBinning: 0.03, sc.IMaxBinning: 0.03}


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


@given(st.integers(0, 1000))
def test_skill_is_the_weighted_correlation_with_two_classes(seed):
    logits, y = make_logits(60, 2, seed=seed)
    weight = np.random.default_rng(seed).uniform(1, 2, 60)
    rows = Uncalibrated("logits")._fit(logits, y, weight, {})
    moments = np.cov(np.arcsinh(logits[:, 1] - logits[:, 0]), y, aweights=weight)
    assert skill(rows) == pytest.approx(
        moments[0, 1] / np.sqrt(np.diag(moments).prod())
    )


@every_calibrator
@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_label_a_group(cls, n_classes):
    (X, y, group), new = patients(6, n_classes, 0), patients(150, n_classes, 1)[:2]
    base = LogisticRegression(C=0.3, solver="newton-cholesky")
    model = seeded(cls(base, cv=LeaveOneGroupOut()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(point away|no more than chance)")
        model.fit(X, y, groups=group)
    least = 0.5 if cls is WIDE_BINS else auc(model.estimator_, *new) - 0.06
    assert auc(model, *new) >= least - TIES.get(cls, 0)


@pytest.mark.parametrize("cls", [sc.PlattScaling, sc.CalibratorCV], ids=name_of)
def test_leaving_one_out_of_a_timid_model_warns_and_keeps_its_ranking(cls):
    (X, y, _), new = patients(8, 2, 0), patients(200, 2, 1)[:2]
    model = cls(LogisticRegression(C=0.01), cv=LeaveOneOut(), ensemble=False)
    with pytest.warns(UserWarning, match="point away"):
        model.fit(X, y)
    assert auc(model, *new) == pytest.approx(auc(model.estimator_, *new), abs=1e-3)


@every_calibrator
@pytest.mark.parametrize("n_classes", [2, 3])
def test_rows_in_time_order_keep_the_ranking_without_a_warning(cls, n_classes):
    X, y = eras(n_classes)
    model = seeded(cls(LogisticRegression(solver="newton-cholesky"), cv=2)).fit(X, y)
    assert auc(model, X, y) > auc(model.estimator_, X, y) - 0.03 - TIES.get(cls, 0)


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
