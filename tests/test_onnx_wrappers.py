"""Exported sets, abstention, novelty and credal ensembles, alone and nested."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper
from packaging.version import Version
from scipy import sparse
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import skcredal as sc
from skcredal.onnx import to_onnx
from tests.estimators import seeded
from tests.scores import make_logits, make_votes
from tests.serving import serve
from tests.stored.archive import read_archive, unpack_input
from tests.test_onnx_calibrators import (
    assert_agrees,
    features,
    frames,
    lightgbm,
    multicalibration,
)


def numbers(K):
    X, y, new = features(K)
    return X.astype(float), y, np.r_[new, 10 * new[:10]].astype(float)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"conformity_score": "aps", "cv": 3},
        {"by_class": True, "coverage": 0.6},
        {"allow_empty": True, "coverage": 0.4},
    ],
    ids=str,
)
@pytest.mark.parametrize("classifier", [LogisticRegression(), LinearSVC()], ids=str)
def test_sets_of_fold_models(classifier, options):
    X, y, new = numbers(4)
    model = sc.ConformalClassifier(classifier, **{"cv": 2} | options)
    assert_agrees(model.fit(X, y), new)


def test_sets_where_a_fold_lacks_a_class():
    X, y, new = numbers(4)
    first = np.flatnonzero(y > 0)[:100]
    rest = np.setdiff1d(np.arange(len(y)), first)
    model = sc.ConformalClassifier(GaussianNB(), cv=[(first, rest), (rest, first)])
    assert_agrees(model.fit(X, y), new)


@pytest.mark.parametrize("by", ["site", "grade", "is_new"])
def test_sets_by_a_column_of_precomputed_scores(by):
    X, y, new = frames(2)
    X, new = (
        f[[by]].assign(z=f["motor.wear"] - 100 + np.sin(f.index)) for f in (X, new)
    )
    model = sc.ConformalClassifier("logits", by=by, coverage=0.8).fit(X, y)
    assert len({t[0] for t in model.segment_thresholds_.values()}) > 1
    assert_agrees(model, X, new)


@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("by_class", [False, True])
def test_tied_rows_all_get_the_class(score, by_class):
    (votes, y), (new, _) = make_votes(400, 3), make_votes(400, 3, seed=1)
    model = sc.ConformalClassifier(
        "probabilities", conformity_score=score, by_class=by_class, allow_empty=True
    ).fit(votes, y)
    found, expected = serve(to_onnx(model, votes), new)["set"], model.predict_set(new)
    assert (found >= expected).all()
    if score == "lac":
        assert (np.isclose(new, model.thresholds_) | (found == expected)).all()
    # Rows with another top probability than the last admitted one are told apart.
    for differs in (found != expected).T:
        assert len(np.unique(new[differs].max(axis=1).round(6))) <= 1
    model.partial_fit(votes, y)
    found, expected = serve(to_onnx(model, votes), new)["set"], model.predict_set(new)
    assert (found >= expected).all()
    assert (found > expected).any()


@pytest.mark.parametrize("cls", [sc.ConformalClassifier, sc.AbstainingClassifier])
def test_cut_offs_after_partial_fit(cls):
    (logits, y), (new, _) = make_logits(400, 3), make_logits(200, 3, seed=1)
    model = cls("logits", by_class=True, coverage=0.8).fit(logits, y)
    *_, before = assert_agrees(model, new).values()
    *_, after = assert_agrees(model.partial_fit(logits / 3, y), new).values()
    assert (before != after).any()


@pytest.mark.parametrize(
    ("uncertainty", "measure"),
    [
        ("total", None),
        ("aleatoric", None),
        ("epistemic", None),
        ("epistemic", "hartley"),
        ("entropy", None),
        ("margin", None),
        ("novelty", None),
    ],
)
@pytest.mark.parametrize("K", [2, 4])
def test_abstention_by_each_uncertainty(K, uncertainty, measure):
    X, y, new = numbers(K)
    credal = FrozenEstimator(seeded(sc.DistanceAwareClassifier(GaussianNB())).fit(X, y))
    model = sc.AbstainingClassifier(
        credal, coverage=0.5, uncertainty=uncertainty, measure=measure
    )
    found = assert_agrees(model.fit(new[:200], y), X[:1], np.r_[X, new + 0.1])
    assert 0.1 < found["abstain"].mean() < 0.9


def test_the_lower_entropy_of_many_classes_is_refused():
    X, y = make_logits(200, 11)
    credal = FrozenEstimator(sc.VennAbers("logits").fit(X, y))
    model = sc.AbstainingClassifier(credal, uncertainty="epistemic").fit(X, y)
    with pytest.raises(TypeError, match='AbstainingClassifier.*uncertainty="total"'):
        to_onnx(model, X)
    assert_agrees(model.set_params(uncertainty="total").fit(X, y), X[:1], X / 2)


@pytest.mark.parametrize(
    "members",
    [
        RandomForestClassifier(10, min_samples_leaf=2),
        BaggingClassifier(LinearSVC(), 4, max_features=3),
        VotingClassifier(
            [("a", GaussianNB()), ("b", LinearSVC()), ("c", DecisionTreeClassifier())],
            weights=[1, 2, 0],
        ),
        LogisticRegression(),
        [GaussianNB().fit(np.eye(6), [1, 3] * 3), LogisticRegression()],
    ],
    ids=lambda members: type(members).__name__,
)
def test_credal_ensembles(members):
    X, y, new = numbers(4)
    model = sc.CredalEnsembleClassifier(members, n_members=2, random_state=0)
    assert_agrees(model.fit(X[:90], y[:90]), new)


def test_novelty_of_a_pipeline_and_of_sparse_rows():
    X, y, new = numbers(4)
    steps = make_pipeline(StandardScaler(), PolynomialFeatures(), LinearSVC())
    assert_agrees(sc.DistanceAwareClassifier(steps).fit(X, y), new)
    X = sparse.random_array((260, 300), density=0.03, random_state=0, format="csr")
    model = sc.DistanceAwareClassifier(LogisticRegression()).fit(X[:200], y)
    assert_agrees(model, sparse.vstack([X[190:], 0 * X[:1]], format="csr"))


WRAPPERS = [
    lambda inner: sc.VennAbers(inner),
    lambda inner: multicalibration(inner),
    lambda inner: sc.OnlineCalibration(inner, features=["gap", "shop"]),
    lambda inner: sc.ConformalClassifier(inner, by="site", conformity_score="aps"),
    lambda inner: sc.AbstainingClassifier(inner, by_class=True, coverage=0.7),
    lambda inner: sc.DistanceAwareClassifier(inner),
    lambda inner: sc.CredalEnsembleClassifier([inner, lightgbm(2)]),
]


@settings(max_examples=4, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(WRAPPERS), min_size=2, max_size=3),
    st.sampled_from([2, 3]),
    st.integers(0, 1000),
)
def test_random_nestings_on_awkward_frames(wrappers, K, seed):
    X, y, new = frames(K, seed)
    model = lightgbm(12).fit(X, y)
    for wrap in wrappers:
        model = wrap(FrozenEstimator(model)).fit(X, y)
    exported, is_same = to_onnx(model, X.dropna()[:3]), np.ones(len(new), dtype=bool)
    if hasattr(model, "predict_set"):
        # Only rows that tie at a cut-off may get a larger set.
        found, expected = serve(exported, new)["set"], model.predict_set(new)
        is_same = (found == expected).all(axis=1)
        assert (found >= expected).all()
        assert is_same.mean() > 0.9
    assert_agrees(model, X, new[is_same], exported)


def test_no_graph_holds_a_training_value():
    X, y, _ = numbers(2)
    inner = multicalibration(LogisticRegression(C=1e-4))
    model = sc.DistanceAwareClassifier(inner, random_state=0).fit(X, y)
    assert "kernel" in model.estimator_._correction_
    graph = to_onnx(model, X).graph
    arrays = [numpy_helper.to_array(constant) for constant in graph.initializer]
    stored = np.concatenate([a.ravel() for a in arrays if a.dtype.kind == "f"])
    # A column's median is somebody's cell, but no row has more than a few of those.
    assert np.isin(X, stored).sum(axis=1).max() <= 2


@pytest.mark.parametrize(
    "name",
    [
        "correction_mixed_3",
        "correction_columns",
        "frame_calibrated_ensemble_2",
        "frame_conformal_3",
        "conformal_scores",
        "frame_abstaining_by_class_3",
        "network_no_novelty",
        "distance_pipeline",
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_models_of_version_0_2_0(name):
    files = read_archive(Path(__file__).parent / "stored/v0_2_0.tar.xz")
    X, _, needs = pickle.loads(files[f"{name}.expected"])
    if Version(sklearn.__version__) < Version(needs):
        pytest.skip(f"it holds parts of scikit-learn {needs}")
    model, X = pickle.loads(files[f"{name}.pkl"]), unpack_input(X)
    if isinstance(model, sc.DistanceAwareClassifier):
        with pytest.raises(TypeError, match="holds training rows.*its estimator_"):
            to_onnx(model, X)
        model = model.estimator_
    assert_agrees(model, X)
