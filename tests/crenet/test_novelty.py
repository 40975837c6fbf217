"""CreNet's novelty: its false alarms, its inputs, and when it is there."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.utils.data import TensorDataset

from skcredal import CreNetClassifier, predict_novelty
from tests.novelty.rows import assert_uniform, documents, gaussians


def make(**options):
    small = {"hidden_layer_sizes": (32,), "max_epochs": 10, "numeric_embedding": False}
    return CreNetClassifier(3, device="cpu", random_state=0, **small | options)


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.vectors = nn.EmbeddingBag(60, 8)

    def forward(self, ids):
        return self.vectors(ids)


@pytest.mark.parametrize(
    ("copies", "jitter", "holds_out"), [(1, 0, True), (3, 0.02, True), (3, 0, False)]
)
def test_uniform_on_new_familiar_rows(copies, jitter, holds_out):
    novelty = []
    for rng in map(np.random.default_rng, range(3)):
        X, y = (np.repeat(part, copies, axis=0) for part in gaussians(rng, 600, 8))
        model = make(early_stopping=holds_out).fit(
            X + jitter * rng.normal(size=X.shape), y
        )
        novelty.append(model.predict_novelty(gaussians(rng, 1000, 8)[0]))
    assert_uniform(np.concatenate(novelty), 0.02)


def test_frames_with_categories_and_missing_values():
    rng = np.random.default_rng(0)
    X, y = gaussians(rng, 1600, 3)
    X[:, 2][rng.random(1600) < 0.1] = np.nan
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=rng.choice([*"abc"], 1600))
    model, new = make().fit(frame[:800], y[:800]), frame[800:]
    novelty = model.predict_novelty(new)
    assert np.mean(novelty > 0.95) == pytest.approx(0.05, abs=0.025)
    assert_allclose(model.predict_novelty(new[:1]), novelty[:1], atol=1e-6)
    for strange in (new.assign(shop="z"), new.assign(x0=np.nan)):
        assert np.mean(model.predict_novelty(strange) > 0.95) > 0.9


@pytest.mark.parametrize("early_stopping", [True, False])
def test_sparse_rows_that_the_networks_memorise(early_stopping):
    rng = np.random.default_rng(0)
    model = make_pipeline(TfidfVectorizer(), make(early_stopping=early_stopping))
    model.fit(*documents(rng, 600))
    familiar = predict_novelty(model, documents(rng, 600)[0])
    strange = predict_novelty(model, documents(rng, 100, topics=[7])[0])
    # Taking the training rows' features at face value would flag a third.
    assert 0.01 < np.mean(familiar > 0.95) < (0.08 if early_stopping else 0.15)
    assert np.mean(strange > 0.95) > 0.8


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        lambda ids: {"ids": ids},
        lambda ids: TensorDataset(torch.tensor(ids)),
    ],
    ids=["ids", "dict", "dataset"],
)
def test_ids_are_measured_by_their_features(wrap):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 3
    ids = 20 * y[:, None] + rng.integers(10, size=(600, 12))
    train = (y < 2) & (np.arange(600) < 400)
    model = CreNetClassifier(2, module=Bag, max_epochs=3, device="cpu", random_state=0)
    novelty = model.fit(wrap(ids[train]), y[train]).predict_novelty(wrap(ids[400:]))
    assert roc_auc_score(y[400:] == 2, novelty) > 0.95


@pytest.mark.parametrize(
    "values",
    [
        np.arange(900),
        np.arange(900).astype(str),
        [f"2024-{i // 75 + 1:02}" for i in range(900)],
    ],
)
def test_later_rows_are_not_novel_for_their_id_or_time(values):
    X, y = gaussians(np.random.default_rng(0), 900, 3)
    frame = pd.DataFrame(X).add_prefix("x").assign(ticket=values)
    model = make(early_stopping=True).fit(frame[:600], y[:600])
    assert np.mean(model.predict_novelty(frame[600:]) > 0.95) < 0.12


def test_the_method_needs_distances(blobs):
    with pytest.raises(NotFittedError):
        make().predict_novelty(blobs[0])
    model = make(distance_aware=False)
    assert not hasattr(model, "predict_novelty")
    model.fit(*blobs).set_params(distance_aware=True)
    assert not hasattr(model, "predict_novelty")
    assert model.fit(*blobs).predict_novelty(blobs[0]).shape == (120,)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_from_the_first_release_must_be_refitted():
    path = Path(__file__).parents[1] / "stored" / "v0_1_0_defaults" / "models.pkl"
    stored = pickle.loads(path.read_bytes()).values()
    model, X, _ = next(s for s in stored if isinstance(s[0], CreNetClassifier))
    with pytest.raises(AttributeError) as error:
        model.predict_novelty(X)
    assert "Fit it again" in str(error.value.__cause__)
