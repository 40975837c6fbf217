"""A saved correction gives no training row away, and nothing of an unused column."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skcredal import Multicalibration, OnlineCalibration
from skcredal._utils.scaling import squash
from skcredal.calibration._correction.bases import pooled_quantiles

N = 900
RNG = np.random.default_rng(0)
NUMBERS = RNG.lognormal(size=(N, 3))
X = pd.DataFrame(NUMBERS, columns=list("abc")).assign(
    town=np.where(np.arange(N) % 100, RNG.choice(["Ayr", "Ely"], N), "Rye"),
    street=[f"street {i % 300}" for i in RNG.permutation(N)],
    faith=RNG.choice(["dropped one", "dropped two"], N),
    salary=RNG.lognormal(10, size=N),
)
LOGIT = 3 * np.sin(2 * np.log(X.a * X.b)) + 3 * ((X.c > 1) ^ (X.town == "Ayr")) - 1.5
Y = (RNG.random(N) < expit(LOGIT)).to_numpy()


def classifier():
    steps = (
        ("passthrough", list("abc")),
        *((HashingVectorizer(n_features=4), name) for name in ("town", "street")),
    )
    return make_pipeline(make_column_transformer(*steps), LogisticRegression())


def stored_numbers(model):
    found = []

    class Collector(pickle.Pickler):
        def persistent_id(self, thing):
            if (
                isinstance(thing, np.ndarray | float)
                and np.asarray(thing).dtype == float
            ):
                found.append(np.ravel(thing))

    Collector(io.BytesIO()).dump(model)
    return np.concatenate(found)


@pytest.mark.parametrize("cls", [Multicalibration, OnlineCalibration])
def test_no_row_can_be_got_back(cls):
    model = cls(classifier(), cv=3, random_state=0)
    # A weight does not make one row count as several.
    model.fit(X, Y, sample_weight=np.where(np.arange(N) % 7, 1, 6.5))
    if cls is OnlineCalibration:
        model.partial_fit(X[:50], Y[:50])
    saved = pickle.dumps(model)
    assert b"Ayr" in saved
    assert b"dropped" not in saved
    assert b"street " not in saved

    numbers = stored_numbers(model)
    assert not np.isin(X.salary, numbers).any()
    # The only cells are the columns' medians, by which the kernel scales.
    assert np.isin(NUMBERS, numbers).sum(axis=0).max() <= 1

    kernel = model._correction_["kernel"]
    points = squash(kernel["scaling"], NUMBERS) * kernel["stretch"]
    assert len(kernel["points"]) <= N / 5
    assert cdist(kernel["points"], points).min() > 1e-4
    assert {"trees", "splines"} & set(model._correction_)


def test_without_a_correction_nothing_of_the_features_is_stored():
    score = RNG.normal(size=N)
    model = Multicalibration("logits", score_columns="score", random_state=0)
    model.fit(X[["town"]].assign(score=score), RNG.logistic(size=N) < score)
    assert b"Ayr" not in pickle.dumps(model)


def test_the_name_of_a_customer_with_many_rows_is_not_stored():
    who = RNG.permutation(N) // 9
    rows = X[["town"]].assign(score=RNG.normal(size=N), name=[f"Mx {i}" for i in who])
    y = RNG.logistic(size=N) < rows.score + 2 * (rows.town == "Ayr") - 1
    model = Multicalibration("logits", score_columns="score", random_state=0)
    saved = pickle.dumps(model.fit(rows, y, groups=who))
    assert b"Ayr" in saved
    assert b"Mx " not in saved


def test_thresholds_are_values_of_five_rows_or_means_of_five_values():
    levels = np.array([0, 0.5, 1])

    def pooled(values):
        return pooled_quantiles(np.array(values), np.full(len(values), 9.0), levels)

    assert pooled([0.0] * 9 + [1.0, 2.0, 3.0, 99.0]).tolist() == [0, 21]
    assert pooled([0.0] * 9 + [99.0, np.nan]).tolist() == [0]
