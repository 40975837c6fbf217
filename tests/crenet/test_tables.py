"""Tables as they come: categories, text, NaN, damaged cells and sparse rows."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from skcredal.crenet import CreNetClassifier, DeepEnsembleClassifier

ENSEMBLES = [CreNetClassifier, DeepEnsembleClassifier]
every_ensemble = pytest.mark.parametrize("ensemble", ENSEMBLES)


def small_default(ensemble=DeepEnsembleClassifier, **options):
    """The default training, with fewer members and no distances."""
    if ensemble is CreNetClassifier:
        options = {"distance_aware": False} | options
    return ensemble(2, device="cpu", random_state=0, **options)


def labels(logit, rng):
    return (rng.random(len(logit)) < expit(logit)).astype(int)


def excess_loss(model, X, logit):
    """The expected log loss on `X`, above that of the true probabilities."""
    truth = np.column_stack([expit(-logit), expit(logit)])
    return np.mean(np.sum(truth * np.log(truth / model.predict_proba(X)), axis=1))


def customers(n_rows, seed):
    """Columns of every kind. Each matters, and so does the absence of `income`."""
    rng = np.random.default_rng(seed)
    age, income = rng.normal(size=(2, n_rows))
    plan, city = rng.integers(3, size=(2, n_rows))
    is_member, is_missing = rng.random((2, n_rows)) < 0.4
    columns = {
        "age": 40 + 10 * age,
        "income": np.where(is_missing, np.nan, income),
        "plan": np.array(["basic", "plus", "pro"])[plan].tolist(),
        "city": np.array(["Lima", "Oslo", None])[city].tolist(),
        "member": is_member,
    }
    logit = age + np.where(is_missing, -2, income) + 2 * (plan == 1) + 2 * is_member
    logit -= 2 * (city == 2)
    return columns, labels(logit, rng), logit


def as_pandas(columns):
    return pd.DataFrame(columns).astype({"plan": "category"})


def as_polars(columns):
    frame = pl.DataFrame(columns, nan_to_null=True)
    return frame.with_columns(pl.col("plan").cast(pl.Categorical))


@every_ensemble
def test_every_kind_of_column_is_learnt(ensemble):
    (columns, y, _), (new, _, logit) = customers(1000, 0), customers(500, 1)
    model = small_default(ensemble).fit(as_pandas(columns), y)
    # Ignoring any one of the columns would cost more than 0.05.
    assert excess_loss(model, as_pandas(new), logit) < 0.03
    assert model.feature_names_in_.tolist() == list(columns)


@pytest.mark.parametrize(
    "convert",
    [
        as_polars,
        pl.DataFrame,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).to_numpy(),
    ],
    ids=["polars", "polars text", "pandas text", "nullable", "objects"],
)
def test_the_container_does_not_matter(make, convert):
    (columns, y, _), (new, _, _) = customers(100, 0), customers(30, 1)
    expected = make().fit(as_pandas(columns), y).predict_interval(as_pandas(new))
    model = make().fit(convert(columns), y)
    assert_allclose(model.predict_interval(convert(new)), expected, atol=1e-9)


def test_levels_are_matched_by_value_in_any_batch(make):
    columns, y, _ = customers(100, 0)
    frame = as_pandas(columns)
    before = frame.copy()
    model = make().fit(frame, y)
    expected = model.predict_interval(frame)
    pd.testing.assert_frame_equal(frame, before)

    reordered = frame["plan"].cat.set_categories(["pro", "gold", "basic", "plus"])
    assert_array_equal(model.predict_interval(frame.assign(plan=reordered)), expected)
    assert_array_equal(model.predict_interval(as_polars(columns)), expected)
    twin = pickle.loads(pickle.dumps(model))
    for row in range(6):
        alone = as_pandas({k: v[row : row + 1] for k, v in columns.items()})
        assert_allclose(twin.predict_interval(alone)[0], expected[row], atol=1e-9)


@every_ensemble
@pytest.mark.filterwarnings("ignore:Most values of column")
def test_unseen_levels_and_new_gaps_fall_between_the_known_values(ensemble):
    columns, y, _ = customers(600, 0)
    frame = as_pandas(columns)
    model = small_default(ensemble).fit(frame, y)

    def rate(**changes):
        return model.predict_proba(frame.assign(**changes))[:, 1].mean()

    assert rate(plan="basic") < rate(plan="gold") < rate(plan="plus")
    assert rate(plan="gold") == rate(plan="silver")
    assert rate(age=35) < rate(age=np.nan) < rate(age=45)


@every_ensemble
def test_thousands_of_levels(ensemble):
    rng = np.random.default_rng(0)
    # Most of the levels are rare, as shops or postcodes are.
    effect, share = 1.5 * rng.normal(size=6000), 1 / np.arange(3, 6003)
    shop, x = rng.choice(6000, 6000, p=share / share.sum()), rng.normal(size=6000)
    frame = pd.DataFrame({"shop": [f"shop {i}" for i in shop], "x": x})
    logit = effect[shop] + x
    y = labels(logit, rng)
    assert frame["shop"][:5000].nunique() > 1500
    model = small_default(ensemble).fit(frame[:5000], y[:5000])
    without = LogisticRegression().fit(x[:5000, None], y[:5000])
    assert excess_loss(model, frame[5000:], logit[5000:]) < 0.8 * excess_loss(
        without, x[5000:, None], logit[5000:]
    )


@pytest.mark.parametrize("listed", [[1], ["code"], [False, True]])
def test_integer_codes_can_be_declared_categories(make, listed):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=90), "code": rng.integers(4, size=90)})
    y = frame["code"] % 2
    as_category = frame.astype({"code": "category"})
    expected = make().fit(as_category, y).predict_proba(as_category)
    model = make(categorical_features=listed).fit(frame, y)
    assert_array_equal(model.predict_proba(frame), expected)


def one_wild_cell(X, is_training, rng):
    if is_training:
        X[0, 0] = 1e12
    return X


def sentinels(X, is_training, rng):
    X[rng.random(len(X)) < 0.6, 2] = -9999
    X[np.abs(X[:, 0]) < 0.1, 0] = -9999
    return X


def heavy_tails(X, is_training, rng):
    return np.column_stack([np.sinh(2 * X[:, 0]), np.exp(2 * X[:, 1]), 1 / X[:, 2]])


def gaps(X, is_training, rng):
    X[np.abs(X) < 0.15] = np.nan
    return np.column_stack([X, np.full(len(X), np.nan)])


def id_columns(X, is_training, rng):
    number = np.arange(len(X)) + (0 if is_training else 10**4)
    return pd.DataFrame(X, columns=list("abc")).assign(
        number=number, name=[f"row {i}" for i in number]
    )


@cache
def loss_after(ensemble, damage, n_copies=1):
    rng = np.random.default_rng(0)
    X, X_new = rng.normal(size=(2, 600, 3))
    y, logit = labels(X @ [2, -1, 0], rng), X_new @ [2, -1, 0]
    if damage is not None:
        X, X_new = damage(X, True, rng), damage(X_new, False, rng)
    if n_copies > 1:
        X, y = X.repeat(n_copies, axis=0), y.repeat(n_copies)
    return excess_loss(small_default(ensemble).fit(X, y), X_new, logit)


@every_ensemble
@pytest.mark.parametrize(
    "damage", [one_wild_cell, sentinels, heavy_tails, gaps, id_columns]
)
def test_damage_costs_little(ensemble, damage):
    # Ignoring the first column would cost 0.2.
    assert loss_after(ensemble, damage) < loss_after(ensemble, None) + 0.03


@every_ensemble
def test_repeated_rows_are_not_memorised(ensemble):
    assert loss_after(ensemble, None, n_copies=3) < loss_after(ensemble, None) + 0.02


def documents(n_rows, n_words, seed):
    """Counts of 30 words a document, of which a fifth are typical of its topic."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 3
    words = rng.integers(n_words, size=(n_rows, 30))
    words[:, :6] = 40 * y[:, None] + rng.integers(40, size=(n_rows, 6))
    entries = np.ones(words.size), (np.arange(n_rows).repeat(30), words.ravel())
    return sparse.csr_array(entries, shape=(n_rows, n_words)), y


@every_ensemble
def test_sparse_documents(ensemble):
    (X, y), (X_new, y_new) = documents(150, 50_000, 0), documents(150, 50_000, 1)
    model = small_default(ensemble).fit(X, y)
    proba = model.predict_proba(X_new)
    linear = LogisticRegression(C=10).fit(X, y).predict_proba(X_new)
    assert log_loss(y_new, proba) < log_loss(y_new, linear) + 0.05
    assert_allclose(model.predict_proba(X_new[:3].toarray()), proba[:3], atol=1e-9)
    assert_allclose(model.predict_proba(0 * X_new[:2]).sum(axis=1), 1)


def test_empty_sparse_columns_cost_nothing(make):
    X, y = documents(60, 2000, 0)
    wide = sparse.hstack([X, sparse.csr_array((60, 10**5))], format="csr")
    sizes = [
        sum(p.numel() for p in make().fit(data, y).nets_[0].module_.parameters())
        for data in (X, wide)
    ]
    assert sizes[0] == sizes[1]


def test_the_numeric_embedding_finds_a_narrow_band():
    rng = np.random.default_rng(0)
    X, X_new = rng.normal(size=(2, 1000, 4))
    logit, new_logit = (3 * np.sin(5 * rows[:, 0]) for rows in (X, X_new))
    y = labels(logit, rng)
    auto, without = (
        excess_loss(small_default(numeric_embedding=e).fit(X, y), X_new, new_logit)
        for e in ("auto", False)
    )
    assert auto < 0.8 * without


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.iloc[:, ::-1], "same order"),
        (lambda frame: frame.drop(columns="city"), "city"),
        (lambda frame: frame.assign(age="old"), "'age' held number.*text"),
        (lambda frame: frame.assign(age=np.inf), "infinity.*row 0, column 'age'"),
    ],
)
def test_a_changed_table_is_refused(make, change, message):
    columns, y, _ = customers(40, 0)
    model = make(max_epochs=1).fit(as_pandas(columns), y)
    with pytest.raises(ValueError, match=message):
        model.predict(change(as_pandas(columns)))


def test_text_that_is_not_declared_is_refused(make):
    columns, y, _ = customers(40, 0)
    with pytest.raises(ValueError, match="'city' does not hold numbers"):
        make(categorical_features=["plan"]).fit(as_pandas(columns), y)
