"""Multicalibration on tasks whose true probability is known.

The checks of scikit-learn and of awkward input run on it in test_common.py and
test_every_estimator.py, where it has nothing to correct. Here it has.
"""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, rel_entr, softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import skcredal as sc
from skcredal import Multicalibration, PlattScaling, TemperatureScaling
from skcredal.calibration._correction.problem import Problem
from skcredal.calibration._correction.ridge import Ridge

pytestmark = pytest.mark.filterwarnings("error")

REGIONS = {"north": 1.2, "south": -1.0, "east": 0.0, "west": 0.0}


def customers(n, seed=0, effect=1.0):
    """Return a frame, labels and true probabilities; "score" omits the region."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "score": rng.normal(0, 1.2, n),
            "region": pd.Categorical(rng.choice(list(REGIONS), n)),
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.integers(18, 80, n)),
            "channel": rng.choice(np.array(["web", "shop", None]), n),
            "member": rng.random(n) < 0.3,
        }
    )
    truth = expit(frame["score"] + effect * frame["region"].map(REGIONS).astype(float))
    return frame, (rng.random(n) < truth).to_numpy().astype(int), truth.to_numpy()


def draw(proba, rng):
    return (proba.cumsum(axis=1) < rng.random((len(proba), 1))).sum(axis=1)


def excess(truth, proba):
    """The expected log loss above that of the true probabilities."""
    truth = np.c_[1 - truth, truth] if truth.ndim == 1 else truth
    return rel_entr(truth, proba).sum(axis=1).mean()


def on_scores(columns="score", **options):
    options = {"calibrator": TemperatureScaling("logits"), "random_state": 0} | options
    return Multicalibration("logits", score_columns=columns, **options)


def score_only(classifier=None):
    columns = make_column_transformer(("passthrough", ["score"]))
    return make_pipeline(columns, classifier or LogisticRegression())


def is_corrected(model):
    return model.loss_after_ < model.loss_before_


X, Y, _ = customers(1500)
NEW, _, TRUTH = customers(6000, seed=1)


@cache
def fitted():
    return on_scores().fit(X, Y)


def test_a_frozen_model_loses_the_error_of_a_column_that_is_named():
    frozen = FrozenEstimator(score_only().fit(X, Y))
    model = Multicalibration(frozen, features=["region", "age"], random_state=0)
    model.fit(*customers(5000, 2)[:2])

    def error(classifier):
        gaps = pd.Series(classifier.predict_proba(NEW)[:, 1] - TRUTH)
        return gaps.groupby(NEW["region"], observed=True).mean().abs().mean()

    assert error(model) < 0.2 * error(frozen)


@pytest.mark.parametrize(
    "effect",
    [
        lambda f: ((f["age"] - 50) / 20).fillna(0) ** 2 - 1,
        lambda f: 2.5 * f["age"].isna(),
        lambda f: 1.5 * f["channel"].isna(),
        lambda f: 3.0 * ((f["age"] > 55) & (f["region"] == "east")),
        lambda f: 2.0 * (f["member"] ^ (f["age"] > 50)) - 1,
        lambda f: -f["score"] * (f["age"] > 50),
    ],
    ids=["curve", "no number", "no level", "corner", "interaction", "overconfidence"],
)
def test_kinds_of_error(effect):
    frame = customers(4000)[0]
    y = np.random.default_rng(1).random(4000) < expit(frame["score"] + effect(frame))
    model = on_scores(calibrator=PlattScaling("logits")).fit(frame, y)
    truth = expit(NEW["score"] + effect(NEW)).to_numpy()
    before = excess(truth, model.calibrator_.predict_proba(NEW[["score"]]))
    assert excess(truth, model.predict_proba(NEW)) < 0.25 * before


@pytest.mark.parametrize("n_classes", [3, 35])
def test_more_classes(n_classes):
    rng = np.random.default_rng(0)
    logits, kind = rng.normal(size=(4000, n_classes)), rng.integers(3, size=4000)
    truth = softmax(logits + 3 * np.eye(n_classes)[kind], axis=1)
    frame = pd.DataFrame(logits).add_prefix("z").assign(kind=kind.astype(str))
    model = on_scores(list(range(n_classes))).fit(frame[:2000], draw(truth, rng)[:2000])
    before = model.calibrator_.predict_proba(frame.iloc[2000:, :-1])
    after = model.predict_proba(frame[2000:])
    assert excess(truth[2000:], after) < 0.2 * excess(truth[2000:], before)
    assert model.changes_["segment"][0] == f"kind = {model.changes_['class'][0]}"


def test_with_nothing_to_correct_it_is_the_score_map():
    models = [on_scores().fit(*customers(600, s, effect=0)[:2]) for s in range(12)]
    untouched = [model for model in models if not is_corrected(model)]
    assert len(untouched) >= 10
    assert not any(len(model.changes_["segment"]) for model in untouched)
    frame, y, _ = customers(600, effect=0)
    model = Multicalibration(score_only(), random_state=0).fit(frame, y)
    plain = sc.CalibratorCV(score_only(), ensemble=True).fit(frame, y)
    assert_array_equal(model.predict_proba(NEW), plain.predict_proba(NEW))


def test_it_shows_what_changed_and_what_was_gained():
    model = fitted()
    scores = model.calibrator_.predict_proba(X[["score"]])
    assert model.loss_before_ == pytest.approx(log_loss(Y, scores))
    best = log_loss(Y, customers(len(X))[2])
    assert model.loss_after_ == pytest.approx(best, abs=0.006)
    results = pd.DataFrame(model.cv_results_).set_index("name")
    assert results.loc["result", "log_loss"] == model.loss_after_

    top = pd.DataFrame(model.changes_).iloc[0]
    rows = (X["region"] == "north").to_numpy()
    assert (top["segment"], top["n_rows"]) == ("region = north", rows.sum())
    means = [v[rows].mean() for v in (scores[:, 1], model.predict_proba(X)[:, 1], Y)]
    assert_allclose(top[["before", "after", "observed"]].astype(float), means)


def test_progress_only_when_asked(capsys):
    on_scores().fit(X[:200], Y[:200])
    assert capsys.readouterr() == ("", "")
    on_scores(verbose=1).fit(X[:200], Y[:200])
    assert "Correcting: 100%" in capsys.readouterr().err


def as_polars(frame):
    cells = frame.astype(object).where(frame.notna(), None)
    return pl.DataFrame(cells.to_dict("list")).cast({"region": pl.Categorical})


@pytest.mark.parametrize(
    "convert",
    [
        as_polars,
        lambda frame: frame.convert_dtypes().set_axis(frame.index[::-1]),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
    ],
    ids=["polars", "nullable", "array", "list"],
)
def test_every_container_gives_the_same_model(convert):
    model = on_scores(0).fit(convert(X), np.array(["no", "yes"])[Y])
    assert_allclose(
        model.predict_proba(convert(NEW[:99])), fitted().predict_proba(NEW[:99])
    )
    assert set(model.predict(convert(NEW[:99]))) == {"no", "yes"}


def test_every_form_of_scores_gives_the_same_model():
    def spread(frame):
        p = expit(frame["score"])
        return frame.drop(columns="score").assign(yes=p, no=1 - p)

    for columns, classes in [("yes", None), (["yes", "no"], [1, 0])]:
        model = on_scores(columns, classes=classes, features=list(X.columns[1:]))
        model.set_params(estimator="probabilities").fit(spread(X), Y)
        proba = model.predict_proba(spread(NEW))
        assert_allclose(proba, fitted().predict_proba(NEW), atol=1e-4)


@pytest.mark.parametrize("ensemble", [True, False])
def test_a_classifier_gets_the_frame_untouched(ensemble):
    trees = HistGradientBoostingClassifier(max_iter=5, max_depth=1)
    model = Multicalibration(
        trees, calibrator=PlattScaling("logits"), ensemble=ensemble, random_state=0
    )
    columns = ["score", "region", "age"]
    model.fit(X[columns], Y)
    assert hasattr(model, "estimators_") == ensemble
    assert list(model.feature_names_in_) == columns
    before = excess(TRUTH, model.calibrator_.predict_proba(NEW[columns]))
    assert excess(TRUTH, model.predict_proba(NEW[columns])) < before / 2


@pytest.mark.parametrize("width", [20, 1000])
def test_sparse_features(width):
    rng = np.random.default_rng(0)
    words = sparse.random_array((3000, width), density=5 / width, random_state=rng) > 0
    score, flag = rng.normal(size=(3000, 1)), rng.random((3000, 1)) < 0.3
    rows = sparse.hstack([score, flag, words], format="csr")
    truth = expit(score + 2 * flag - 0.6).ravel()
    model = on_scores(0).fit(rows[:2000], (rng.random(3000) < truth)[:2000])
    proba = model.predict_proba(rows[2000:])
    before = model.calibrator_.predict_proba(score[2000:])
    assert excess(truth[2000:], proba) < 0.2 * excess(truth[2000:], before)
    assert_allclose(model.predict_proba(rows[2000:].toarray()), proba)


def test_embeddings():
    rng = np.random.default_rng(0)
    topic, score = rng.integers(6, size=3000), rng.normal(size=3000)
    vectors = rng.normal(size=(6, 192))[topic] + rng.normal(size=(3000, 192))
    rows, truth = np.c_[score, vectors / 20], expit(score + 2 * (topic % 2) - 1)
    rows = rows.astype(np.float32)
    model = on_scores(0).fit(rows[:1500], (rng.random(3000) < truth)[:1500])
    before = excess(truth[1500:], model.calibrator_.predict_proba(rows[1500:, :1]))
    assert excess(truth[1500:], model.predict_proba(rows[1500:])) < 0.2 * before


def test_texts_need_a_transformer():
    texts = [f"{'up' if s > 0 else 'down'} {r}" for s, r in X.to_numpy()[:, :2]]
    blind = make_pipeline(CountVectorizer(vocabulary=["up"]), LogisticRegression())
    model = Multicalibration(blind, calibrator=PlattScaling("logits"), random_state=0)
    with pytest.raises(ValueError, match="pass `features`"):
        model.fit(texts, Y)
    model.set_params(features=CountVectorizer()).fit(texts, Y)
    north, south = model.predict_proba(["up north", "up south"])[:, 1]
    assert north > south + 0.25


def test_the_correction_sees_only_the_listed_features():
    assert not is_corrected(on_scores(features=["age", "member"]).fit(X, Y))
    model = on_scores(features=["region"]).fit(X, Y)
    assert is_corrected(model)
    assert_array_equal(
        model.predict_proba(NEW), model.predict_proba(NEW.assign(age=1.0))
    )


def test_ids_wild_cells_and_unseen_levels_do_little_harm():
    def damage(frame, prefix):
        ids = [f"{prefix}{i}" for i in range(len(frame))]
        wild = frame["age"].mask(frame.index % 97 == 0, -1e30)
        wild = wild.mask(frame.index % 89 == 0, np.inf)
        return frame.assign(id=ids, age=wild, constant=1.0, empty=np.nan)

    model, new = on_scores().fit(damage(X, "a"), Y), damage(NEW, "b")
    clean = excess(TRUTH, fitted().predict_proba(NEW))
    assert excess(TRUTH, model.predict_proba(new)) < clean + 0.003
    with pytest.warns(UserWarning, match="Most values of column 'region'"):
        unseen = model.predict_proba(new.assign(region="abroad"))[:, 1]
    assert unseen.mean() == pytest.approx(TRUTH.mean(), abs=0.05)


@pytest.mark.parametrize(
    "make_id",
    [
        lambda rows: rows,
        lambda rows: 202401 + rows // 150,
        lambda rows: pd.Timestamp("2024-01-01") + pd.to_timedelta(rows, "h"),
    ],
    ids=["number", "month", "date"],
)
def test_a_rising_column_is_left_out_unless_it_is_named(make_id):
    order = np.argsort(Y, kind="stable")
    frame = X.iloc[order].assign(id=make_id(np.arange(len(X))))
    later = NEW[:99].assign(id=make_id(np.arange(99) + len(X)))
    model = on_scores(cv=KFold(3, shuffle=True, random_state=0)).fit(frame, Y[order])
    assert excess(TRUTH[:99], model.predict_proba(later)) < 0.02
    model.set_params(features=["id"]).fit(frame, Y[order])
    assert model.predict_proba(later)[:, 1].mean() > 0.9


def test_too_many_classes_are_refused_before_anything_is_fitted():
    rows = np.zeros((4000, 2))
    with pytest.raises(ValueError, match=r"at most 500 classes.*CalibratorCV"):
        Multicalibration(LogisticRegression(C=-1)).fit(rows, np.arange(4000) // 2)


def test_weights_are_repeated_rows():
    counts = np.random.default_rng(0).integers(3, size=len(X))
    copies, splits = np.arange(len(X)).repeat(counts), list(KFold(3).split(X))
    same = [[np.flatnonzero(np.isin(copies, part)) for part in s] for s in splits]
    weighted = on_scores(cv=splits).fit(X, Y, counts)
    repeated = on_scores(cv=same).fit(X.iloc[copies], Y[copies])
    assert is_corrected(weighted)
    assert_allclose(weighted.predict_proba(NEW), repeated.predict_proba(NEW), atol=1e-3)


def test_huge_weights_still_fit():
    weight = np.random.default_rng(0).uniform(5e5, 1.5e6, len(X))
    model = on_scores().fit(X, Y, weight)
    assert excess(TRUTH, model.predict_proba(NEW)) < 0.02


@pytest.mark.parametrize("routing", [False, True])
def test_groups_keep_a_customers_own_quirk_out(routing):
    rng = np.random.default_rng(0)
    who, score = np.arange(60).repeat(20), rng.normal(size=1200)
    frame = pd.DataFrame({"score": score, "who": who.astype(str)})
    y = rng.random(1200) < expit(score + rng.normal(0, 1.5, 60)[who])
    assert is_corrected(on_scores(cv=KFold(shuffle=True, random_state=0)).fit(frame, y))
    with config_context(enable_metadata_routing=routing):
        assert not is_corrected(on_scores(cv=GroupKFold()).fit(frame, y, groups=who))


@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3),
        ShuffleSplit(1, test_size=0.5, random_state=0),
        ShuffleSplit(4, test_size=0.5, random_state=0),
    ],
)
def test_splitters_that_are_no_partition(cv):
    model = Multicalibration(score_only(), calibrator=PlattScaling("logits"), cv=cv)
    model.set_params(features=["region"], random_state=0).fit(X, Y)
    before = excess(TRUTH, model.calibrator_.predict_proba(NEW))
    assert excess(TRUTH, model.predict_proba(NEW)) < 0.25 * before


def test_rows_do_not_depend_on_their_batch_and_models_can_be_saved():
    model = fitted()
    proba = model.predict_proba(NEW)
    assert_allclose(model.predict_proba(NEW[::-1])[::-1], proba, atol=1e-9)
    assert_allclose(model.predict_proba(NEW[7:8]), proba[7:8], atol=1e-9)
    for other in (
        pickle.loads(pickle.dumps(model)),
        skops.io.loads(skops.io.dumps(model), trusted=sc.trusted_types()),
        clone(model).fit(X, Y),
    ):
        assert_array_equal(other.predict_proba(NEW), proba)
    assert b"_correction." not in pickle.dumps(model)


def test_extreme_scores_give_finite_probabilities():
    extreme = NEW[:3].assign(score=[-np.inf, 1e5, 0.0])
    proba = fitted().predict_proba(extreme)
    assert_allclose(proba.sum(axis=1), 1)
    assert 0 <= proba[0, 1] < proba[2, 1] < proba[1, 1] <= 1


@pytest.mark.parametrize("source", ["classifier", "calibrator"])
def test_intervals_move_with_the_correction(source):
    bagging = BaggingClassifier(LogisticRegression(), 4, random_state=0)
    credal = sc.CredalEnsembleClassifier(bagging)
    model = Multicalibration(
        score_only(credal if source == "classifier" else None),
        calibrator=(PlattScaling if source == "classifier" else sc.VennAbers)("logits"),
        features=["region"],
        cv=2,
        random_state=0,
    ).fit(X, Y)
    proba, interval = model.predict_proba(NEW[:200]), model.predict_interval(NEW[:200])
    assert is_corrected(model)
    assert (interval[..., 0] <= proba + 1e-12).all()
    assert (proba <= interval[..., 1] + 1e-12).all()
    width, before = (
        np.diff(m.predict_interval(NEW[:200])).mean()
        for m in (model, model.calibrator_)
    )
    assert width == pytest.approx(before, rel=0.3)
    assert not hasattr(fitted(), "predict_interval")


def test_novelty_is_forwarded():
    rows = X[["score", "member"]].astype(float)
    inner = sc.DistanceAwareClassifier(LogisticRegression(), random_state=0)
    inner.fit(rows[:300], Y[:300])
    model = Multicalibration(FrozenEstimator(inner), calibrator=PlattScaling("logits"))
    model.fit(rows[300:600], Y[300:600])
    assert_array_equal(
        model.predict_novelty(rows[-9:]), inner.predict_novelty(rows[-9:])
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score_columns": None}, "Pass score_columns"),
        ({"score_columns": "logit"}, r"score_columns names \['logit'\]"),
        ({"score_columns": "region"}, "score_columns must hold numbers"),
        ({"estimator": LogisticRegression()}, "for precomputed scores"),
        ({"features": ["height"]}, r"features names \['height'\]"),
        ({"features": []}, "one or more"),
        ({"calibrator": PlattScaling(LogisticRegression())}, "of its own"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        on_scores().set_params(**options).fit(X, Y)


def test_bad_rows_are_refused():
    with pytest.raises(ValueError, match="same order"):
        fitted().predict_proba(NEW[NEW.columns[::-1]])


def test_features_that_saw_the_labels_get_a_warning():
    rows = X[["score", "member"]].astype(float)
    with pytest.warns(UserWarning, match="SelectKBest, which learns from the labels"):
        on_scores(features=SelectKBest(k=1)).fit(rows, Y)


def test_the_ridge_solver_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 4))
    y = draw(softmax(features[:, :3], axis=1), rng)
    weight, folds = rng.integers(1, 4, 600) * 1.0, list(KFold(2).split(y))
    problem = Problem(np.full((600, 3), -np.log(3)), y, weight, folds)
    solution = Ridge(problem, features).solve(np.full((3, 4), 0.01))
    for coef, rows in zip(solution.coef, [folds[0][0], folds[1][0], ...], strict=True):
        expected = LogisticRegression(C=0.01).fit(features[rows], y[rows], weight[rows])
        assert_allclose(coef, expected.coef_, atol=0.01)
