"""Exported networks predict in ONNX Runtime as they do in torch."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skl2onnx
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import skcredal as sc
from skcredal.onnx import to_onnx
from tests.serving import serve
from tests.test_onnx_calibrators import assert_agrees, features

QUICK = {"n_members": 2, "max_epochs": 2, "random_state": 0, "device": "cpu"}


def table(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n),
            "visits": rng.poisson(2, n),
            "region": pd.Categorical(rng.choice(["a", "b", "ü", None], n)),
            "shop": rng.choice([f"s{i}" for i in range(60 + seed)], n),
            "member": rng.random(n) < 0.3,
            "account": pd.Categorical(2**40 + rng.integers(3 + seed, size=n)),
            "band": pd.cut(rng.random(n), [0, 0.3, 0.8]),
            "mixed": rng.choice(np.array([1, 2.0, "n/a", None]), n),
            "is_known": pd.array(rng.choice([True, False, None], n), "boolean"),
            "empty": None,
            "grade": pd.Categorical(rng.choice([0.1, 2.0, np.nan], n)),
        }
    )
    y = np.where(frame["age"] + 15 * frame["member"] > 45, "yes", "no")
    frame.loc[::7, "age"] = np.nan
    return frame, y


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"credal_set": "mean", "distance_aware": False},
        {"decision": "maximin", "batch_norm": False, "numeric_embedding": False},
        {"decision": "maximax", "n_members": 1, "hidden_layer_sizes": (8, 8, 4)},
    ],
    ids=str,
)
@pytest.mark.parametrize("K", [2, 4])
def test_crenet_agrees_near_and_far_from_its_data(K, options):
    X, y, new = features(K)
    model = sc.CreNetClassifier(**QUICK | options).fit(X, y)
    assert_agrees(model, np.vstack([new, X[:20], 2 * new[:50], 1e6 * new[:5]]))


@pytest.mark.parametrize(
    "options",
    [{}, {"combine": "product", "dropout": 0.2, "n_dropout_samples": 2}],
    ids=str,
)
def test_the_deep_ensemble_agrees(options):
    X, y, new = features(4)
    assert_agrees(sc.DeepEnsembleClassifier(**QUICK | options).fit(X, y), new)


@pytest.mark.parametrize(
    "columns", [slice(None), ["region", "shop"], ["shop"], ["member"]], ids=str
)
def test_frames_with_missing_and_unseen_values(columns):
    (frame, y), (new, _) = table(400, 0), table(100, 5)
    model = sc.CreNetClassifier(**QUICK).fit(frame.loc[:, columns], y)
    new = new.loc[:, columns]
    assert_agrees(model, new)


def test_polars_and_listed_categories():
    X, y, new = features(2)
    X[:, 0], new[:, 0] = X[:, 0].round(), new[:, 0].round()
    model = sc.CreNetClassifier(categorical_features=[0], **QUICK)
    assert_agrees(model.fit(X, y), new)
    assert_agrees(model.fit(pl.DataFrame(X), y), pl.DataFrame(new))


def test_sparse_rows():
    X = sparse.random_array((300, 600), density=0.02, random_state=0, format="csr")
    y = X[:, :300].sum(axis=1) > X[:, 300:].sum(axis=1)
    model = sc.CreNetClassifier(**QUICK).fit(X[:200], y[:200])
    assert_agrees(model, sparse.vstack([X[190:], 0 * X[:1]], format="csr"))


def test_wide_rows_with_repeats():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 8)) @ rng.normal(size=(8, 300))
    X[:60] = 0
    model = sc.CreNetClassifier(**QUICK | {"max_epochs": 1})
    assert_agrees(model.fit(X[5:-50], X[5:-50, 0] > 0), np.vstack([X[:5], X[-50:]]))


def test_pipelines_and_wrappers_around_crenet():
    X, y, new = (part.astype(float) for part in features(4))
    model = make_pipeline(StandardScaler(), sc.CreNetClassifier(**QUICK)).fit(X, y)
    assert_agrees(model, new)
    interval = serve(skl2onnx.to_onnx(model, X), new)["interval"]
    assert_allclose(interval, sc.predict_interval(model, new), atol=1e-6)
    assert_agrees(sc.TemperatureScaling(FrozenEstimator(model)).fit(X, y), new)


@pytest.mark.parametrize("measure", [None, "entropy"])
def test_abstention_by_a_deep_ensemble(measure):
    X, y, new = features(4)
    networks = FrozenEstimator(sc.DeepEnsembleClassifier(**QUICK).fit(X, y))
    model = sc.AbstainingClassifier(networks, uncertainty="epistemic", measure=measure)
    assert assert_agrees(model.fit(X, y), new)["abstain"].any()


def test_infinity_gives_nan():
    X, y, new = features(2)
    new[0, 0] = np.inf
    found = serve(to_onnx(sc.CreNetClassifier(**QUICK).fit(X, y), X), new[:2])
    assert_array_equal(np.isnan(found["probabilities"]).all(axis=1), [True, False])
    assert_array_equal(np.isnan(found["novelty"]), [True, False])


def test_a_custom_backbone_is_refused_by_name():
    X, y, _ = features(2)
    model = sc.CreNetClassifier(module=nn.Linear(6, 4), **QUICK).fit(X, y)
    with pytest.raises(TypeError, match="CreNetClassifier cannot.*module of your own"):
        to_onnx(model, X)


def test_stored_training_rows_are_refused_with_a_remedy_that_works():
    old = pickle.loads((Path(__file__).parent / "crenet/state_v1.pkl").read_bytes())
    model = old["models"][0][0]
    with pytest.raises(TypeError, match="holds training rows.*distance_aware=False"):
        to_onnx(model, old["X"])
    assert_agrees(model.set_params(distance_aware=False), old["X"])
