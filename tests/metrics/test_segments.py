import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax

from skcredal.metrics import worst_segments
from tests.metrics.related import make_related


def make(n=6000, n_classes=2, seed=0, where=None, shift=1.5, offset=0.0):
    """Return labels, stated probabilities and a frame; `where` the last class gains."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "region": pd.Categorical(rng.choice(list("abcd"), n)),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n)),
        }
    )
    z = rng.normal(size=(n, n_classes))
    z[:, -1] += offset
    proba = softmax(z, axis=1)
    if where is not None:
        z[:, -1] += shift * rows_of(where, X)
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), proba, X


def rows_of(rule, X):
    """Read a rule as a person would."""
    inside = np.ones(len(X), dtype=bool)
    for condition in rule.split(" and ") if rule != "all rows" else []:
        name, sign, value = condition.split(" ", 2)
        if sign == "is":
            inside &= X[name].isna() == (value == "missing")
        elif sign in ("=", "!="):
            inside &= (X[name] == value) == (sign == "=")
        else:
            inside &= X[name] > float(value) if sign == ">" else X[name] <= float(value)
    return np.asarray(inside)


def overlap(first, second, X):
    a, b = rows_of(first, X), rows_of(second, X)
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize(
    ("rule", "shift"),
    [
        ("age > 55 and region = c", 1.5),
        ("age > 30 and age <= 45", -1),
        ("region != a and income is missing", 1.5),
        ("all rows", 0.5),
    ],
)
def test_a_planted_segment_is_the_only_finding(rule, shift):
    y, proba, X = make(where=rule, shift=shift)
    found = pd.DataFrame(worst_segments(y, proba, X, random_state=0))
    assert overlap(found["segment"][0], rule, X) > 0.8
    assert (found["pvalue"] < 0.05).tolist() == [True] + 4 * [False]
    assert found["pvalue"].is_monotonic_increasing
    for segment, n_rows, expected, observed, _ in found.itertuples(index=False):
        rows = rows_of(segment, X)
        assert_allclose(
            [n_rows, expected, observed],
            [rows.sum(), proba[rows, 1].mean(), y[rows].mean()],
        )


def test_many_classes_name_the_event():
    y, proba, X = make(n_classes=4, where="age > 55 and region = c")
    names = np.array(list("wxyz"))
    found = worst_segments(
        names[y], proba[:, ::-1], X, labels=names[::-1], random_state=0
    )
    rule, _, event = found["segment"][0].partition(" (")
    assert event == "class z)"
    assert overlap(rule, "age > 55 and region = c", X) > 0.8
    assert_allclose(found["observed"][0], np.mean(y[rows_of(rule, X)] == 3))


@pytest.mark.parametrize(
    "design", ["plain", "rare", "classes", "weights", "counts", "copies"]
)
def test_false_alarms_are_rare(design):
    alarms = []
    for seed in range(40):
        n_classes, offset = 2 + 4 * (design == "classes"), -4 * (design == "rare")
        y, proba, X = make(600, n_classes, seed, offset=offset)
        rng, rows = np.random.default_rng(seed), np.arange(600)
        weight = {"weights": rng.lognormal(size=600), "counts": rng.integers(1, 9, 600)}
        if design == "copies":
            rows = rng.permutation(600) // 5
        found = worst_segments(
            y[rows],
            proba[rows],
            X.iloc[rows],
            n=1,
            sample_weight=weight.get(design),
            random_state=seed,
        )
        alarms.append(found["pvalue"].min() <= 0.2)
    assert np.mean(alarms) <= 0.2


@pytest.mark.parametrize("thinned", [0, 1])
def test_false_alarms_are_rare_if_one_class_was_subsampled(thinned):
    """The search is drawn to segments that happen to lack the heavy rows."""
    alarms = []
    for seed in range(20):
        y, proba, X = make(2000, seed=seed)
        kept = (y != thinned) | (np.random.default_rng([seed, 1]).random(2000) < 1 / 25)
        weight = np.where(y[kept] == thinned, 25, 1)
        found = worst_segments(
            y[kept], proba[kept], X[kept], n=3, sample_weight=weight, random_state=seed
        )
        alarms.append(found["pvalue"].min() <= 0.05)
    assert sum(alarms) <= 2


@pytest.mark.parametrize("design", ["customers", "days"])
def test_false_alarms_are_rare_within_groups(design):
    def pvalue(seed, shift=0):
        y, z, groups = make_related(design, seed=seed)
        X = np.random.default_rng(seed).normal(size=(len(y), 2))[groups]
        p = expit(z + shift * (X[:, 0] > -0.5))
        found = worst_segments(y, p, X, n=1, groups=groups, random_state=seed)
        return found["pvalue"][0]

    assert np.mean([pvalue(seed) <= 0.1 for seed in range(30)]) <= 0.14
    assert pvalue(0, shift=3) < 0.05


def test_weights_act_as_repeated_and_dropped_rows():
    y, proba, X = make(1500, where="age > 55")
    X, weight = X[["age", "region"]], np.arange(1500) % 3
    rows = np.arange(1500).repeat(weight)
    weighted = worst_segments(y, proba, X, n=1, sample_weight=weight, random_state=0)
    repeated = worst_segments(y[rows], proba[rows], X.iloc[rows], n=1, random_state=0)
    for key in ("expected", "observed"):
        assert_allclose(weighted[key], repeated[key], 0.02)
    assert_allclose(np.log(weighted["pvalue"]), np.log(repeated["pvalue"]), 0.2)
    assert (
        weighted["n_rows"][0] == (rows_of(weighted["segment"][0], X) * weight > 0).sum()
    )


def test_equal_rows_of_discrete_columns_are_no_copies():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"sex": rng.choice(["f", "m"], 6000), "own": rng.random(6000) < 0.4}
    )
    y = rng.random(6000) < np.where((X["sex"] == "f") & X["own"], 0.5, 0.3)
    found = worst_segments(y, np.full(6000, 0.3), X, random_state=0)
    assert found["segment"][0] == "sex = f and own = True"
    assert found["pvalue"][0] < 1e-6


def test_containers_and_dates():
    y, proba, X = make(2000, where="age > 60", shift=3)

    def worst(X):
        return worst_segments(y, proba, X, n=1, random_state=0)["segment"][0]

    array = X[["age"]].to_numpy()
    assert worst(pl.DataFrame(X.to_dict("list"))) == worst(X) == "age > 60"
    assert worst(array) == worst(sparse.csr_array(array)) == worst(array.tolist())
    assert worst(array) == "x0 > 60"
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(X["age"], unit="D")
    assert worst(pd.DataFrame({"day": day})) == "day > 2020-03-01"


@pytest.mark.filterwarnings("error")
def test_awkward_input():
    y, proba, X = make(300)
    for seed in range(5):
        found = worst_segments(y, proba, np.ones((300, 2)), random_state=seed)
        assert pd.DataFrame(found)["segment"].tolist() in ([], ["all rows"])
    assert worst_segments(y, y.astype(float), X)["pvalue"].min() == 1
    assert worst_segments(y, 0.0 * y, X)["pvalue"][0] < 1e-9
    with pytest.raises(ValueError, match="300 rows but X has 299"):
        worst_segments(y, proba, X[1:])
    with pytest.raises(ValueError, match="'n' parameter"):
        worst_segments(y, proba, X, n=0)
