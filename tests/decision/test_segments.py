"""Sets that hold within each value of a column."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skcredal import ConformalClassifier
from tests.estimators import logistic

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SCORES = ["a", "b", "c"]


def draw(n, seed, weak="north"):
    """Draw logits that are too confident in one region, and where that is missing."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(n, 3))
    region = rng.choice(np.array(["north", "south", None]), n, p=[0.25, 0.6, 0.15])
    scale = np.where(region == weak, 0.3, np.where(pd.isna(region), 0.6, 1.2))
    y = (scale[:, None] * logits + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return pd.DataFrame(logits, columns=SCORES).assign(region=region), y


def coverages(sets, X, y, by_class=False):
    hit = pd.Series(sets[np.arange(len(y)), y])
    return hit.groupby([X["region"].fillna("none").to_numpy(), y * by_class]).mean()


X, Y = draw(6000, 0)
X_NEW, Y_NEW = draw(12_000, 1)
MODEL = make_pipeline(make_column_transformer(("passthrough", SCORES)), logistic())


@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize(
    ("source", "by_class"), [("logits", False), ("logits", True), (MODEL, False)]
)
def test_coverage_holds_in_each_value(source, by_class, score):
    model = ConformalClassifier(
        source, by="region", by_class=by_class, conformity_score=score, cv=3
    )
    sets = model.fit(X, Y).predict_set(X_NEW)
    found = coverages(sets, X_NEW, Y_NEW, by_class)
    assert_allclose(found, 0.9, atol=0.05 if by_class else 0.025)
    assert set(model.segment_thresholds_) == {"north", "south", None}


def test_each_value_gets_the_sets_that_mapie_makes_of_its_rows():
    mapie = pytest.importorskip("mapie.classification")
    head = MODEL.fit(*draw(500, 2))
    model = ConformalClassifier(FrozenEstimator(head), by="region", allow_empty=True)
    ours = model.fit(X, Y).predict_set(X_NEW)
    for region in ("north", "south"):
        own, new = (rows["region"].to_numpy() == region for rows in (X, X_NEW))
        peer = mapie.SplitConformalClassifier(head[-1]).conformalize(
            X.loc[own, SCORES].to_numpy(), Y[own]
        )
        theirs = peer.predict_set(X_NEW.loc[new, SCORES].to_numpy())[1][..., 0]
        assert np.mean(ours[new] == theirs) > 0.998


@pytest.mark.parametrize("by_class", [False, True])
def test_rare_and_unseen_values_get_the_pooled_cut_off(by_class):
    rows = X.copy()
    rows.loc[:3, "region"], rows.loc[4:11, "region"] = "Ann Example", "east"
    model = ConformalClassifier("logits", by="region", by_class=by_class).fit(rows, Y)
    pooled = ConformalClassifier("logits", by_class=by_class).fit(X[SCORES], Y)
    assert_array_equal(model.thresholds_, pooled.thresholds_)
    new = X_NEW[:300].assign(
        region=["Ann Example", "east", "east", "east", "west"] * 60
    )
    assert_array_equal(model.predict_set(new), pooled.predict_set(new[SCORES]))
    assert b"Ann Example" not in pickle.dumps(model.partial_fit(rows[:50], Y[:50]))


def test_the_column_is_found_in_any_container_and_place():
    model = ConformalClassifier("logits", by="region")
    expected = model.fit(X, Y).predict_set(X_NEW)
    assert_array_equal(model.predict(X), X[SCORES].to_numpy().argmax(axis=1))
    for by, convert in [
        ("region", lambda f: f[["region", *SCORES]].astype({"region": "category"})),
        ("region", pl.from_pandas),
        (-1, lambda f: np.c_[f[SCORES], f["region"].map({"north": 7, "south": 3})]),
    ]:
        model.set_params(by=by).fit(convert(X), Y)
        assert_array_equal(model.predict_set(convert(X_NEW)), expected)


def test_score_columns_beside_it_are_read_by_name():
    names, order = np.array(SCORES), ["c", "region", "a", "b"]
    model = ConformalClassifier("logits", by="region")
    expected = model.fit(X, Y).predict_set(X)
    assert_array_equal(model.fit(X[order], names[Y]).predict_set(X[order]), expected)


def test_a_column_that_cannot_serve():
    with pytest.raises(ValueError, match=r"by names \['land'\]"):
        ConformalClassifier("logits", by="land").fit(X, Y)
    with pytest.warns(UserWarning, match="Most rows get the pooled cut-off"):
        ConformalClassifier("logits", by="region").fit(X.assign(region=X["a"]), Y)


@pytest.mark.parametrize("by_class", [False, True])
def test_coverage_holds_in_each_value_under_drift(by_class):
    rows, y = draw(15_000, 3, weak="south")
    model = ConformalClassifier("logits", by="region", by_class=by_class, delay=500)
    assert coverages(model.fit(X, Y).predict_set(rows), rows, y).min() < 0.7
    sets = []
    for start in range(0, len(y), 500):
        sets.append(model.predict_set(rows[start : start + 500]))
        if start >= 500:
            model.partial_fit(rows[start - 500 : start], y[start - 500 : start])
    assert_allclose(coverages(np.vstack(sets), rows, y, by_class), 0.9, atol=0.025)
