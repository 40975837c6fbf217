import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RepeatedKFold,
    StratifiedKFold,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import skcredal as sc
from skcredal import ConformalClassifier
from tests.estimators import logistic

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def draw(n, seed, n_classes=5, offset=0.0):
    """Draw independent rows whose features are their true logits."""
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.normal(size=(n, n_classes)) + offset
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def covered(model, X, y):
    return sc.predict_set(model, X)[np.arange(len(y)), y]


X, Y = draw(600, 0)
X_NEW, Y_NEW = draw(4000, 1)
FROZEN = FrozenEstimator(logistic().fit(*draw(300, 2)))


@given(st.integers(0, 999), st.integers(20, 80), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_sets_follow_the_definition_at_any_scale_of_weights(seed, n, coverage):
    logits, y = draw(n, seed, 3)
    scores = np.sort(1 - softmax(logits, axis=1)[np.arange(n), y])
    cut_off = scores[int(np.ceil((n + 1) * coverage - 1e-9)) - 1]
    model = ConformalClassifier(
        "logits", coverage=coverage, allow_empty=True, classes=[0, 1, 2]
    )
    for weight in (None, np.full(n, 1 / n), np.full(n, 20)):
        assert_array_equal(
            model.fit(logits, y, weight).predict_set(X[:, :3]),
            1 - softmax(X[:, :3], axis=1) <= cut_off,
        )


@given(st.integers(0, 999), st.booleans())
def test_a_weight_is_a_group_of_copies(seed, by_class):
    (logits, y), weight = draw(150, seed, 3), np.arange(150) % 4
    model = ConformalClassifier("logits", coverage=0.7, by_class=by_class)
    rows = np.arange(150).repeat(weight)
    expected = model.fit(logits[rows], y[rows], groups=rows).thresholds_
    assert_allclose(model.fit(logits, y, 7 * weight).thresholds_, expected)


@pytest.mark.parametrize("coverage", [0.6, 0.9, 0.99])
def test_sets_lie_within_those_of_mapie(coverage):
    mapie = pytest.importorskip("mapie.classification")
    peer = mapie.SplitConformalClassifier(FROZEN.estimator, confidence_level=coverage)
    theirs = peer.conformalize(X, Y).predict_set(X_NEW)[1][..., 0]
    model = ConformalClassifier(FROZEN, coverage=coverage, allow_empty=True)
    ours = model.fit(X, Y).predict_set(X_NEW)
    assert (ours <= theirs).all()
    assert ours.sum() > 0.95 * theirs.sum()


def test_coverage_over_many_small_draws():
    model = ConformalClassifier("logits", allow_empty=True)
    shares = [
        covered(model.fit(*draw(39, seed, 2)), *draw(200, seed + 999, 2)).mean()
        for seed in range(300)
    ]
    assert np.mean(shares) == pytest.approx(0.9, abs=0.01)


def test_by_class_covers_a_rare_class():
    offset, shares = np.array([0, 0, -3]), {False: [], True: []}
    X_new, y_new = draw(8000, 999, 3, offset)
    for seed in range(40):
        for by_class, found in shares.items():
            model = ConformalClassifier("logits", by_class=by_class, allow_empty=True)
            hit = covered(model.fit(*draw(1200, seed, 3, offset)), X_new, y_new)
            found.append(np.bincount(y_new, hit) / np.bincount(y_new))
    assert np.mean(shares[False], axis=0)[2] < 0.6
    assert_allclose(np.mean(shares[True], axis=0), 0.905, atol=0.025)


@pytest.mark.parametrize(
    "base",
    [
        RandomForestClassifier(5, random_state=0),
        KNeighborsClassifier(1),
        DecisionTreeClassifier(max_depth=1),
    ],
)
@pytest.mark.parametrize("coverage", [0.7, 0.9])
def test_ties_do_not_inflate_the_coverage(base, coverage):
    frozen = FrozenEstimator(base.fit(X, Y))
    model = ConformalClassifier(frozen, coverage=coverage).fit(*draw(4000, 3))
    assert covered(model, X_NEW, Y_NEW).mean() == pytest.approx(coverage, abs=0.02)


def test_ties_do_not_depend_on_the_batch_or_the_container():
    frozen = FrozenEstimator(KNeighborsClassifier(1, algorithm="brute").fit(X, Y))
    model = ConformalClassifier(frozen).fit(X_NEW, Y_NEW)
    sets = model.predict_set(X)
    assert set(sets.sum(axis=1)) == {1, 5}
    assert_array_equal(
        np.vstack([model.predict_set([row]) for row in X[:30]]), sets[:30]
    )
    with config_context(working_memory=0.01):
        assert_array_equal(model.predict_set(X[::-1]), sets[::-1])
    for rows in (X.tolist(), pd.DataFrame(X), sparse.csr_array(X)):
        assert_array_equal(model.predict_set(rows), sets)


def test_ties_among_texts():
    texts = [f"word{label} number{row}" for row, label in enumerate(Y)]
    base = make_pipeline(CountVectorizer(), DecisionTreeClassifier(max_depth=1))
    model = ConformalClassifier(base, cv=StratifiedKFold(2)).fit(pl.Series(texts), Y)
    assert covered(model, texts, Y).mean() == pytest.approx(0.9, abs=0.06)
    assert_array_equal(model.predict_set(texts), model.predict_set(np.array(texts)))


def test_a_set_is_empty_only_if_allowed():
    for by_class in (False, True):
        model = ConformalClassifier(FROZEN, coverage=0.3, by_class=by_class)
        assert model.fit(X, Y).predict_set(X_NEW).any(axis=1).all()
        model.set_params(allow_empty=True).fit(X, Y)
        assert not model.predict_set(X_NEW).any(axis=1).all()


def test_too_few_rows_give_the_full_set_and_one_warning():
    with pytest.warns(UserWarning, match="at least 99 held-out rows.*too few"):
        model = ConformalClassifier(FROZEN, coverage=0.99).fit(X[:98], Y[:98])
    assert model.predict_set(1000 * X).all()
    assert not model.fit(X[:99], Y[:99]).predict_set(X).all()

    rows = np.r_[np.flatnonzero(Y < 3), np.flatnonzero(Y == 3)[:8]]
    with pytest.warns(UserWarning, match=r"9 held-out.*classes \[3, 4\]") as said:
        model = ConformalClassifier(FROZEN, by_class=True).fit(X[rows], Y[rows])
    assert len(said) == 1
    assert_array_equal(model.predict_set(X).all(axis=0), [0, 0, 0, 1, 1])
    with pytest.warns(UserWarning, match=r"lack the classes \[4\]"):
        ConformalClassifier(FROZEN).fit(X[rows], Y[rows])
    with pytest.warns(UserWarning, match="too few"):
        cv = RepeatedKFold(n_splits=3, n_repeats=3, random_state=0)
        ConformalClassifier(logistic(), coverage=0.99, cv=cv).fit(X[:90], Y[:90])


def test_the_cut_off_suits_the_models_that_make_the_sets():
    # With this penalty, a fifth more rows make the model much more confident.
    shares = []
    for seed in range(8):
        rng, y = np.random.default_rng(seed), np.arange(2500) % 10
        rows = normalize(
            rng.normal(size=(10, 64))[y] + 2.7 * rng.normal(size=(2500, 64))
        )
        model = ConformalClassifier(LogisticRegression(), coverage=0.95)
        shares.append(covered(model.fit(rows[:500], y[:500]), rows[500:], y[500:]))
    assert 0.945 < np.mean(shares) < 0.97


def test_survey_weights_give_coverage_in_their_population():
    shares = []
    for seed in range(200):
        # Rows with a high first logit are sampled more often than they occur.
        logits, y = draw(60, seed, 2, np.array([1.5, 0]))
        weight = np.exp(-logits[:, 0] / 1.5)
        model = ConformalClassifier("logits", coverage=0.7, allow_empty=True)
        model.fit(logits, y, 1e4 * weight)
        shares.append(covered(model, *draw(200, seed + 999, 2)).mean())
    assert 0.69 < np.mean(shares) < 0.77


def test_alike_rows_of_a_group_count_as_one():
    shares, groups = [], np.arange(19).repeat(20)
    model = ConformalClassifier("logits", allow_empty=True)
    for seed in range(200):
        logits, y = draw(19, seed, 2)
        noise = 0.01 * np.random.default_rng(seed).normal(size=(380, 2))
        model.fit(logits[groups] + noise, y[groups], groups=groups)
        shares.append(covered(model, *draw(200, seed + 999, 2)).mean())
    assert 0.89 < np.mean(shares) < 0.95
    # Groups that say nothing of the scores cost next to nothing.
    model = ConformalClassifier(logistic(), cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        model.fit(X, Y, groups=np.arange(600) % 3)
    assert covered(model, X_NEW, Y_NEW).mean() == pytest.approx(0.9, abs=0.03)


def test_forms_of_precomputed_scores_agree():
    logits, y = draw(300, 0, 2)
    margin, names = (logits[:, 1] - logits[:, 0]).round(), np.array(["no", "yes"])
    pair = np.c_[expit(-margin), expit(margin)]
    expected = ConformalClassifier("logits").fit(margin, y).predict_set(margin)
    for scores, classes in [
        (pair[:, 1], None),
        (pair, None),
        (pair[:, ::-1], names[::-1]),
    ]:
        model = ConformalClassifier("probabilities", classes=classes)
        assert_array_equal(model.fit(scores, names[y]).predict_set(scores), expected)
        assert_allclose(model.predict_proba(scores), pair)
        assert_array_equal(model.predict(scores), names[pair.argmax(axis=1)])


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        ("probabilities", Y, "look like logits"),
        ("logits", Y % 2, "Pass `classes`"),
        (FROZEN, Y + 1, "unknown label 5"),
        (SVC(decision_function_shape="ovo"), Y, "one-vs-one"),
    ],
)
def test_refused(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        ConformalClassifier(estimator).fit(X, y)


@pytest.mark.parametrize(
    "base",
    [
        LinearSVC(),
        sc.TemperatureScaling("logits"),
        sc.TemperatureScaling(GaussianNB(), cv=2, ensemble=True),
        sc.VennAbers(GaussianNB(), cv=2),
        sc.AbstainingClassifier(GaussianNB(), cv=2),
    ],
)
def test_around_other_models_in_a_search(base):
    inner = ConformalClassifier(base, cv=3)
    search = GridSearchCV(make_pipeline(StandardScaler(), inner), {}, cv=2).fit(X, Y)
    assert covered(search, X_NEW, Y_NEW).mean() == pytest.approx(0.9, abs=0.03)
    fitted = search.best_estimator_[-1]
    for name in ("predict_proba", "predict_interval", "predict_abstain"):
        assert hasattr(fitted, name) == hasattr(inner, name) == hasattr(base, name)
        if hasattr(base, name):
            assert_allclose(
                getattr(fitted, name)(X), getattr(fitted.estimator_, name)(X)
            )


def test_a_precomputed_kernel():
    on_features = ConformalClassifier(SVC(kernel="linear")).fit(X[:200], Y[:200])
    model = ConformalClassifier(SVC(kernel="precomputed"))
    sets = model.fit(X[:200] @ X[:200].T, Y[:200]).predict_set(X_NEW @ X[:200].T)
    assert np.mean(sets == on_features.predict_set(X_NEW)) > 0.999


@pytest.mark.slow
def test_short_lists_of_intents(load_data):
    data = load_data("clinc150_minilm")
    head = LogisticRegression(C=10).fit(data["X_train"].astype("f4"), data["y_train"])
    model = ConformalClassifier(FrozenEstimator(head), coverage=0.99)
    model.fit(data["X_val"], data["y_val"])
    codes = model.classes_.searchsorted(data["y_test"])
    assert covered(model, data["X_test"], codes).mean() > 0.985
    assert model.predict_set(data["X_test"]).sum(axis=1).mean() <= 1.6


def test_copies_of_rows_do_not_flatter_a_forest():
    rows = np.random.default_rng(0).permutation(1200) // 2
    model = ConformalClassifier(RandomForestClassifier(15, random_state=0), cv=3)
    assert covered(model.fit(X[rows], Y[rows]), X_NEW, Y_NEW).mean() > 0.87


def test_customers_without_groups_get_their_coverage():
    rng = np.random.default_rng(0)
    rows = rng.permutation(1800) // 6
    visits = np.c_[X[rows], rng.normal(size=1800)]
    model = ConformalClassifier(RandomForestClassifier(15, random_state=0), cv=3)
    new = np.c_[X_NEW, rng.normal(size=4000)]
    assert covered(model.fit(visits, Y[rows]), new, Y_NEW).mean() > 0.87


def test_ties_around_a_calibrator_of_probabilities():
    votes = KNeighborsClassifier(4).fit(X, Y).predict_proba(X_NEW)
    model = ConformalClassifier(sc.TemperatureScaling("probabilities"), cv=3)
    model.fit(votes[:2000], Y_NEW[:2000])
    assert covered(model, votes[2000:], Y_NEW[2000:]).mean() > 0.88


def test_a_dropped_column_breaks_no_tie():
    frame = pd.DataFrame(X).add_prefix("x").assign(sex="f")
    kept = make_column_transformer(("drop", ["sex"]), remainder="passthrough")
    base = make_pipeline(kept, KNeighborsClassifier(1)).fit(frame[:200], Y[:200])
    model = ConformalClassifier(FrozenEstimator(base)).fit(frame[200:], Y[200:])
    sets = model.predict_set(frame)
    assert set(sets.sum(axis=1)) == {1, 5}
    assert_array_equal(model.predict_set(frame.assign(sex="m")), sets)


@given(st.integers(0, 999), st.sampled_from([0.7, 0.9]))
def test_adaptive_sets_follow_the_definition(seed, coverage):
    logits, y = draw(99, seed)
    proba, new = softmax(logits, axis=1), softmax(X, axis=1)

    def mass_before(p):
        return (p[:, None, :] * (p[:, None, :] > p[:, :, None])).sum(axis=2)

    total = np.sort(mass_before(proba)[np.arange(99), y])[round(100 * coverage) - 1]
    model = ConformalClassifier(
        "logits", coverage=coverage, conformity_score="aps", classes=range(5)
    )
    assert_array_equal(model.fit(logits, y).predict_set(X), mass_before(new) <= total)


def test_adaptive_sets_are_mapies_at_the_rate_asked_for():
    mapie = pytest.importorskip("mapie.classification")
    peer = mapie.SplitConformalClassifier(
        FROZEN.estimator, conformity_score="aps", random_state=0
    )
    theirs = peer.conformalize(*draw(2000, 5)).predict_set(X_NEW)[1][..., 0]
    model = ConformalClassifier(FROZEN, conformity_score="aps").fit(*draw(2000, 5))
    assert (model.predict_set(X_NEW) <= theirs).all()
    assert covered(model, X_NEW, Y_NEW).mean() == pytest.approx(0.9, abs=0.02)
    # MAPIE covers more than it is asked to. At its rate, the sets are the same.
    model.set_params(coverage=theirs[np.arange(4000), Y_NEW].mean()).fit(X_NEW, Y_NEW)
    assert np.mean(model.predict_set(X_NEW) == theirs) > 0.995


def test_adaptive_sets_cover_hard_rows_better():
    rng = np.random.default_rng(0)
    is_hard = rng.random(8000) < 0.2
    logits = rng.normal(size=(8000, 30)) * np.where(is_hard, 1, 3)[:, None]
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    shares = []
    for score in ("lac", "aps"):
        model = ConformalClassifier("logits", conformity_score=score)
        hit = covered(model.fit(logits[:4000], y[:4000]), logits[4000:], y[4000:])
        shares.append(hit[is_hard[4000:]].mean())
    assert shares[0] + 0.03 < shares[1]
