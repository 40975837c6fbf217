"""Calibrating a classifier: folds, groups, weights and fit parameters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skcredal import CalibratorCV, TemperatureScaling
from tests.estimators import CALIBRATORS, logistic, name_of, seeded
from tests.scores import make_logits

X, Y = make_classification(90, 5, n_informative=3, n_classes=3, random_state=0)
GROUPS = np.arange(90) // 6
every_calibrator = pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
# The base class does the splitting; only the selector splits again.
some_calibrators = pytest.mark.parametrize(
    "cls", [TemperatureScaling, CalibratorCV], ids=name_of
)


class GroupSpy(GaussianNB):
    """Fails if it scores a group, given in the last column, that it trained on."""

    def fit(self, X, y, marks=None):
        assert marks is None or np.array_equal(marks, X[:, -1])
        self.seen_, self.marked_ = set(X[:, -1]), marks is not None
        return super().fit(X[:, :-1], y)

    def predict_proba(self, X):
        assert not self.seen_ & set(X[:, -1])
        return super().predict_proba(X[:, :-1])


@every_calibrator
def test_map_is_fitted_out_of_fold_and_classifier_on_all_rows(cls):
    held_out = cross_val_predict(logistic(), X, Y, cv=3, method="decision_function")
    full = logistic().fit(X, Y).decision_function(X)
    cv = StratifiedKFold(3)
    expected = seeded(cls("logits", cv=cv)).fit(held_out, Y).predict_proba(full)
    model = seeded(cls(logistic(), cv=cv, ensemble=False)).fit(X, Y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@some_calibrators
@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3),
        ShuffleSplit(3, test_size=0.5, random_state=0),
        [(np.arange(45), np.arange(45, 90))],
        LeaveOneOut(),
    ],
    ids=["time", "shuffle", "list", "loo"],
)
def test_any_splitter(cls, cv):
    model = seeded(cls(GaussianNB(), cv=cv)).fit(X, Y)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.score(X, Y) > 0.5


def test_overlapping_splits_are_pooled():
    cv = ShuffleSplit(4, test_size=0.5, random_state=0)
    parts = [
        (logistic().fit(X[a], Y[a]).decision_function(X[b]), Y[b])
        for a, b in cv.split(X)
    ]
    expected = TemperatureScaling("logits").fit(
        *map(np.concatenate, zip(*parts, strict=True))
    )
    model = TemperatureScaling(logistic(), cv=cv).fit(X, Y)
    assert model.temperature_ == pytest.approx(expected.temperature_)


@some_calibrators
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [3, GroupKFold(3)], ids=["int", "splitter"])
def test_groups_and_fit_parameters(cls, cv, routing):
    groups = pd.Series(GROUPS, index=np.arange(90)[::-1])
    with config_context(enable_metadata_routing=routing):
        spy = GroupSpy().set_fit_request(marks=True) if routing else GroupSpy()
        model = cls(spy, cv=cv).fit(np.c_[X, GROUPS], Y, groups=groups, marks=GROUPS)
    assert all(fold.marked_ for fold in model.estimators_)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_every_step_of_a_pipeline(routing):
    weight = np.random.default_rng(0).integers(0, 4, len(Y))
    with config_context(enable_metadata_routing=routing):
        steps = [StandardScaler(), logistic()]
        if routing:
            steps = [step.set_fit_request(sample_weight=True) for step in steps]
        model = TemperatureScaling(make_pipeline(*steps), cv=GroupKFold(2))
        weighted = model.fit(X, Y, weight, groups=GROUPS % 2).predict_proba(X)
        rows = np.arange(90).repeat(weight)
        repeated = model.fit(X[rows], Y[rows], groups=GROUPS[rows] % 2).predict_proba(X)
    assert_allclose(weighted, repeated, atol=1e-7)


@every_calibrator
def test_classifier_without_weights_warns_once(cls):
    model = seeded(cls(KNeighborsClassifier(), cv=2))
    plain = model.fit(X, Y).predict_proba(X)
    with pytest.warns(UserWarning, match="takes no sample_weight") as caught:
        model.fit(X, Y, 1 + 9 * (Y == 0) * (X[:, 0] > 0))
    assert len(caught) == 1
    assert not np.allclose(model.predict_proba(X), plain)


@every_calibrator
@pytest.mark.parametrize("n_rare", [1, 3])
@pytest.mark.parametrize(
    "base", [logistic(), GaussianNB(var_smoothing=0.1)], ids=["logit", "proba"]
)
def test_rare_class_keeps_its_column_with_one_warning(cls, base, n_rare):
    y = np.where(np.arange(90) < n_rare, 1, 2 * (Y == 0))
    with pytest.warns(UserWarning, match=r"classes \[1\] have too few rows") as caught:
        model = cls(base).fit(X, y)
    assert len(caught) == 1
    assert model.predict_proba(X).shape == (90, 3)
    assert model.score(X, y) > 0.6


@every_calibrator
def test_input_is_passed_on_untouched(cls):
    words = np.array(["red apple", "green pear", "blue plum"])
    text = words[Y].tolist()
    model = cls(make_pipeline(CountVectorizer(), MultinomialNB()), cv=2).fit(text, Y)
    with config_context(working_memory=0.002):
        assert model.score(text, Y) == 1
    frame = pd.DataFrame(np.where(X > 2, np.nan, X), columns=list("abcde"))
    model = cls(make_pipeline(SimpleImputer(), logistic()), cv=2).fit(frame, Y)
    assert_array_equal(model.feature_names_in_, list("abcde"))
    dense = seeded(cls(logistic(), cv=2)).fit(X, Y).predict_proba(X)
    coo = sparse.coo_array(X)
    assert_allclose(
        seeded(cls(logistic(), cv=2)).fit(coo, Y).predict_proba(coo), dense, atol=1e-6
    )


def test_precomputed_kernel():
    kernel = TemperatureScaling(SVC(kernel="precomputed")).fit(X @ X.T, Y)
    linear = TemperatureScaling(SVC(kernel="linear")).fit(X, Y)
    assert_allclose(
        kernel.predict_proba(X[:9] @ X.T), linear.predict_proba(X[:9]), atol=1e-6
    )


@every_calibrator
def test_calibrators_nest_even_if_a_fold_lacks_a_class(cls):
    logits, y = make_logits(90)
    y = np.where(np.arange(90) == 0, 2, y % 2)
    with pytest.warns(UserWarning, match="too few rows"):
        model = cls(TemperatureScaling("logits"), cv=2).fit(logits, y)
    assert model.estimator.classes is None
    assert model.predict_proba(logits).shape == (90, 3)


def test_in_sample_chain_equals_two_fits():
    logits, y = make_logits()
    first = TemperatureScaling("logits").fit(logits, y)
    chain = TemperatureScaling(TemperatureScaling("logits"), cv="in_sample").fit(
        logits, y
    )
    assert chain.temperature_ == pytest.approx(1)
    assert_allclose(chain.predict_proba(logits), first.predict_proba(logits), atol=1e-9)


def test_parallel_search_and_cross_validation():
    model = make_pipeline(StandardScaler(), TemperatureScaling(logistic(), n_jobs=2))
    grid = {"temperaturescaling__estimator__C": [1e-3, 1]}
    search = GridSearchCV(model, grid, scoring="neg_log_loss", n_jobs=2, cv=2).fit(X, Y)
    serial = cross_validate(search.best_estimator_, X, Y, scoring="neg_log_loss", cv=2)
    assert search.best_score_ == pytest.approx(serial["test_score"].mean())


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (TemperatureScaling(LinearRegression()), TypeError, "no decision_function"),
        (TemperatureScaling(SVC(decision_function_shape="ovo")), ValueError, "ovr"),
        (TemperatureScaling(logistic(), cv="in_sample"), ValueError, "only chains"),
        (TemperatureScaling(logistic(), classes=[0, 1]), ValueError, "differs"),
        (TemperatureScaling(FrozenEstimator(logistic())), ValueError, "not fitted"),
        (
            TemperatureScaling(FrozenEstimator(LogisticRegression().fit(X, Y % 2))),
            ValueError,
            "unknown label 2",
        ),
    ],
)
def test_refused(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(X, Y)
