"""A row's hash depends on its values alone."""

import numpy as np
import pandas as pd
import polars as pl
from numpy.testing import assert_array_equal
from scipy import sparse

from skcredal._meta.hashing import hash_rows
from skcredal._meta.units import find_units

MIXED = [[1, "a", True], [None, "b", False], [3, None, False]]


def test_numbers_hash_by_value_in_any_container():
    X = np.array([[0, 1, 2], [3, 0, -1], [1, 0, 2]])
    for rows in (
        X.tolist(),
        X.astype("f4"),
        X.astype(object),
        sparse.csr_array(X),
        pd.DataFrame(X).astype({0: "Int64", 1: bool, 2: "category"}),
        pl.DataFrame(X, orient="row"),
    ):
        assert_array_equal(hash_rows(rows), hash_rows(X))
    assert len(set(hash_rows(X))) == 3


def test_a_mixed_row_hashes_alike_in_every_batch():
    for make in (list, pd.DataFrame, lambda rows: pl.DataFrame(rows, orient="row")):
        alone = [hash_rows(make([row]))[0] for row in MIXED]
        assert_array_equal(alone, hash_rows(MIXED))
        assert_array_equal(hash_rows(make(MIXED)), hash_rows(MIXED))


def test_large_ids_stay_distinct():
    ids = 2**60 + np.arange(4)[:, None]
    assert len(set(hash_rows(ids))) == 4
    assert_array_equal(hash_rows(ids.astype(object)), hash_rows(ids))


def test_the_hash_that_stored_models_rely_on_is_kept():
    assert hash_rows(MIXED).tolist() == [
        11012070122288632748,
        13781693241305838924,
        3553235185941854913,
    ]


def test_rows_that_are_loaded_on_demand_are_not_read():
    class Dataset:
        shape = (3, 2)

        def __array__(self):
            raise AssertionError("The rows were read.")

    assert len(set(hash_rows(Dataset()))) == 1
    assert len(set(find_units(Dataset(), np.zeros(3)))) == 3
