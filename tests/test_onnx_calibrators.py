"""Exported calibrators predict in ONNX Runtime as they do here."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skcredal as sc
from skcredal.onnx import to_onnx
from tests.estimators import CALIBRATORS, name_of, seeded
from tests.scores import make_logits, make_votes
from tests.serving import assert_agrees, serve

every_calibrator = pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
two_and_more = pytest.mark.parametrize("K", [2, 4])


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
@two_and_more
def test_around_fold_forests_in_a_pipeline(cls, K):
    X, y, new = features(K)
    forest = RandomForestClassifier(30)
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


@every_calibrator
def test_scores_that_python_refuses_give_nan(cls):
    X, y = make_logits(100, 3)
    exported = to_onnx(seeded(cls("logits", cv=2)).fit(X, y), X[:1])
    bad = np.array([[np.nan, 0, 0], [0, np.inf, 0], [-np.inf] * 3, [0, 0, 0]])
    assert_array_equal(
        np.isnan(serve(exported, bad)["probabilities"]).all(axis=1), [1, 1, 1, 0]
    )
