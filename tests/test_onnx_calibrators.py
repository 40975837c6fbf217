"""Exported calibrators predict in ONNX Runtime as they do here."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import skcredal as sc
from skcredal._meta.unwrap import unwrap
from skcredal.onnx import to_onnx
from tests.estimators import CALIBRATORS, name_of, seeded
from tests.scores import make_logits, make_votes
from tests.serving import serve
from tests.test_onnx import awkward_frame

every_calibrator = pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
two_and_more = pytest.mark.parametrize("K", [2, 4])

METHODS = {
    "label": "predict",
    "probabilities": "predict_proba",
    "interval": "predict_interval",
    "novelty": "predict_novelty",
    "set": "predict_set",
    "abstain": "predict_abstain",
}


def assert_agrees(model, X, new=None, exported=None):
    """Export with the rows X, and compare every output on other rows."""
    new = X if new is None else new
    found = serve(exported or to_onnx(model, X), new)
    final, rows = unwrap(model, new)
    assert [*found] == [name for name, m in METHODS.items() if hasattr(final, m)]
    for name, result in found.items():
        expected = getattr(final, METHODS[name])(rows)
        if result.dtype.kind == "f":
            assert_allclose(result, expected, atol=1e-6, rtol=0, err_msg=name)
        elif name == "label" and "probabilities" in found:
            is_clear = np.diff(np.sort(found["probabilities"])[:, -2:])[:, 0] > 1e-6
            assert_array_equal(result[is_clear], expected[is_clear])
        else:
            assert_array_equal(result, expected, err_msg=name)
    return found


def frames(K, seed=0):
    """Return a frame, its labels, and new rows with gaps, far values and new levels."""
    (X, y), (new, _) = (awkward_frame(n, K, seed=seed + n) for n in (400, 80))
    new["gap"] *= np.resize([1, 1, 1e6, -1e6, 0], len(new))
    new.loc[::7, "peak load"] = np.nan
    new.loc[::5, "shop"] = "unseen"
    as_categories = {"shop": "category", "site": "category"}
    return X.astype(as_categories), y, new.astype(as_categories)


def lightgbm(n_trees=4):
    return LGBMClassifier(n_estimators=n_trees, num_leaves=5, n_jobs=1, verbose=-1)


def features(K):
    X, y = make_classification(
        400, 6, n_informative=5, n_redundant=0, n_classes=K, flip_y=0.2, random_state=0
    )
    return X[:200].astype(np.float32), y[:200], X[200:].astype(np.float32)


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
def test_around_fold_forests_in_a_pipeline(cls):
    X, y, new = features(2)
    forest = RandomForestClassifier(10)
    model = seeded(make_pipeline(StandardScaler(), cls(forest, cv=2, ensemble=True)))
    assert_agrees(model.fit(X, y + 1), new)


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


@pytest.mark.parametrize("cls", [sc.VectorScaling, sc.AbstainingClassifier])
def test_score_columns_that_are_named_after_the_classes(cls):
    logits, y = make_logits(200, 3)
    X = pd.DataFrame(logits, columns=["a", "b", "c"])
    model = cls("logits").fit(X, X.columns[y])
    assert_agrees(model, X[["c", "a", "b"]] / 2)


@pytest.mark.parametrize("cls", [sc.TemperatureScaling, sc.HistogramBinning])
def test_scores_that_python_refuses_give_nan(cls):
    X, y = make_logits(100, 3)
    exported = to_onnx(seeded(cls("logits", cv=2)).fit(X, y), X[:1])
    bad = np.array([[np.nan, 0, 0], [0, np.inf, 0], [-np.inf] * 3, [0, 0, 0]])
    assert_array_equal(
        np.isnan(serve(exported, bad)["probabilities"]).all(axis=1), [1, 1, 1, 0]
    )


@pytest.mark.parametrize(
    "bad", [[np.nan, 0.5, 0.5], [-0.2, 0.6, 0.6], [0.5, 0.5, 0.5], [0, 0, 0]]
)
def test_probabilities_that_python_refuses_give_nan(bad):
    X, y = make_votes(100, 3)
    model = sc.VennAbers("probabilities").fit(X, y)
    with pytest.raises(ValueError, match="X"):
        model.predict_proba([bad])
    found = serve(to_onnx(model, X[:1]), np.array([bad, X[0]]))
    assert_array_equal(np.isnan(found["interval"]).all(axis=(1, 2)), [True, False])


@pytest.mark.parametrize("cls", [sc.VennAbers, sc.HistogramBinning])
def test_float32_scores_stay_on_their_side_of_a_step(cls):
    """Few distinct rows give few scores, and those are the edges of the steps."""
    X, y, _ = features(2)
    X = np.sign(X[:, :4]) * np.float32(0.3)
    classifier = FrozenEstimator(LogisticRegression().fit(X, y))
    assert_agrees(cls(classifier).fit(X, y), X)


@two_and_more
@pytest.mark.parametrize("cls", [sc.TemperatureScaling, sc.VennAbers])
def test_intervals_around_a_credal_classifier(cls, K):
    X, y, new = features(K)
    credal = sc.CredalEnsembleClassifier(LogisticRegression(), n_members=2)
    model = seeded(cls(credal, cv=2)).fit(X.astype(float), y)
    assert "interval" in assert_agrees(model, new.astype(float))


def multicalibration(estimator, calibrator=sc.TemperatureScaling, **options):
    options |= {"calibrator": calibrator("logits"), "cv": 2, "random_state": 0}
    return sc.Multicalibration(estimator, **options)


def test_every_correction_on_a_frame():
    parts = set()
    for K, calibrator in [(2, sc.VennAbers), (4, sc.TemperatureScaling)]:
        X, y, new = frames(K)
        model = multicalibration(lightgbm(1), calibrator).fit(X, y)
        assert_agrees(model, X[:5], new)
        parts |= {*model._correction_}
    assert parts >= {"splines", "level_coef", "kernel", "trees"}


@pytest.mark.parametrize("cls", [multicalibration, sc.OnlineCalibration])
def test_precomputed_scores_beside_features(cls):
    X, y, new = frames(2)
    X["p"], new["p"] = (frame["age"] / 200 + 0.3 for frame in (X, new))
    model = cls("probabilities", score_columns="p").fit(X, y)
    assert model._correction_
    assert_agrees(model, X[:5], new)


@pytest.mark.parametrize("cls", [multicalibration, sc.OnlineCalibration])
def test_wide_features_from_a_transformer(cls):
    X, y, new = (part.astype(float) for part in features(2))
    weak = FrozenEstimator(LogisticRegression(C=1e-6).fit(X, np.arange(len(y)) % 2))
    model = cls(weak, features=PolynomialFeatures(4)).fit(X, y)
    assert_agrees(model, new)


@two_and_more
def test_online_calibration_as_it_stands(K):
    (logits, y), (new, _) = make_logits(300, K), make_logits(50, K, seed=1)
    model = sc.OnlineCalibration("logits", features=[])
    first = assert_agrees(model.partial_fit(logits, y, classes=range(K)), new)
    later = assert_agrees(model.partial_fit(logits, y // 2), new)
    assert np.abs(first["probabilities"] - later["probabilities"]).max() > 0.05
