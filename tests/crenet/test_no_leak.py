"""A saved network holds no training row, and nothing that only a few rows have."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from torch import nn

import skcredal


def stored_numbers(model):
    """Collect the sizes of all the floats in a pickle's arrays."""
    found = [np.zeros(1)]

    class Collector(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                found.append(np.abs(value).ravel())

    Collector(io.BytesIO()).dump(model)
    return np.concatenate(found)


def count_stored(model, values):
    numbers = stored_numbers(model)
    return sum(np.isclose(numbers, abs(v), rtol=1e-6, atol=0).any() for v in values)


def test_a_table_leaves_only_summaries(make):
    rng = np.random.default_rng(0)
    customer = np.arange(40).repeat(6)
    frame = pd.DataFrame(
        {
            "income": 1e4 + rng.lognormal(10, 1, 240),
            "bonus": np.r_[77_777.7, np.zeros(239)],
            "email": [f"user{i}@mail.example" for i in range(240)],
            "account": [f"account-{i}" for i in customer],
            "illness": ["rare-illness"] * 4 + ["none", "cold"] * 118,
        }
    )
    model = make(early_stopping=True).fit(frame, customer % 2, groups=customer)
    saved = pickle.dumps(model)
    assert b"cold" in saved
    assert not [s for s in (b"@mail", b"account-", b"rare-illness") if s in saved]
    # The median may be one row's value.
    assert count_stored(model, frame["income"]) <= 1
    assert count_stored(model, [77_777.7]) == 0


def test_rare_words_get_no_vector_and_skops_trusts_the_rest(make):
    skops = pytest.importorskip("skops.io")
    X = sparse.random_array((100, 600), density=0.06, format="csr", random_state=0)
    model = make(max_epochs=2).fit(X, np.arange(100) % 2)
    is_frequent = (X != 0).sum(axis=0) >= 5
    assert 0 < is_frequent.mean() < 1
    assert model._architecture.layout["terms"].tolist() == list(*is_frequent.nonzero())
    loaded = skops.loads(skops.dumps(model), trusted=skcredal.trusted_types())
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


class Remembering(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x):
        self.last_batch = x
        return super().forward(x / 1e4)


def test_a_modules_cache_is_not_saved(make, blobs):
    X = 1e4 * blobs[0]
    model = make(module=Remembering, max_epochs=2).fit(X, blobs[1])
    assert count_stored(model, X[np.abs(X) > 1e3]) <= 4
