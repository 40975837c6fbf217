"""Attempts to get training rows, and unused columns, back out of saved models."""

import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
import skops.io
from onnx import numpy_helper
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcredal import CreNetClassifier, DistanceAwareClassifier
from skcredal._utils.table import Table
from skcredal.novelty._space import coordinates
from skcredal.onnx import to_onnx
from tests.novelty.rows import gaussians

X, Y = gaussians(np.random.default_rng(0), 300, 12)


def arrays_in(model, form):
    """Return every array of a saved model, without the help of its classes."""
    if form == "onnx":
        return [*map(numpy_helper.to_array, to_onnx(model, X[:9]).graph.initializer)]
    if form == "skops":
        archive = zipfile.ZipFile(io.BytesIO(skops.io.dumps(model)))
        names = (name for name in archive.namelist() if name.endswith(".npy"))
        return [np.load(io.BytesIO(archive.read(name))) for name in names]
    found = []

    class Collector(pickle.Pickler):
        def persistent_id(self, thing):
            if isinstance(thing, np.ndarray):
                found.append(thing)

    Collector(io.BytesIO()).dump(model)
    return found


@pytest.fixture(scope="module", params=["wrapper", "networks"])
def model(request):
    if request.param == "wrapper":
        return DistanceAwareClassifier(LogisticRegression()).fit(X, Y)
    small = {"hidden_layer_sizes": (16,), "max_epochs": 2, "early_stopping": True}
    return CreNetClassifier(2, device="cpu", random_state=0, **small).fit(X, Y)


@pytest.mark.parametrize("form", ["pickle", "skops", "onnx"])
def test_no_row_can_be_rebuilt(model, form):

    # The reader knows the scaling, and tries every stored vector of the right length.
    placed = coordinates(model._novelty["spaces"][0], Table(X, Y[:, None][:, :0]))
    tables = [a for a in arrays_in(model, form) if a.ndim == 2 and a.dtype.kind == "f"]
    vectors = np.vstack([b for a in tables for b in (a, a.T) if b.shape[1] == 12])
    assert len(vectors) > 30
    assert max(max(a.shape) for a in tables) <= len(X) / 2
    for rows in (X, placed, placed - placed.mean(axis=0)):
        neighbours = np.sort(cdist(rows, rows))[:, 1]
        assert cdist(rows, vectors).min() > 0.35 * np.median(neighbours)


@pytest.mark.parametrize("n_rows", [1, 4])
def test_a_small_class_or_an_outlier_is_no_prototype(n_rows):
    rows, y = X.copy(), Y.copy()
    rows[:n_rows] += 9
    y[:n_rows] = 3
    model = DistanceAwareClassifier(DummyClassifier()).fit(rows, y)
    assert model.predict_novelty(rows[:n_rows]).min() > 0.95
    assert not np.isin(
        rows[:n_rows],
        np.concatenate(
            [a.ravel() for a in arrays_in(model, "pickle") if a.dtype == float]
        ),
    ).any()


@pytest.mark.parametrize("weight", [None, np.full(300, 800.0)])
def test_nothing_is_kept_of_ids_rare_levels_and_dropped_columns(weight):
    frame = pd.DataFrame(X[:, :3], columns=[*"abc"]).assign(
        email=[f"user{i}@mail.example" for i in range(300)],
        town=["Hamlet"] + 299 * ["City"],
        creed=np.where(X[:, 4] > 0, "Stoic", "Cynic"),
    )
    plain = DistanceAwareClassifier(DummyClassifier()).fit(frame, Y, weight)
    saved = pickle.dumps(plain)
    assert b"Stoic" in saved and b"@mail" not in saved and b"Hamlet" not in saved
    scale = make_column_transformer((StandardScaler(), [*"abc"]))
    model = DistanceAwareClassifier(make_pipeline(scale, LogisticRegression()))
    assert b"Stoic" not in pickle.dumps(model.fit(frame, Y))
    changed = frame.assign(creed="Sceptic")
    assert (model.predict_novelty(changed) == model.predict_novelty(frame)).all()


def test_a_customers_visits_are_not_a_prototype():
    visits = X[:60].repeat(8, axis=0)
    visits[:, -1] = np.random.default_rng(0).normal(size=480)
    model = DistanceAwareClassifier(DummyClassifier())
    model.fit(visits, Y[:60].repeat(8), groups=np.arange(480) // 8)
    assert len(model._novelty["tables"][0]["labels"]) <= 480 / 25


def test_rare_words_are_not_stored():
    rows = sparse.random(300, 2000, 0.01, format="csr", random_state=0)
    model = DistanceAwareClassifier(DummyClassifier()).fit(rows, Y)
    stored = abs(model._novelty["tables"][0]["points"][:2000]).sum(axis=1) > 0
    assert stored.any() and rows.getnnz(axis=0)[stored].min() >= 5
