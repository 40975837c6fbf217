"""Exported models predict in ONNX Runtime as they do here."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsOneClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

import skcredal as sc
from skcredal.onnx import to_onnx
from skcredal.onnx._inputs import as_feeds
from tests.estimators import CALIBRATORS, ESTIMATORS, build, name_of, seeded
from tests.scores import make_logits, make_votes

pytestmark = pytest.mark.filterwarnings("error:In ONNX Runtime")
every_calibrator = pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
two_and_more = pytest.mark.parametrize("K", [2, 4])


def features(K):
    X, y = make_classification(
        400, 6, n_informative=5, n_redundant=0, n_classes=K, flip_y=0.2, random_state=0
    )
    return X[:200].astype(np.float32), y[:200], X[200:].astype(np.float32)


def run(exported, X):
    onnx.checker.check_model(exported)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    names = [entry.name for entry in session.get_inputs()]
    return session.run(None, dict(zip(names, as_feeds(X).values(), strict=True)))


def assert_agrees(model, X, n_moved=0):
    """Allow `n_moved` rows that float32 moves across an edge."""
    exported = to_onnx(model, X[:2])
    assert [o.name for o in exported.graph.output][:2] == ["label", "probabilities"]
    label, proba, *others = run(exported, X)
    expected = model.predict_proba(X)
    is_close = np.abs(proba - expected).max(axis=1) < 1e-4
    assert np.count_nonzero(~is_close) <= n_moved
    is_clear = is_close & (np.diff(np.sort(expected)[:, -2:])[:, 0] > 1e-4)
    assert_array_equal(label[is_clear], model.predict(X)[is_clear])
    return others


@every_calibrator
@two_and_more
def test_precomputed_scores(cls, K):
    (logits, y), (new, _) = make_logits(300, K), make_logits(100, K, seed=1)
    new = np.r_[new, 50 * new[:10], logits[:20]]
    new[0, 0] = new[1, 1] = -np.inf
    names = np.array(["b", "a", "dé", "c"])[:K]
    model = seeded(cls("logits", classes=names, cv=2)).fit(logits, names[y])
    assert_agrees(model, new)
    (votes, y), (new, _) = make_votes(300, K), make_votes(100, K, seed=1)
    assert_agrees(seeded(cls("probabilities", cv=2)).fit(votes, y), new)


@every_calibrator
@two_and_more
def test_around_fold_forests_in_a_pipeline(cls, K):
    X, y, new = features(K)
    forest = RandomForestClassifier(30)
    model = seeded(make_pipeline(StandardScaler(), cls(forest, cv=2, ensemble=True)))
    assert_agrees(model.fit(X, y + 1), new, n_moved=1)


@pytest.mark.parametrize(
    "model",
    [
        sc.GaussianProcessCalibration("logits", inference="sample"),
        sc.IMaxBinning("logits", scaler=sc.TemperatureScaling("logits")),
        sc.IsotonicCalibration("logits", interpolation="step"),
        sc.MatrixScaling(sc.SplineCalibration("logits"), cv="in_sample"),
    ],
    ids=str,
)
@two_and_more
def test_options_and_chains(model, K):
    X, y = make_logits(300, K)
    assert_agrees(seeded(model).fit(X[:200], y[:200]), X.astype(np.float32))


@pytest.mark.parametrize("source", ["logits", "probabilities"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_two_classes_as_one_column(source, shape):
    votes, y = make_votes(200, 2)
    column = (votes[:, 1] - 0.5 * (source == "logits")).reshape(shape)
    assert_agrees(sc.BetaCalibration(source).fit(column, y > 0), column)


@pytest.mark.parametrize(
    "classifier",
    [
        AdaBoostClassifier(n_estimators=5),
        GaussianNB(),
        GradientBoostingClassifier(n_estimators=5),
        HistGradientBoostingClassifier(max_iter=5),
        KNeighborsClassifier(),
        LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1),
        LinearSVC(),
        OneVsOneClassifier(LogisticRegression()),
        QuadraticDiscriminantAnalysis(),
        RidgeClassifier(),
        SVC(),
        XGBClassifier(n_estimators=5, n_jobs=1),
        GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1]}, cv=2),
        make_sampling_pipeline(SMOTE(), LogisticRegression()),
        sc.VennAbers(LogisticRegression(), cv=2, ensemble=True),
    ],
    ids=lambda model: type(model).__name__,
)
@two_and_more
def test_around_other_classifiers(classifier, K):
    X, y, new = features(K)
    model = seeded(sc.VectorScaling(classifier, cv=2)).fit(X, y)
    assert_agrees(model, new, n_moved=1)
    frozen = FrozenEstimator(model.estimator_)
    assert_agrees(sc.TemperatureScaling(frozen).fit(X, y), new.astype(float), n_moved=1)


def messy_frame(n_rows=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "income": rng.normal(size=n_rows).astype(np.float32),
            "region": pd.Categorical(rng.choice(["north", "süd", "x", None], n_rows)),
            "age": rng.integers(20, 70, n_rows),
            "grade": pd.Categorical(rng.choice([10, 3, 7], n_rows)),
            "is_new": rng.random(n_rows) < 0.3,
        }
    )
    signal = frame["income"] + 2 * (frame["region"] == "x") - (frame["grade"] == 7)
    frame.loc[::9, "income"] = np.nan
    return frame, np.where(signal + rng.logistic(size=n_rows) > 0, "yes", "no")


def test_lightgbm_on_a_frame_with_categories():
    frame, y = messy_frame()
    trees = LGBMClassifier(n_estimators=20, min_data_per_group=5, verbose=-1, n_jobs=1)
    model = sc.CalibratorCV(trees, cv=2, ensemble=True).fit(frame, y)
    unseen = frame["region"].cat.rename_categories({"north": "west"})
    assert_agrees(model, frame)
    assert_agrees(model, frame.assign(region=unseen))


def test_columns_and_text_reach_a_wrapped_pipeline():
    frame, y = messy_frame()
    frame = frame.dropna().astype({"region": object})
    y = y[frame.index]
    columns = make_column_transformer(
        (OneHotEncoder(), ["region", "grade"]), (StandardScaler(), ["income"])
    )
    inside = sc.PlattScaling(
        make_pipeline(columns, LogisticRegression()), ensemble=True
    )
    outside = make_pipeline(columns, sc.PlattScaling(LogisticRegression()))
    for model in (inside, outside):
        assert_agrees(model.fit(frame, y), frame)
    texts = np.array(["good fine", "bad poor", "good poor", "fine bad day"] * 5)
    words = make_pipeline(TfidfVectorizer(lowercase=False), LogisticRegression())
    assert_agrees(sc.PlattScaling(words).fit(texts, [1, 0] * 10), texts)


@pytest.mark.parametrize("opset", [13, None])
def test_skl2onnx_converts_whole_pipelines(opset):
    X, y, new = features(4)
    model = make_pipeline(
        StandardScaler(), sc.CalibratorCV(LogisticRegression(), cv=2)
    ).fit(X, y)
    exported = skl2onnx.to_onnx(model, X, options={"zipmap": False}, target_opset=opset)
    assert_allclose(run(exported, new)[1], model.predict_proba(new), atol=1e-4)


@every_calibrator
def test_scores_that_python_refuses_give_nan(cls):
    X, y = make_logits(100, 3)
    exported = to_onnx(seeded(cls("logits", cv=2)).fit(X, y), X[:1])
    bad = np.array([[np.nan, 0, 0], [0, np.inf, 0], [-np.inf] * 3, [0, 0, 0]])
    assert_array_equal(np.isnan(run(exported, bad)[1]).all(axis=1), [1, 1, 1, 0])


@pytest.mark.parametrize(
    "cls", [c for c in ESTIMATORS if c not in CALIBRATORS], ids=name_of
)
def test_other_estimators_convert_or_are_refused_by_name(cls):
    X, y, new = features(4)
    model = build(cls).fit(X, y)
    if "max_epochs" in model.get_params():
        assert_agrees(model, new)
    else:
        with pytest.raises(TypeError, match=f"{cls.__name__} cannot be exported"):
            to_onnx(model, X)


def test_what_cannot_be_exported_is_named():
    class Halving(sc.TemperatureScaling):
        def _apply_map(self, scores):
            return scores.proba() / 2 + 0.25

    frame, y = messy_frame()
    X = frame[["age"]].to_numpy(np.float32)
    for name, model, rows in [
        ("DummyClassifier", sc.PlattScaling(DummyClassifier()), X),
        ("Halving", Halving(LogisticRegression()), X),
        (
            "FixedThreshold",
            FixedThresholdClassifier(sc.PlattScaling(LogisticRegression())),
            X,
        ),
        (
            "HistGradient",
            sc.PlattScaling(HistGradientBoostingClassifier(max_iter=2)),
            frame,
        ),
    ]:
        with pytest.raises(TypeError, match=f"{name}.* cannot be exported"):
            to_onnx(model.fit(rows, y), rows)


def test_a_disagreement_warns():
    X, y, _ = features(2)
    # Float32 cannot tell these values apart.
    X = 1e8 + X.astype(np.float64)
    model = sc.PlattScaling(make_pipeline(StandardScaler(), LogisticRegression())).fit(
        X, y
    )
    with pytest.warns(UserWarning, match="differ by more than"):
        to_onnx(model, X)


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
