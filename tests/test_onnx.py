"""Other libraries' models in ONNX, and the check that a graph is right."""

import copy
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skl2onnx
from catboost import CatBoostClassifier
from hypothesis import given, settings
from hypothesis import strategies as st
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier, early_stopping
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, linear_model, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

import skcredal as sc
from skcredal.onnx import to_onnx
from skcredal.onnx._graph import Graph
from skcredal.onnx._inputs import read_rows
from skcredal.onnx._variants import make_variants
from tests.serving import assert_agrees, serve

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NUMBERS = ["peak load", "motor.wear"]
GAPS = [*NUMBERS, "gap", "age", "is_new"]
CATEGORIES = [*GAPS, "region", "grade"]
LEVELS = ["region", "grade", "shop", "site"]


def lightgbm(**options):
    small = {"n_estimators": 6, "min_child_samples": 5, "min_data_per_group": 3}
    return LGBMClassifier(**small | options, cat_smooth=1, verbose=-1, n_jobs=1)


def xgboost(**options):
    small = {"n_estimators": 6, "max_depth": 4, "enable_categorical": True}
    return XGBClassifier(**small | options, n_jobs=1)


def catboost(**options):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return CatBoostClassifier(**{"iterations": 8, "depth": 4} | options, **quiet)


def awkward_frame(n_rows=300, n_classes=2, dtype=np.float64, seed=0):
    """Return a frame with ties, gaps, zeros and levels of each kind, and its labels."""
    rng = np.random.default_rng(seed)
    load, wear, gap = rng.normal(size=(3, n_rows))
    shop = rng.integers(40, size=n_rows)
    gap *= rng.choice([np.nan, 0, 1, 1], n_rows)
    X = pd.DataFrame(
        {
            "peak load": load.astype(dtype),
            "motor.wear": (100 + wear.round(1)).astype(dtype),
            "gap": gap.astype(dtype),
            "age": rng.integers(0, 70, n_rows),
            "is_new": rng.random(n_rows) < 0.3,
            "region": pd.Categorical(rng.choice(["north", "süd", "x", None], n_rows)),
            "grade": pd.Categorical(rng.choice([10, 3, 7, -2], n_rows)),
            "shop": [f"shop {i}" for i in shop],
            "site": pd.Series(rng.choice(["dock", "mill", "-"], n_rows)).replace(
                "-", np.nan
            ),
        }
    )
    signal = load + wear + X["gap"].fillna(2) + shop % 3 + X["site"].isna()
    signal += 2 * (X["region"] == "x") - 3 * ((X["grade"] == 7) & (shop % 2 == 0))
    signal += rng.logistic(size=n_rows) / 2
    return X, np.digitize(
        signal, np.quantile(signal, np.arange(1, n_classes) / n_classes)
    )


def assert_exports(model, view, n_classes, dtype, atol=1e-4):
    """Fit on one view of a frame, and compare on new rows."""
    X, y = awkward_frame(300, n_classes, dtype)
    new, _ = awkward_frame(100, n_classes, dtype, seed=1)
    if not callable(view):
        view = lambda frame, columns=view: frame[columns]  # noqa: E731
    model = copy.deepcopy(model).fit(view(X), y)
    if not hasattr(model, "predict_proba"):
        model = sc.TemperatureScaling(FrozenEstimator(model)).fit(view(X), y)
    assert_agrees(model, view(X), view(new), atol)


def each(*models):
    """Run a test on these models, on two kinds of labels and of floats in turn."""
    cases = [
        pytest.param(
            model,
            2 + i % 2,
            (np.float32, np.float64)[i // 2 % 2],
            id=f"{i}-{type(model).__name__}",
        )
        for i, model in enumerate(models)
    ]
    return pytest.mark.parametrize(("model", "n_classes", "dtype"), cases)


def as_array(frame):
    return frame[GAPS].to_numpy(frame["gap"].dtype)


@each(
    lightgbm(),
    lightgbm(zero_as_missing=True),
    lightgbm(use_missing=False),
    lightgbm(objective="multiclassova", num_class=3, sigmoid=0.7),
    lightgbm(boosting_type="rf", subsample=0.7, subsample_freq=1),
    lightgbm(min_child_samples=900),
    lightgbm(categorical_feature=[3]),
    xgboost(objective="multi:softmax"),
    xgboost(booster="dart", rate_drop=0.3),
    xgboost(missing=0, num_parallel_tree=2),
    catboost(nan_mode="Max"),
    catboost(grow_policy="Lossguide"),
    ensemble.RandomForestClassifier(5, random_state=0),
    ensemble.ExtraTreesClassifier(5, random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=4),
    ensemble.BaggingClassifier(n_estimators=3, max_features=0.6, random_state=0),
    OneVsRestClassifier(ensemble.RandomForestClassifier(3, random_state=0)),
    ensemble.VotingClassifier(
        [("a", lightgbm()), ("b", "drop"), ("c", xgboost())],
        voting="soft",
        weights=[1, 5, 2],
    ),
)
def test_trees_with_nan(model, n_classes, dtype):
    assert_exports(model, as_array, n_classes, dtype, atol=1e-6)


@each(
    lightgbm(),
    xgboost(),
    catboost(),
    make_pipeline(StandardScaler(with_mean=False), xgboost()),
    make_pipeline(preprocessing.MaxAbsScaler(), LogisticRegression()),
)
def test_sparse_rows(model, n_classes, dtype):
    def view(frame):
        return sparse.csr_matrix(np.nan_to_num(as_array(frame)))

    assert_exports(model, view, n_classes, dtype)


@each(
    lightgbm(),
    xgboost(),
    xgboost(max_cat_to_onehot=1),
    ensemble.HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=5),
)
def test_category_columns(model, n_classes, dtype):
    shops = pd.CategoricalDtype([f"shop {i}" for i in range(40)])

    def view(frame):
        return frame[[*CATEGORIES, "shop"]].astype({"shop": shops})

    assert_exports(model, view, n_classes, dtype, atol=1e-6)


@each(
    # CatBoost combines columns only from 200 trees on.
    catboost(cat_features=["grade", "shop", "is_new"], iterations=200, border_count=4),
    catboost(cat_features=["grade", "shop"], grow_policy="Depthwise"),
    catboost(cat_features=["grade", "shop"], one_hot_max_size=50),
    catboost(cat_features=["grade", "shop"], simple_ctr=["Buckets", "Counter"]),
)
def test_catboost_statistics(model, n_classes, dtype):
    assert_exports(model, [*GAPS, "grade", "shop"], n_classes, dtype, atol=1e-6)


def test_catboost_needs_every_level():
    X, y = awkward_frame()
    X = X[["peak load", "shop"]]
    model = catboost(cat_features=["shop"]).fit(X, y)
    with pytest.raises(TypeError, match=r"CatBoost.* cannot be exported.*\['shop'\]"):
        to_onnx(model, X[:20])
    assert_agrees(model, X[:20].astype({"shop": X["shop"].astype("category").dtype}), X)


def test_early_stopping():
    (X, y), (new, labels) = awkward_frame(), awkward_frame(seed=1)
    X, held_out = as_array(X), [(as_array(new), labels)]
    eager = {"n_estimators": 30, "learning_rate": 1}
    first = lightgbm(**eager).fit(
        X, y, eval_set=held_out, callbacks=[early_stopping(3)]
    )
    second = xgboost(**eager, early_stopping_rounds=3).fit(X, y, eval_set=held_out)
    assert second.best_iteration + 1 < second.get_booster().num_boosted_rounds()
    for model in (first, second):
        assert_agrees(model, X, atol=1e-6)


@pytest.mark.parametrize("trees", [lightgbm(), ensemble.RandomForestClassifier(30)])
def test_sums_of_leaves_keep_float64(trees):
    """Step maps and cut-offs lie on scores of training rows, so ties must stay ties."""
    assert_exports(trees, as_array, 3, np.float64, atol=1e-14)


@each(
    ensemble.AdaBoostClassifier(n_estimators=5),
    ensemble.AdaBoostClassifier(n_estimators=5),
    ensemble.GradientBoostingClassifier(n_estimators=4, loss="exponential"),
    ensemble.GradientBoostingClassifier(n_estimators=4),
    GaussianNB(),
    KNeighborsClassifier(),
    LinearSVC(),
    linear_model.SGDClassifier(loss="log_loss", alpha=0.1),
    linear_model.SGDClassifier(loss="modified_huber", alpha=0.1),
    linear_model.RidgeClassifier(),
    QuadraticDiscriminantAnalysis(),
    OneVsOneClassifier(LogisticRegression()),
    GridSearchCV(
        make_pipeline(StandardScaler(), SVC(probability=True)), {"svc__C": [1]}, cv=2
    ),
    make_sampling_pipeline(SMOTE(), LogisticRegression()),
    ensemble.StackingClassifier([("a", lightgbm()), ("b", LinearSVC())], cv=2),
    CalibratedClassifierCV(xgboost(), cv=2),
    sc.BetaCalibration(LogisticRegression(), cv=2),
)
def test_scores_of_other_classifiers(model, n_classes, dtype):
    model = make_pipeline(StandardScaler(), sc.TemperatureScaling(model, cv=2))
    assert_exports(model, NUMBERS, n_classes, dtype)


@each(
    StandardScaler(),
    preprocessing.MinMaxScaler(clip=True),
    make_union(MissingIndicator(), preprocessing.MaxAbsScaler()),
    SimpleImputer(strategy="median", add_indicator=True).set_output(transform="pandas"),
    preprocessing.RobustScaler(),
    preprocessing.FunctionTransformer(np.abs),
    VarianceThreshold(0.9),
    make_pipeline(SimpleImputer(), preprocessing.KBinsDiscretizer(3)),
    make_pipeline(SimpleImputer(), preprocessing.PolynomialFeatures(3)),
    make_pipeline(SimpleImputer(), preprocessing.Binarizer()),
)
def test_numeric_transformers_keep_every_bit(model, n_classes, dtype):
    """XGBoost splits at values of training rows, which `to_onnx` checks."""
    model = make_pipeline(model, xgboost())
    assert_exports(model, [*NUMBERS, "gap"], n_classes, dtype, atol=1e-6)


@each(PCA(2), preprocessing.PowerTransformer())
def test_transformers_of_skl2onnx(model, n_classes, dtype):
    model = make_pipeline(StandardScaler(), model, LogisticRegression())
    assert_exports(model, NUMBERS, n_classes, dtype)


ENCODERS = [
    OneHotEncoder(handle_unknown="ignore"),
    OneHotEncoder(drop="first", min_frequency=8, handle_unknown="infrequent_if_exist"),
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1).set_params(
        encoded_missing_value=-2
    ),
    preprocessing.TargetEncoder(),
    make_pipeline(
        SimpleImputer(strategy="most_frequent", add_indicator=True),
        OneHotEncoder(handle_unknown="ignore"),
    ),
]


def encoded(encoder, classifier, levels=LEVELS):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((encoder, levels), (numbers, GAPS[:4]))
    return copy.deepcopy(make_pipeline(columns, classifier))


@each(*ENCODERS)
def test_encoders(model, n_classes, dtype):
    assert_exports(encoded(model, xgboost()), lambda X: X, n_classes, dtype, atol=1e-6)


@pytest.mark.parametrize(
    "view",
    [
        lambda X: pl.DataFrame(X.astype(object).where(X.notna(), None).to_dict("list")),
        lambda X: X.assign(
            site=X["site"].astype(object).where(X["site"].notna(), None)
        ),
        lambda X: X.astype({"gap": "Float64", "age": "int8"}),
        lambda X: X.assign(shop=pd.cut(X["age"], [-1, 20, 40, 80])),
    ],
    ids=["polars", "None", "nullable", "intervals"],
)
def test_containers(view):
    assert_exports(encoded(ENCODERS[0], LogisticRegression()), view, 2, np.float64)


def test_array_of_objects_and_documents():
    columns = make_column_transformer((ENCODERS[0], [1]), (SimpleImputer(), [0]))
    model = make_pipeline(columns, lightgbm())
    assert_exports(model, lambda X: X[["gap", "shop"]].to_numpy(object), 2, np.float64)
    texts = ["good fine", "bad poor", "good poor", "fine bad day"] * 5
    words = make_pipeline(TfidfVectorizer(lowercase=False), LogisticRegression())
    assert_agrees(
        sc.PlattScaling(words).fit(texts, [1, 0] * 10), texts, ["", "new day"]
    )


@settings(max_examples=8)
@given(st.data())
def test_random_awkward_frames(data):
    """The example rows are few and clean, and the served rows are anything but."""
    seed = data.draw(st.integers(0, 1000))
    n_classes = data.draw(st.sampled_from([2, 3]))
    dtype = data.draw(st.sampled_from([np.float32, np.float64]))
    X, y = awkward_frame(150, n_classes, dtype, seed)
    new, _ = awkward_frame(60, n_classes, dtype, seed + 1)
    rng = np.random.default_rng(seed)
    for name in ("peak load", "motor.wear", "gap"):
        new[name] *= rng.choice([1, 1, 1, 0, -1, 1e6, np.nan], len(new)).astype(dtype)
    new.loc[::5, "shop"] = "unseen"
    new["region"] = new["region"].cat.rename_categories({"north": "west"})

    forest = ensemble.RandomForestClassifier(5, random_state=0)
    boosted = ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=5)
    if data.draw(st.booleans()):
        classifier = data.draw(st.sampled_from([lightgbm(), boosted]))
        X, new = X[CATEGORIES], new[CATEGORIES]
    else:
        final = data.draw(st.sampled_from([lightgbm(), xgboost(), catboost(), forest]))
        levels = data.draw(st.lists(st.sampled_from(LEVELS), min_size=1, unique=True))
        classifier = encoded(data.draw(st.sampled_from(ENCODERS[:4])), final, levels)
    calibrator = data.draw(st.sampled_from([sc.PlattScaling, sc.IsotonicCalibration]))
    model = calibrator(classifier, cv=2).fit(X, y)
    assert_agrees(model, X.dropna()[:3], new)


def test_rows_that_python_refuses_give_nan():
    X, y = awkward_frame()
    X = X[["peak load", "shop"]]
    columns = make_column_transformer(
        (OneHotEncoder(), ["shop"]), remainder="passthrough"
    )
    model = make_pipeline(columns, ensemble.GradientBoostingClassifier(n_estimators=2))
    exported = to_onnx(model.fit(X, y), X)
    new = pd.DataFrame(
        {
            "peak load": [0, np.nan, np.inf, 1e39, 0, 0],
            "shop": ["shop 1"] * 4 + ["unseen", np.nan],
        }
    )
    is_nan = np.isnan(serve(exported, new)["probabilities"]).all(axis=1)
    assert_array_equal(is_nan, [False, True, True, True, True, True])


def test_names_of_inputs_and_outputs():
    X, y = awkward_frame()
    X = X[GAPS].set_axis(["a b", "label", "größe/1", "X", "0"], axis=1)
    exported = to_onnx(ensemble.RandomForestClassifier(2).fit(X, y), X)
    assert [entry.name for entry in exported.graph.input] == list(X)
    assert list(serve(exported, X)) == ["label_", "probabilities"]


class FillsGaps(StandardScaler):
    """It differs from its base class only for NaN, which the example rows lack."""

    def transform(self, X):
        return np.nan_to_num(super().transform(X), nan=-5)


class CapsScores(LogisticRegression):
    """It differs from its base class only far from the example rows."""

    def decision_function(self, X):
        return np.clip(super().decision_function(X), -30, 30)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("FillsGaps", make_pipeline(FillsGaps(), lightgbm())),
        ("CapsScores", make_pipeline(StandardScaler(), CapsScores())),
        ("DummyClassifier", DummyClassifier()),
        ("LGBMClassifier", lightgbm(linear_tree=True)),
        ("XGBClassifier", XGBClassifier(booster="gblinear", n_estimators=2)),
        (
            "FunctionTransformer",
            make_pipeline(preprocessing.FunctionTransformer(np.sort), lightgbm()),
        ),
    ],
)
def test_the_part_that_cannot_be_exported_is_named(name, model):
    X, y = awkward_frame()
    X = X[NUMBERS].to_numpy()
    model = sc.TemperatureScaling(FrozenEstimator(model.fit(X, y))).fit(X, y)
    model.temperature_ = 10.0
    with pytest.raises(TypeError, match=f"^{name} cannot be exported"):
        to_onnx(model, X)


def test_dates_are_seconds():
    X, y = awkward_frame()
    days = pd.Timestamp("2020") + pd.to_timedelta(X["age"] % 3, "D")
    X = X[NUMBERS].assign(day=days, batch=days.astype("category"))
    columns = make_column_transformer(
        (OneHotEncoder(), ["batch"]), ("passthrough", NUMBERS)
    )
    model = make_pipeline(columns, lightgbm()).fit(X, y)
    seconds = (days - pd.Timestamp("1970")).dt.total_seconds()
    found = serve(to_onnx(model, X), X.assign(day=seconds, batch=seconds))
    assert_allclose(found["probabilities"], model.predict_proba(X))


@pytest.mark.parametrize("library", [pd, pl])
def test_each_column_gets_its_variants(library):
    X = library.DataFrame({"load": [0.5, 2.0], "age": [3, 4], "site": ["dock", "mill"]})
    variants = dict(make_variants(read_rows(Graph(), X)))

    def values(phrase, column):
        return pd.Series(variants[f"rows with {phrase}"][column].to_list())

    assert values("missing values", "load").isna().any()
    assert values("missing values", "site").isna().any()
    assert not values("unseen levels", "site").isin(["dock", "mill"]).all()
    assert np.isinf(values("infinite values", "load")).any()
    for column in ("load", "age"):
        assert (values("zeros", column) == 0).any()
        assert values("far values", column).max() > 1000


def test_a_threshold_is_not_dropped():
    X, y = awkward_frame()
    model = FixedThresholdClassifier(GaussianNB(), threshold=0.1).fit(X[NUMBERS], y)
    with pytest.raises(TypeError, match="FixedThresholdClassifier cannot be exported"):
        to_onnx(model, X[NUMBERS])


@pytest.mark.parametrize("opset", [13, 18])
def test_skl2onnx_converts_whole_pipelines(opset):
    X, y = awkward_frame(n_classes=3, dtype=np.float32)
    X = X[NUMBERS].to_numpy() - np.float32([0, 100])
    model = make_pipeline(StandardScaler(), sc.VectorScaling(lightgbm(), cv=2)).fit(
        X, y
    )
    exported = skl2onnx.to_onnx(model, X, options={"zipmap": False}, target_opset=opset)
    assert_allclose(
        serve(exported, X)["probabilities"], model.predict_proba(X), atol=1e-4
    )


def test_the_example_serves_without_the_training_packages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = Path(__file__).parents[1] / "examples"
    trained = runpy.run_path(examples / "onnx_export.py")
    script = f"""
import runpy, sys
sys.modules.update(dict.fromkeys(["skcredal", "sklearn", "scipy", "onnx", "torch"]))
runpy.run_path({str(examples / "onnx_serve.py")!r})
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    served = np.array(re.findall(r"=(\S+)", output), float).reshape(3, 3)
    assert_allclose(
        served, trained["model"].predict_proba(trained["X"][::60]), atol=1e-3
    )
