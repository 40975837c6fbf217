"""What every wrapper owes the classifier inside it, however deep that sits."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import load_iris, make_classification
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from xgboost import XGBClassifier

import skcredal as sc
from skcredal.active import query
from skcredal.calibration import from_json
from skcredal.metrics import get_scorer
from tests.estimators import CALIBRATORS, ESTIMATORS, build, name_of

ROW = np.arange(120)
Y = ROW % 2
GROUPS, WEIGHT = ROW // 6, 1.0 + ROW % 3
X = np.c_[Y + np.random.default_rng(0).normal(size=120), ROW]
IRIS = load_iris(return_X_y=True)

WRAPPERS = {
    "calibrator": lambda inner: sc.PlattScaling(inner, cv=2),
    "abstainer": lambda inner: sc.AbstainingClassifier(inner, cv=2),
    "members": lambda inner: sc.CredalEnsembleClassifier([inner, inner]),
}
every_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
NESTS = {
    "alone": lambda inner: inner,
    "pipeline": lambda inner: make_pipeline(FunctionTransformer(), inner),
    "search": lambda inner: GridSearchCV(inner, {}, cv=GroupKFold(2)),
    "scored search": lambda inner: GridSearchCV(
        inner, {}, cv=GroupKFold(2), scoring="neg_log_loss", error_score="raise"
    ),
    "search of a pipeline": lambda inner: NESTS["search"](make_pipeline(inner)),
    "pipeline of a search": lambda inner: make_pipeline(NESTS["search"](inner)),
    "voting": lambda inner: VotingClassifier([("a", inner)], voting="soft"),
    "threshold": lambda inner: FixedThresholdClassifier(inner),
    **WRAPPERS,
}


class Spy(ClassifierMixin, BaseEstimator):
    """Fails unless it gets its own rows' values of each argument in `expects`."""

    def __init__(self, expects=()):
        self.expects = expects

    def fit(self, X, y, sample_weight=None, groups=None, marks=None):
        rows = X[:, 1].astype(int)
        given = {"sample_weight": sample_weight, "groups": groups, "marks": marks}
        right = {"sample_weight": WEIGHT, "groups": GROUPS, "marks": -ROW}
        for name in self.expects:
            assert_array_equal(given[name], right[name][rows], err_msg=name)
        self.model_ = GaussianNB().fit(X[:, :1], y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X[:, :1])

    def predict(self, X):
        return self.model_.predict(X[:, :1])


def messages(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [str(warning.message) for warning in caught]


@every_wrapper
@pytest.mark.parametrize("nest", NESTS.values(), ids=NESTS)
@pytest.mark.parametrize("weighted", [False, True])
def test_arguments_arrive_without_routing(wrap, nest, weighted):
    given = {"groups": GROUPS, "marks": -ROW} | (
        {"sample_weight": WEIGHT} if weighted else {}
    )
    model = wrap(nest(Spy(tuple(given))))
    said = messages(lambda: model.fit(X, Y, **given))
    assert not [text for text in said if "groups" in text or "takes no" in text]
    assert model.score(X, Y) > 0.6


@every_wrapper
@pytest.mark.parametrize("nest", NESTS.values(), ids=NESTS)
def test_arguments_arrive_with_routing(wrap, nest):
    with config_context(enable_metadata_routing=True):
        spy = Spy(("groups", "marks")).set_fit_request(groups=True, marks="alias")
        model = wrap(nest(spy)).fit(X, Y, groups=GROUPS, alias=-ROW)
    assert model.score(X, Y) > 0.6


def test_nested_wrappers_need_no_request_for_weights():
    with config_context(enable_metadata_routing=True):
        model = Spy(("sample_weight",)).set_fit_request(sample_weight=True)
        for wrap in WRAPPERS.values():
            model = wrap(model)
        assert model.fit(X, Y, sample_weight=WEIGHT).score(X, Y) > 0.6


@pytest.mark.parametrize("nest", NESTS.values(), ids=NESTS)
def test_an_inner_calibrator_keeps_groups_together(nest):
    class Watched(GroupKFold):
        def split(self, X, y=None, groups=None):
            assert_array_equal(groups, GROUPS[X[:, 1].astype(int)])
            return super().split(X, y, groups)

    inner = nest(sc.PlattScaling(Spy(), cv=Watched(2)))
    model = sc.AbstainingClassifier(inner, cv=2).fit(X, Y, groups=GROUPS)
    assert model.score(X, Y) > 0.6


@every_wrapper
def test_an_argument_for_one_step_reaches_only_that_step(wrap):
    search = GridSearchCV(
        sc.PlattScaling(Spy(("marks", "groups"))), {}, cv=GroupKFold(2)
    )
    model = wrap(make_pipeline(search))
    assert model.fit(X, Y, groups=GROUPS, gridsearchcv__marks=-ROW).score(X, Y) > 0.6


def test_bootstrap_copies_get_their_rows_groups():
    model = sc.CredalEnsembleClassifier(Spy(("groups",)), random_state=0)
    assert sc.PlattScaling(model, cv=2).fit(X, Y, groups=GROUPS).score(X, Y) > 0.6


@every_wrapper
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "inner",
    [
        LogisticRegressionCV(Cs=2, cv=GroupKFold(2)),
        TunedThresholdClassifierCV(LogisticRegression(), cv=GroupKFold(2)),
    ],
    ids=["logistic", "threshold"],
)
def test_other_estimators_with_a_group_splitter(wrap, inner):
    assert wrap(inner).fit(X, Y, WEIGHT, groups=GROUPS).score(X, Y) > 0.6


def sampled(last):
    return make_sampling_pipeline(
        SMOTE(sampling_strategy={0: 70}, k_neighbors=2, random_state=0), last
    )


@pytest.mark.parametrize(
    "wrap",
    [
        WRAPPERS["calibrator"],
        lambda inner: sc.AbstainingClassifier(inner, coverage=1, cv=2),
    ],
)
@pytest.mark.parametrize(
    ("inner", "given", "message"),
    [
        (sampled(GaussianNB()), "sample_weight", "resamples"),
        (GridSearchCV(sampled(GaussianNB()), {}, cv=2), "sample_weight", "resamples"),
        (sc.PlattScaling(sampled(GaussianNB()), cv=2), "sample_weight", "resamples"),
        (sampled(sc.PlattScaling(GaussianNB(), cv=2)), "groups", "resampler"),
        (GridSearchCV(GaussianNB(), {}, cv=2), "groups", "ignores groups"),
        (
            GridSearchCV(
                sc.PlattScaling(AdaBoostClassifier(n_estimators=2), cv=2),
                {},
                cv=[(np.arange(20), np.arange(20, 40))],
            ),
            "groups",
            "cannot reach",
        ),
    ],
)
def test_what_cannot_arrive_gets_one_warning(wrap, inner, given, message):
    values = {given: WEIGHT if given == "sample_weight" else GROUPS}
    said = messages(lambda: wrap(inner).fit(X, Y, **values))
    assert len(said) == 1, said
    assert message in said[0]


def test_a_resampler_with_routing():
    with config_context(enable_metadata_routing=True):
        inner = sampled(GaussianNB().set_fit_request(sample_weight=True))
        (said,) = messages(lambda: sc.PlattScaling(inner).fit(X, Y, WEIGHT))
    assert "resamples" in said


def test_groups_that_nothing_uses():
    model = sc.CredalEnsembleClassifier(GaussianNB())
    (said,) = messages(lambda: model.fit(X, Y, groups=GROUPS))
    assert "no effect" in said


@pytest.mark.parametrize("outer", ["calibrator", "abstainer"])
@pytest.mark.parametrize("nest", ["alone", "pipeline", "calibrator", "members"])
def test_a_fold_lacks_a_class_that_xgboost_needs(outer, nest):
    rows, y = IRIS[0], np.r_[1, np.where(IRIS[1] == 0, 0, IRIS[1] + 1)[1:]]
    model = WRAPPERS[outer](NESTS[nest](XGBClassifier(n_estimators=5, n_jobs=1)))
    said = messages(lambda: model.fit(rows, y))
    assert len(said) == 1
    assert "too few rows" in said[0]
    assert model.predict_proba(rows).shape == (150, 4)
    assert model.score(rows, y) > 0.9
    assert getattr(model, "risk_", 0) < 0.1


OVO = SVC(kernel="linear", decision_function_shape="ovo")


@pytest.mark.parametrize("outer", ["calibrator", "abstainer"])
@pytest.mark.parametrize(
    "inner",
    [
        BaggingClassifier(OVO, 2),
        BaggingClassifier(make_pipeline(OVO), 2),
        FrozenEstimator(RFE(OVO).fit(*IRIS)),
        StackingClassifier([("a", GaussianNB())], OVO),
        GridSearchCV(SVC(), {"decision_function_shape": ["ovo"]}),
    ],
)
def test_pairwise_margins_are_refused(outer, inner):
    model = WRAPPERS[outer](inner)
    if outer == "abstainer" and hasattr(inner, "predict_proba"):
        assert model.fit(*IRIS).risk_ < 0.1
    else:
        with pytest.raises(ValueError, match="one-vs-one.*ovr"):
            model.fit(*IRIS)


@pytest.mark.parametrize(
    "inner",
    [
        OneVsRestClassifier(OVO),
        StackingClassifier([("a", OVO)]),
        make_pipeline(RFE(OVO), SVC()),
    ],
)
def test_pairwise_margins_that_stay_inside_are_accepted(inner):
    assert sc.VectorScaling(inner).fit(*IRIS).score(*IRIS) > 0.9


@every_wrapper
def test_a_classifiers_own_rows_are_renormalised(wrap):
    rows, y = (
        np.c_[np.tile([0.0, 1, 2, 3], 10), np.zeros(40)],
        np.tile([0, 1, 1, 0], 10),
    )
    far = np.array([[1.0, 1e5], [2.0, 1e5]])
    plain = GaussianNB().fit(rows, y)
    assert plain.predict_proba(far).sum() == 4
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = wrap(GaussianNB())
        if isinstance(model, sc.PlattScaling):
            model.set_params(ensemble=False)
        model.fit(rows, y)
    expected = 0.5
    if isinstance(model, sc.PlattScaling):
        expected = from_json(model.to_json()).predict_proba([0.5, 0.5])
    assert_allclose(model.predict_proba(far), expected, atol=1e-6)
    assert get_scorer("neg_log_loss")(plain, far, [0, 1]) == pytest.approx(-np.log(2))


def test_the_inner_measure_is_the_default():
    inner = build(sc.DeepEnsembleClassifier).fit(*IRIS)
    expected = inner.predict_uncertainty(IRIS[0], "mutual_information")
    model = inner
    for _ in range(2):
        model = sc.AbstainingClassifier(FrozenEstimator(model), uncertainty="epistemic")
        model.fit(*IRIS)
        assert_allclose(model.predict_uncertainty(IRIS[0]), expected)
        is_above = expected.epistemic > model.threshold_
        assert_array_equal(model.predict_abstain(IRIS[0]), is_above)
        assert query(model, IRIS[0], 1) == expected.epistemic.argmax()


@pytest.mark.parametrize("cls", [FixedThresholdClassifier, TunedThresholdClassifierCV])
def test_a_decision_threshold_is_seen_through(cls):
    model = cls(sc.VennAbers(LogisticRegression(), cv=2)).fit(X, Y)
    assert_allclose(sc.predict_interval(model, X), model.estimator_.predict_interval(X))


# One calibrator stands for all.
AROUND_A_CLASSIFIER = [sc.PlattScaling] + [
    cls
    for cls in ESTIMATORS
    if "estimator" in inspect.signature(cls).parameters and cls not in CALIBRATORS
]


@pytest.mark.parametrize("cls", AROUND_A_CLASSIFIER, ids=name_of)
def test_reordered_columns_do_not_reach_lightgbm(cls):
    frame = pd.DataFrame(X, columns=["peak load", "row"])
    model = cls(LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1))
    model.set_params(**({"cv": 2} if "cv" in model.get_params() else {})).fit(frame, Y)
    assert model.feature_names_in_.tolist() == ["peak load", "row"]
    methods = [m for m in dir(model) if m.startswith("predict") and hasattr(model, m)]
    for method in methods:
        getattr(model, method)(frame)
        with pytest.raises(ValueError, match="same order"):
            getattr(model, method)(frame[["row", "peak load"]])


@pytest.mark.parametrize("cls", [sc.PlattScaling, sc.ConformalClassifier], ids=name_of)
def test_a_frozen_model_gets_its_own_order_of_columns(cls):
    frame = pd.DataFrame(X, columns=["peak load", "row"])
    trees = LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1).fit(frame, Y)
    with pytest.raises(ValueError, match="another order"):
        cls(FrozenEstimator(trees)).fit(frame[["row", "peak load"]], Y)


@pytest.mark.parametrize(
    "cls",
    [sc.PlattScaling, sc.ConformalClassifier, sc.AbstainingClassifier],
    ids=name_of,
)
def test_a_frozen_model_on_its_training_rows_warns(cls):
    rows, y = make_classification(1200, flip_y=0.2, random_state=0)
    forest = RandomForestClassifier(30, random_state=0).fit(rows[:600], y[:600])
    model = cls(FrozenEstimator(forest))
    assert not messages(lambda: model.fit(rows[600:], y[600:]))
    with pytest.warns(UserWarning, match="training rows"):
        model.fit(rows[:600], y[:600])


@pytest.mark.parametrize(
    "outer",
    [
        sc.PlattScaling,
        sc.Multicalibration,
        sc.ConformalClassifier,
        sc.AbstainingClassifier,
    ],
    ids=name_of,
)
@pytest.mark.parametrize(
    ("inner", "method"),
    [
        (sc.ConformalClassifier, "predict_set"),
        (sc.AbstainingClassifier, "predict_abstain"),
        (sc.DistanceAwareClassifier, "predict_novelty"),
    ],
)
def test_wrappers_forward_the_same_methods(outer, inner, method):
    fitted = make_pipeline(inner(GaussianNB(), cv=2)).fit(X, Y)
    model = outer(FrozenEstimator(fitted), cv=2).fit(X, Y)
    if outer is not inner:
        assert_array_equal(getattr(model, method)(X), getattr(fitted[-1], method)(X))
        assert not hasattr(outer(GaussianNB()), method)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


@pytest.mark.parametrize("cls", AROUND_A_CLASSIFIER, ids=name_of)
@pytest.mark.parametrize("nest", ["alone", "pipeline"])
def test_catboost_with_a_list_of_categories(cls, nest):
    frame = pd.DataFrame({"a": X[:, 0], "c": np.where(ROW % 3, "u", "v")})
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    trees = CatBoostClassifier(iterations=5, depth=2, cat_features=["c"], **quiet)
    model = clone(cls(NESTS[nest](trees))).fit(frame, Y)
    assert model.predict(frame).shape == Y.shape
    assert model.score(frame, Y) > 0.6
