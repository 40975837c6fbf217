import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from skcredal._utils.columns import rising_columns
from skcredal._utils.features import fit_features, select_features
from skcredal._utils.scaling import fit_scaling, squash
from skcredal._utils.table import (
    FIRST_LEVEL,
    MISSING,
    WILD,
    encode_table,
    fit_table,
    n_codes,
    one_hot,
)

DAYS = [datetime.datetime(1970, 1, 2), None, datetime.datetime(1970, 1, 1, 0, 1)]
COLUMNS = {
    "float": [1.5, None, -2.0],
    "integer": [1, 2, None],
    "text": ["b", None, "a"],
    "category": ["u", "v", None],
    "flag": [True, None, False],
    "when": DAYS,
    "wait": [datetime.timedelta(seconds=3), None, datetime.timedelta(days=1)],
}
# A level needs five rows.
COLUMNS = {name: 5 * values for name, values in COLUMNS.items()}
NUMERIC = 5 * [[1.5, 1, 86400, 3], [np.nan, 2, np.nan, np.nan], [-2, np.nan, 60, 86400]]
CODES = 5 * [[3, 2, 3], [MISSING, 3, MISSING], [2, MISSING, 2]]


def containers():
    frame = pd.DataFrame(COLUMNS)
    backwards = pd.CategoricalDtype(["w", "v", "u"], ordered=True)
    in_utc = frame["when"].dt.tz_localize("UTC")
    return {
        "pandas": frame.astype({"category": "category"}),
        "other codes": frame.astype({"category": backwards}),
        "nullable": frame.convert_dtypes(),
        "object": frame.astype(object),
        "time zone": frame.assign(when=in_utc.dt.tz_convert("Asia/Tokyo")),
        "numbered": frame.set_axis(range(len(COLUMNS)), axis=1),
        "polars": pl.DataFrame(COLUMNS, schema_overrides={"category": pl.Categorical}),
        "enum": pl.DataFrame(
            COLUMNS, schema_overrides={"category": pl.Enum(["v", "u"])}
        ),
        "arrow": pa.table(COLUMNS),
        "dictionary": pa.table(
            COLUMNS | {"text": pa.array(COLUMNS["text"]).dictionary_encode()}
        ),
        "arrow-backed": pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
        "two backends": frame.astype(
            {"float": "double[pyarrow]", "text": "string[pyarrow]"}
        ),
        "array": frame.to_numpy(),
        "list": [list(row) for row in zip(*COLUMNS.values(), strict=True)],
    }


@pytest.mark.parametrize("fitted", containers())
def test_every_container_gives_the_same_table(fitted):
    schema = pickle.loads(pickle.dumps(fit_table(containers()[fitted])))
    assert schema["levels"] == [["a", "b"], ["u", "v"], ["False", "True"]]
    for X in containers().values():
        for rows in (slice(None), slice(0, 1), slice(1, 2)):
            numeric, codes = encode_table(X[rows], schema)
            assert_array_equal(numeric, np.array(NUMERIC)[rows])
            assert_array_equal(codes, np.array(CODES)[rows])


def test_a_row_of_nothing_is_missing_whatever_its_dtypes():
    schema = fit_table(containers()["pandas"])
    for library, nothing in ((pd, None), (pd, np.nan), (pl, None)):
        row = library.DataFrame({name: [nothing] for name in COLUMNS})
        numeric, codes = encode_table(row, schema)
        assert np.isnan(numeric).all() and (codes == MISSING).all()


@pytest.mark.filterwarnings("ignore:Most values")
@settings(max_examples=30, deadline=None, derandomize=True)
@given(*[st.lists(st.text("abß$ ", max_size=2), min_size=1, max_size=20)] * 2)
def test_codes_agree_with_scikit_learn(train, new):
    train, new = (np.array(v, dtype=object)[:, None] for v in (5 * train, new))
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    schema = fit_table(train)
    codes = encode_table(new, schema).codes
    assert_array_equal(codes, ordinal.fit(train).transform(new) + FIRST_LEVEL)
    indicators = one_hot(codes, n_codes(schema)).toarray()[:, FIRST_LEVEL:]
    expected = OneHotEncoder(handle_unknown="ignore").fit(train).transform(new)
    assert_array_equal(indicators, expected.toarray())


@pytest.mark.parametrize("listed", [[1], ["b"], [False, True], pd.Index(["b"])])
def test_numbers_can_be_declared_categorical(listed):
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [7, 3]})
    schema = fit_table(pd.concat(5 * [frame]), listed)
    for X in (frame, frame.to_numpy(), sparse.coo_array(frame.to_numpy())):
        assert encode_table(X, schema).codes.tolist() == [[3], [2]]


def test_large_ids_and_intervals_are_levels():
    ids = pd.array([2**60, 2**60 + 1, None], dtype="Int64")
    frame = pd.DataFrame({"id": ids, "band": pd.cut([1, 5, 9], [0, 6, 10])})
    codes = encode_table(frame, fit_table(pd.concat(5 * [frame]), ["id", "band"])).codes
    assert codes.tolist() == [[2, 2], [3, 2], [MISSING, 3]]


def test_a_stored_level_stands_for_five_rows():
    X = np.array(list("aaaaabbbbbbccccd"))[:, None]

    def levels(**options):
        return "".join(fit_table(X, **options)["levels"][0])

    assert levels() == "ab"
    assert fit_table(X)["counts"][0].tolist() == [0, 5, 5, 6]
    assert levels(max_levels=1) == "b"
    assert levels(sample_weight=1.0 * (np.arange(16) > 0)) == "b"
    assert levels(units=np.r_[np.zeros(5, int), 1:12]) == "b"
    # Whole weights count rows, but no single row makes a level.
    assert levels(sample_weight=np.full(16, 9.0)) == "abc"
    assert levels(sample_weight=np.full(16, 9.5)) == "ab"


def test_ignored_columns_are_neither_read_nor_stored():
    frame = containers()["pandas"]
    schema = fit_table(frame, ignore=frame.columns.isin(["text", "integer"]))
    assert schema["levels"] == [["u", "v"], ["False", "True"]]
    numeric, codes = encode_table(frame.assign(text=1, integer="x"), schema)
    assert_array_equal(numeric, np.array(NUMERIC)[:, [0, 2, 3]])
    assert_array_equal(codes, np.array(CODES)[:, 1:])


@pytest.mark.parametrize("nothing", [np.nan, None, pd.NA])
@pytest.mark.parametrize("later", ["late", 7.5, True, datetime.date(2024, 1, 1)])
@pytest.mark.parametrize("listed", ["from_dtype", None])
def test_an_empty_column_may_hold_anything_later(nothing, later, listed):
    schema = fit_table(pd.DataFrame({"a": [1.0, 2.0], "remark": nothing}), listed)
    new = pd.DataFrame({"a": [1.0, 2.0], "remark": [later, None]})
    numeric, codes = encode_table(new, schema)
    is_gap = codes[:, 0] == MISSING if codes.size else np.isnan(numeric[:, 1])
    assert is_gap.tolist() == [False, True]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_infinity_is_a_wild_cell_where_allowed(container):
    X = container(np.array([[np.inf, 1], [2, -np.inf]], dtype=np.float32))
    numeric = encode_table(X, fit_table(X), allow_infinity=True).numeric
    assert_array_equal(sparse.csr_array(numeric).toarray(), [[WILD, 1], [2, -WILD]])
    assert np.isinf(X[0, 0])


@pytest.mark.filterwarnings("error")
def test_a_respelt_column_is_named():
    frame = pd.DataFrame(
        {"zip": 20 * ["01234", "05678"], "id": list(map(str, range(40)))}
    )
    schema = fit_table(frame)
    encode_table(
        frame.assign(id=frame["id"] + "x", zip=30 * ["01234"] + 10 * ["9"]), schema
    )
    with pytest.warns(UserWarning, match="Most values of column 'zip'"):
        encode_table(frame.assign(zip=frame["zip"].astype(int)), schema)


def test_rising_columns():
    rng, n = np.random.default_rng(0), 1000
    days = pd.Timestamp("2023-06-01") + pd.to_timedelta(
        np.sort(rng.integers(0, 400, n)), "D"
    )
    rising = {
        "id": rng.permutation(3 * n)[:n],
        "date": rng.permutation(days),
        "month": rng.permutation(days.year * 100 + days.month),
        "month as text": rng.permutation(days.strftime("%Y-%m")),
        "period": days.to_period("Q"),
        "week": np.sort(rng.integers(0, 5, n)),
        "newest first": -rng.exponential(size=n).cumsum(),
        "nearly in order": np.arange(n) + rng.normal(0, 5, n),
        "with gaps": np.where(rng.random(n) < 0.2, np.nan, np.arange(n) // 7),
        "batch": [f"B{i // 100}" for i in range(n)],
    }
    others = {
        "number": rng.normal(size=n),
        "sorted number": np.sort(rng.normal(size=n)),
        "sorted age": np.sort(rng.gamma(6, 6, n).round()),
        "sorted flag": np.arange(n) > 300,
        "sorted names": np.sort(rng.choice(["north", "south", "west"], n)),
        "year of birth": rng.integers(1940, 2005, n),
        "constant": 1.0,
        "empty": None,
    }
    frame = pd.DataFrame(rising | others)
    assert list(frame.columns[rising_columns(frame)]) == list(rising)


def test_sparse_stays_sparse():
    X = sparse.random(20, 50_000, density=1e-3, format="csc", random_state=0)
    numeric = encode_table(X, fit_table(X)).numeric
    assert (numeric != X).nnz == 0
    assert squash(fit_scaling(numeric), numeric).nnz == X.nnz


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: f.assign(float=5 * [0, np.inf, 0]),
            "infinity.*row 1, column 'float'",
        ),
        (lambda f: f.iloc[:, 1:], "6 features, but 7"),
        (lambda f: f.iloc[:, ::-1], "Column 0 of X is 'wait', but it was 'float'"),
        (lambda f: f.assign(float="x"), "'float' held number.*holds text"),
        (lambda f: f.assign(text=1), "'text' held text.*holds number"),
        (lambda f: f.assign(flag="yes"), "'flag' held boolean.*holds text"),
        (lambda f: f.assign(when=1.0), "'when' held datetime.*holds number"),
        (lambda f: f.assign(text=5 * [[1], [2], [3]]), "'text' holds an unhashable"),
        (lambda f: f[:0], "0 sample"),
    ],
)
def test_changed_or_bad_tables_are_refused(change, message):
    frame = containers()["pandas"]
    with pytest.raises((ValueError, TypeError), match=message):
        encode_table(change(frame), fit_table(frame))


@pytest.mark.parametrize("listed", ["auto", [7], [-1], [True], ["no"], [0.5], ["flag"]])
def test_bad_categorical_features_are_refused(listed):
    with pytest.raises(ValueError, match="categorical_features"):
        fit_table(containers()["pandas"], listed)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_scaling_treats_weights_as_repeats(container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 4)) * (rng.random((60, 4)) < [1, 0.8, 0.2, 0])
    X[::7, 0] = np.nan
    weight = rng.integers(0, 4, 60)
    weighted = fit_scaling(container(X), weight.astype(float))
    for key, value in fit_scaling(container(X.repeat(weight, axis=0))).items():
        assert_allclose(weighted[key], value)


def test_a_wild_cell_leaves_the_scaling_alone():
    X = np.c_[
        np.arange(101.0), np.arange(101) % 10 == 0, np.full((101, 2), [5, np.nan])
    ]
    X[-1, :2] = 1e12
    scaling = fit_scaling(X)
    assert_allclose(scaling["centre"][[0, 2, 3]], [50, 5, 0])
    assert_allclose(scaling["scale"], [1.48 * 26, 1.48, 1, 1], rtol=0.05)
    assert (np.abs(squash(scaling, X)) <= 3).all()


def test_features_are_columns_or_a_transformer():
    frames = containers()
    for columns in (["text", "float"], [2, 0], np.array([2, -7])):
        fitted, view = fit_features(columns, frames["pandas"])
        assert list(view.columns) == select_features(frames["polars"], fitted).columns
    assert fit_features([2], frames["list"])[1].tolist() == 5 * [["b"], [None], ["a"]]
    with pytest.raises(ValueError, match="features names.*'nope'"):
        fit_features(["nope"], frames["polars"])

    X = np.random.default_rng(0).normal(size=(20, 3))
    pca = PCA(1)
    fitted, view = fit_features(pca, X)
    assert not hasattr(pca, "components_")
    assert_allclose(fit_features(FrozenEstimator(fitted), X[:5])[1], view[:5])
