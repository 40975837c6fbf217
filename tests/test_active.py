import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import entropy
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

from skcredal import CredalEnsembleClassifier, TemperatureScaling
from skcredal.active import query
from tests.estimators import logistic
from tests.scores import make_logits

X, Y = make_logits(100)
POOL = make_logits(200, seed=1)[0]


def test_rows_are_ranked_by_the_uncertainty_asked_for():
    model = CredalEnsembleClassifier(logistic(), random_state=0).fit(X, Y)
    proba, parts = np.sort(model.predict_proba(POOL)), model.predict_uncertainty(POOL)
    for kind, score in {
        **parts._asdict(),
        "entropy": entropy(proba, axis=1),
        "margin": proba[:, -2] - proba[:, -1],
        "confidence": -proba[:, -1],
    }.items():
        assert_array_equal(
            query(model, POOL, 7, uncertainty=kind),
            np.argsort(-score, kind="stable")[:7],
        )


@pytest.mark.parametrize(
    "container", [np.asarray, sparse.coo_array, pd.DataFrame, np.ndarray.tolist]
)
def test_diverse_batches_skip_duplicates(container):
    model = TemperatureScaling(logistic()).fit(X, Y)
    pool = container(POOL[:20].repeat(30, axis=0))
    assert len(set(query(model, pool, 5, uncertainty="entropy") // 30)) == 1
    assert (
        len(set(query(model, pool, 5, uncertainty="entropy", diverse=True) // 30)) == 5
    )
    assert len(set(query(model, pool, 25, uncertainty="entropy", diverse=True))) == 25


def test_diverse_batches_spread_over_categories():
    frame = pd.DataFrame({"x": X[:, 0], "kind": pd.Categorical(list("abcd") * 25)})
    model = HistGradientBoostingClassifier(max_iter=2).fit(frame, X[:, 0] > 0)
    pool = frame[:12].assign(x=0.0).sort_values("kind")
    picks = query(model, pool, 4, uncertainty="margin", diverse=True)
    assert sorted(pool["kind"].iloc[picks]) == list("abcd")


@pytest.mark.parametrize("diverse", [False, True])
def test_bare_scores_are_ranked_by_their_margin(diverse):
    model = logistic().fit(X, Y)
    proba, logits = model.predict_proba(POOL), model.decision_function(POOL)
    picks = query("probabilities", proba, 5, diverse=diverse)
    assert_array_equal(query("logits", logits, 5, diverse=diverse), picks)
    ranked = query(model, POOL, 25)
    assert_array_equal(ranked, query(model, POOL, 25, uncertainty="margin"))
    assert set(picks) <= set(ranked[: 25 if diverse else 5])


def test_text():
    model = make_pipeline(CountVectorizer(), logistic()).fit(
        ["good fine", "bad poor"], [0, 1]
    )
    pool = ["good", "good bad", "good bad", "other", "bad poor"]
    # Rows 1 and 2 are the same text, and as uncertain as row 3.
    assert_array_equal(query(model, pool, 2, uncertainty="margin"), [1, 2])
    assert_array_equal(
        query(model, pool, 2, uncertainty="margin", diverse=True), [1, 3]
    )


def test_refused():
    model = logistic().fit(X, Y)
    for n, options, message in [
        (5, {"uncertainty": "epistemic"}, "needs a credal classifier"),
        (201, {}, "201.*200 rows"),
        (0, {}, r"\[1, inf"),
        (5, {"uncertainty": "bald"}, "'margin'"),
    ]:
        with pytest.raises(ValueError, match=message):
            query(model, POOL, n, **options)
