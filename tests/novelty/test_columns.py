"""Fair rates for small levels, and the columns that explain a novel row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

import skcredal as sc
from tests.novelty.rows import gaussians

pytestmark = pytest.mark.filterwarnings("ignore:Most values of column")


def people(n_rows, seed):
    """Make rows whose small groups lie apart, and are more spread out."""
    rng = np.random.default_rng(seed)
    X, y = gaussians(rng, n_rows, 4)
    group = rng.choice(["large", "small", "tiny"], n_rows, p=[0.9, 0.07, 0.03])
    X[:, 3] = np.where(group == "large", X[:, 3], 2 + 1.5 * X[:, 3])
    frame = pd.DataFrame(X, columns=[*"abcd"])
    return frame.assign(group=group, shop=rng.choice([*"uvw"], n_rows)), y


def encoded(*steps):
    encode = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer(
        (encode, ["group", "shop"]), remainder=StandardScaler()
    )
    return make_pipeline(columns, *steps)


MODELS = {
    "frame": lambda: sc.DistanceAwareClassifier(DummyClassifier()),
    "pipeline": lambda: sc.DistanceAwareClassifier(encoded(LogisticRegression())),
    "components": lambda: sc.DistanceAwareClassifier(
        encoded(PCA(5), LogisticRegression())
    ),
    "networks": lambda: sc.CreNetClassifier(
        hidden_layer_sizes=(16,), max_epochs=4, early_stopping=True, random_state=0
    ),
}
NEW = people(8000, 1)[0]


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]().fit(*people(1500, 0))


def assert_fair(model):
    rates = (
        pd.Series(sc.predict_novelty(model, NEW) > 0.95).groupby(NEW["group"]).mean()
    )
    assert rates.max() <= 0.1 and rates["large"] > 0.03


def test_small_levels_are_not_flagged_for_being_small(model):
    assert_fair(model)


def test_indicator_columns_are_levels_too():
    assert_fair(encoded(MODELS["frame"]()).fit(*people(1500, 0)))


@pytest.mark.parametrize(
    ("column", "value"), [("a", 14.0), ("d", -8.0), ("group", "new"), ("shop", None)]
)
def test_a_corrupted_column_is_flagged_and_named(model, column, value):
    rows = NEW[:200].assign(**{column: value})
    assert np.mean(model.predict_novelty(rows) > 0.95) > 0.9
    shares = model.explain_novelty(rows)
    assert np.mean(rows.columns[shares.argmax(axis=1)] == column) > 0.9
    assert shares.min() >= 0
    assert_allclose(shares.sum(axis=1), 1)
    assert_allclose(sc.explain_novelty(make_pipeline(model), rows[:1]), shares[:1])


def test_a_value_that_is_only_wrong_beside_the_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 1)) + 0.2 * rng.normal(size=(700, 6))
    model = sc.DistanceAwareClassifier(DummyClassifier()).fit(X[:500], X[:500, 0] > 0)
    X[:, 4] *= -1
    rows = X[500:][model.predict_novelty(X[500:]) > 0.95]
    assert len(rows) > 80
    assert np.mean(model.explain_novelty(rows).argmax(axis=1) == 4) > 0.9


@pytest.mark.parametrize("kind", ["wide", "sparse", "backbone"])
def test_other_inputs_are_explained(kind):
    X, y = gaussians(np.random.default_rng(0), 150, 200)
    model, wrap = sc.DistanceAwareClassifier(DummyClassifier()), np.asarray
    if kind == "sparse":
        X, wrap = X * (X > 1.3), sparse.csr_array
    if kind == "backbone":
        model = sc.CreNetClassifier(2, module=lambda: nn.Linear(200, 4), max_epochs=1)
    model.fit(wrap(X), y)
    X[:, 77] = 60
    assert (model.explain_novelty(wrap(X[:20])).argmax(axis=1) == 77).all()


def test_columns_that_do_not_count_have_no_share():
    model = sc.DistanceAwareClassifier(DummyClassifier(), features=["a", "shop"])
    shares = model.fit(*people(300, 0)).explain_novelty(NEW[:20].assign(b=1e6))
    assert shares.any(axis=0).tolist() == [True, False, False, False, False, True]
