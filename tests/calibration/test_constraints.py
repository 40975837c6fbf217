"""Corrections keep what the user built into the classifier."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

import skcredal as sc
from skcredal._meta.probing import probe_columns

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def draw(n, seed=0):
    """The effect of "a" is not monotone, and that of "b" bends."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    logit = X.a + 1.5 * np.sin(3 * X.a) - X.b + 0.8 * (X.b**2 - 1) + 0.5 * X.c
    return X, (rng.random(n) < expit(logit)).to_numpy().astype(int)


X, Y = draw(500)


def free(model, rows=X, y=Y):
    is_read, is_constrained = probe_columns([model.fit(rows, y)], rows)
    mask = is_read & ~is_constrained
    return "".join(np.array(list("abcdefgh"))[: len(mask)][mask])


def behind(*steps, **options):
    return lambda last: make_pipeline(make_column_transformer(*steps, **options), last)


only_ab = behind((StandardScaler(), ["b", "a"]))


class FirstTwo(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.inner_ = LogisticRegression().fit(np.asarray(X)[:, :2], y)
        self.classes_ = self.inner_.classes_
        return self

    def predict_proba(self, X):
        return self.inner_.predict_proba(np.asarray(X)[:, :2])


def library(name):
    """Return a maker of small boosters, or skip the test."""
    module = pytest.importorskip(name)
    if name == "lightgbm":
        return lambda **kw: module.LGBMClassifier(
            n_estimators=15, n_jobs=1, verbose=-1, **kw
        )
    if name == "xgboost":
        return lambda **kw: module.XGBClassifier(n_estimators=5, n_jobs=1, **kw)
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return lambda **kw: module.CatBoostClassifier(iterations=9, depth=3, **quiet, **kw)


LINEAR = LogisticRegression()
PICK = FunctionTransformer(lambda frame: frame[["a", "b"]] - frame[["a", "b"]].mean())
READ_TWO = {
    "columns": only_ab(LINEAR),
    "remainder": behind(("drop", ["c", "d"]), remainder="passthrough")(LINEAR),
    "rotated": behind((PCA(2), ["a", "b"]))(LINEAR),
    "selector": make_pipeline(StandardScaler(), SelectKBest(k=2), LINEAR),
    "function": make_pipeline(PICK, LINEAR),
    "stump": only_ab(DecisionTreeClassifier(max_depth=1)),
    "search": GridSearchCV(only_ab(LINEAR), {"logisticregression__C": [1]}, cv=2),
    "frozen": FrozenEstimator(only_ab(LogisticRegression()).fit(X, Y)),
    "elimination": RFE(LINEAR, n_features_to_select=2),
    "voting": VotingClassifier([("one", only_ab(LINEAR))], voting="soft"),
    "own class": FirstTwo(),
    "calibrator": sc.PlattScaling(only_ab(LINEAR), cv=2),
    "sets": sc.ConformalClassifier(only_ab(LINEAR), cv=2),
    "credal": sc.CredalEnsembleClassifier(only_ab(LINEAR), n_members=2, random_state=0),
    "novelty": sc.DistanceAwareClassifier(only_ab(LINEAR), random_state=0),
}


@pytest.mark.parametrize("name", READ_TWO)
def test_columns_that_the_classifier_cannot_see(name):
    assert free(READ_TWO[name], X.astype(np.float32)) == "ab"


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        sparse.csr_array,
        sparse.csc_matrix,
        pl.from_pandas,
        np.ndarray.tolist,
    ],
)
def test_every_container_is_probed(convert):
    rows = convert(X if convert is pl.from_pandas else X.to_numpy())
    assert free(behind((MaxAbsScaler(), [3, 1]))(LINEAR), rows) == "bd"


def test_categories_texts_and_cells_that_cannot_be_read():
    level = np.where(X.c > 0, "up", "down")
    frame = X[["a", "b"]].mask(X.d > 1).set_axis(X.index[::-1] // 2)
    frame = frame.assign(c=pd.Categorical(level), d=level, e=level, f=[[1]] * len(X))
    steps = (OneHotEncoder(), ["c"]), (CountVectorizer(), "d"), ("passthrough", ["a"])
    for threshold in (0, 1):
        model = behind(*steps, sparse_threshold=threshold)(library("lightgbm")())
        assert free(model, frame) == "acd"
    dropping = FunctionTransformer(lambda rows: rows[["b", "c"]])
    assert free(make_pipeline(dropping, library("lightgbm")()), frame) == "bc"


def test_a_wide_table():
    rows = np.random.default_rng(0).normal(size=(500, 700)).astype(np.float32)
    model = make_pipeline(SelectKBest(k=40), PCA(5), LINEAR).fit(rows, Y)
    assert_array_equal(probe_columns([model], rows)[0], model[0].get_support())


def test_columns_that_a_booster_is_told_to_ignore():
    assert free(library("catboost")(ignored_features=["b", "d"])) == "ac"
    assert free(library("lightgbm")(feature_contri=[1, 0, 1, 0])) == "ac"
    frozen = FrozenEstimator(library("catboost")().fit(X[["c", "a"]], Y))
    assert free(frozen) == "ac"


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("lightgbm", "monotone_constraints", [1, 0, -1, 0]),
        ("lightgbm", "monotone_constraint", "1,0,-1,0"),
        ("lightgbm", "mc", (1, 0, -1, 0)),
        ("lightgbm", "monotonic_cst", np.array([1, 0, -1, 0])),
        ("xgboost", "monotone_constraints", "(1, 0, -1)"),
        ("xgboost", "monotone_constraints", (1, 0, -1, 0)),
        ("xgboost", "monotone_constraints", {"c": -1, "a": 1, "b": 0}),
        ("catboost", "monotone_constraints", [1, 0, -1, 0]),
        ("catboost", "monotone_constraints", "(1,0,-1,0)"),
        ("catboost", "monotone_constraints", "0:1,2:-1"),
        ("catboost", "monotone_constraints", "a:1,c:-1"),
        ("catboost", "monotone_constraints", {"a": 1, "c": -1}),
        ("catboost", "monotone_constraints", {0: 1, 2: -1}),
    ],
)
def test_every_spelling_of_a_constraint(name, option, value):
    assert free(library(name)(**{option: value})) == "bd"


def boosted(constraints):
    return HistGradientBoostingClassifier(max_iter=15, monotonic_cst=constraints)


def test_constraints_behind_transformers_and_wrappers():
    assert free(boosted({"a": 1})) == "bcd"
    assert free(RandomForestClassifier(3, monotonic_cst=[0, -1, 0, 0])) == "acd"
    renamed = behind((StandardScaler(), ["c", "a"]), remainder="passthrough")
    model = renamed(boosted({"standardscaler__a": 1})).set_output(transform="pandas")
    assert free(model) == "bcd"
    ratio = FunctionTransformer(lambda f: np.c_[f.c, -f.a / (1 + f.b**2)])
    assert free(make_pipeline(ratio, boosted([0, -1]))) == "c"
    grid = {"monotonic_cst": [[1, 0, 0, 0]]}
    assert free(GridSearchCV(boosted(None), grid, cv=2)) == "bcd"
    assert free(sc.PlattScaling(only_ab(boosted([0, 1])), cv=2)) == "b"
    grade = X.assign(a=pd.cut(X.a, 3, labels=["low", "mid", "high"]).astype(str))
    ordinal = OrdinalEncoder(categories=[["low", "mid", "high"]])
    model = behind((ordinal, ["a"]), ("passthrough", ["b"]))(boosted([1, 0]))
    assert free(model, grade) == "b"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: BaggingClassifier(model, 2, random_state=0),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: VotingClassifier([("one", model)], voting="soft"),
    ],
    ids=["bagging", "calibrated", "voting"],
)
def test_constraints_inside_an_ensemble(wrap):
    found = free(wrap(boosted([1, 0, 0, 0])))
    assert "a" not in found
    assert "b" in found


@settings(max_examples=15)
@given(
    st.permutations(range(4)),
    st.lists(st.sampled_from([-1, 0, 1]), min_size=1, max_size=4),
)
def test_any_order_of_columns(order, signs):
    tree = DecisionTreeClassifier(max_depth=2, monotonic_cst=signs)
    model = behind((StandardScaler(), order[: len(signs)]))(tree)
    expected = sorted("abcd"[j] for j, s in zip(order, signs, strict=False) if not s)
    assert free(model) == "".join(expected)


def test_the_probabilities_keep_both_and_are_still_corrected():
    (rows, y), new = draw(2500, 1), draw(300, 2)[0]
    stumps = boosted([0, 0, 1]).set_params(max_depth=1)
    classifier = behind((StandardScaler(), ["d", "b", "a"]))(stumps)
    model = sc.Multicalibration(classifier, cv=2, random_state=0).fit(rows, y)
    assert model.loss_after_ < model.loss_before_ - 0.01
    assert_array_equal(model.predict_proba(new), model.predict_proba(new.assign(c=9)))

    def falls():
        grid = np.linspace(-4, 4, 17)
        curves = [model.predict_proba(new.assign(a=a))[:, 1] for a in grid]
        return np.diff(curves, axis=0).min() < -1e-14

    assert not falls()
    model.set_params(features=["a", "c"]).fit(rows, y)
    assert falls()
    assert np.any(model.predict_proba(new) != model.predict_proba(new.assign(c=9)))


def test_a_chosen_calibrator_does_not_break_a_constraint():
    classifier, bins = boosted([1, 1, 1, 1]), sc.HistogramBinning("logits", n_bins=40)
    model = sc.Multicalibration(classifier, calibrator=bins, cv=2).fit(X, Y)
    assert model.loss_after_ == model.loss_before_
    rise = model.predict_proba(X.assign(a=X.a + 0.3)) - model.predict_proba(X)
    assert rise[:, 1].min() > -1e-14
