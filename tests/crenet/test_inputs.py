"""Awkward and bad input, for both ensembles."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import NotFittedError

from skcredal import CreNetClassifier

CONTAINERS = {
    "list": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1].copy()[::-1],
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
    "int": lambda X: X.astype(np.int16),
    "float16": lambda X: X.astype(np.float16),
    "bfloat16": lambda X: torch.tensor(X, dtype=torch.bfloat16),
    "requires_grad": lambda X: torch.tensor(X, requires_grad=True),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_containers(make, blobs, convert):
    X, y = blobs[0].round(), blobs[1]
    expected = make(batch_size=50).fit(X, y).predict_interval(X)
    model = make(batch_size=50).fit(convert(X), y)
    assert_allclose(model.predict_interval(convert(X)), expected, atol=1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: np.array(["ant", "bee", "cat"])[y],
        lambda y: (y + 1).astype(np.int32),
        lambda y: pd.Series(y, index=np.arange(len(y))[::-1], dtype="category"),
        torch.tensor,
    ],
)
def test_labels(make, blobs, convert):
    X, y = blobs
    expected = make().fit(X, y).predict(X)
    assert_array_equal(make().fit(X, convert(y)).predict(X), convert(expected))


def test_boolean_rows_and_labels(make, blobs):
    X, y = blobs[0] > 0, blobs[1] == 1
    expected = make().fit(X.astype(float), y.astype(int)).predict(X)
    predicted = make().fit(X, y).predict(X)
    assert predicted.dtype == bool
    assert_array_equal(predicted, expected)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_weights_repeat_and_drop_rows(make, blobs, early_stopping):
    X, y = blobs
    weight = np.random.default_rng(0).integers(3, size=len(y))
    model = make(early_stopping=early_stopping)
    repeated = X.repeat(weight, axis=0), y.repeat(weight)
    if isinstance(model, CreNetClassifier):
        # Novelty has folds and prototypes of its own, which agree only in distribution.
        expected = model.fit(*repeated).predict_interval(X)
        gap = np.abs(model.fit(X, y, weight).predict_interval(X) - expected)
        assert gap.mean() < 0.005
        model.set_params(distance_aware=False)
    expected = model.fit(*repeated).predict_interval(X)
    assert_allclose(model.fit(X, y, weight).predict_interval(X), expected, atol=1e-7)
    assert model.epistemic_.shape == y.shape


def test_unit_weights_change_nothing(make, blobs):
    X, y = blobs[0].astype(np.float32), blobs[1]
    expected = make(batch_size=32).fit(X, y).predict_proba(X)
    model = make(batch_size=32).fit(X, y, np.ones(len(y)))
    assert_array_equal(model.predict_proba(X), expected)


def test_weights_move_minibatch_probabilities(make):
    X, y = np.zeros((600, 1)), np.arange(600) % 2
    model = make(delta=1.0, early_stopping=True).fit(X, y, np.where(y, 4.0, 1.0))
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_does_not_depend_on_its_batch(make, blobs, dtype):
    X, y = blobs[0].astype(dtype), blobs[1]
    model = make(batch_size=32).fit(X, y)
    new = 1.3 * X[:20]
    for method in (model.predict_proba, model.predict_interval, model.score_samples):
        expected = method(new)
        assert_allclose(method(new[::-1])[::-1], expected, atol=1e-9)
        with config_context(working_memory=1e-6):
            assert_allclose(method(new), expected, atol=1e-9)


def test_streaming_a_memory_map_equals_resident_data(make, blobs, tmp_path):
    X, y = blobs
    np.save(tmp_path / "X.npy", X)
    expected = make(batch_size=32).fit(X, y).predict_proba(X)
    with config_context(working_memory=1e-3):
        model = make(batch_size=32).fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)


def test_sparse_rows_are_never_densified_at_once(make):
    X = sparse.random_array((8000, 2000), density=0.002, format="csr", random_state=0)
    y = np.arange(8000) % 2
    model = make(n_members=1, max_epochs=1).fit(X[:9], y[:9])
    tracemalloc.start()
    try:
        model.fit(X, y).predict_proba(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * np.prod(X.shape) / 2


@pytest.mark.parametrize(
    ("change", "batch_size"),
    [
        (lambda X: X[:33], 32),
        (lambda X: X[:5], 2),
        (lambda X: X[:10], "auto"),
        (lambda X: np.column_stack([X, np.full(len(X), 7.0)]), 32),
        (lambda X: X[:, :2] > 0, 32),
        (np.zeros_like, 32),
    ],
    ids=["one row over", "tiny batches", "10 rows", "constant", "binary", "all equal"],
)
def test_degenerate_data_trains(make, blobs, change, batch_size):
    X = change(blobs[0])
    model = make(batch_size=batch_size, early_stopping=True).fit(X, blobs[1][: len(X)])
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert np.isfinite(model.predict_uncertainty(X + 1)).all()
    assert np.isfinite(model.epistemic_).all()


def test_units_and_offsets_of_columns_do_not_matter(make, blobs):
    X, y = blobs
    moved = X * [1e-4, 1, 1e4, 1] + [0, 1e6, 1e6, -1e6]
    expected = make(batch_size=50).fit(X, y).predict_proba(X)
    model = make(batch_size=50).fit(moved, y)
    assert_allclose(model.predict_proba(moved), expected, atol=1e-4)


def test_huge_new_rows_give_valid_output(make, blobs):
    model = make().fit(*blobs)
    assert_allclose(model.predict_proba(1e300 * blobs[0]).sum(axis=1), 1)
    assert np.isfinite(model.predict_uncertainty(1e300 * blobs[0])).all()


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_first_infinite_row_is_named(make, blobs, container):
    bad = blobs[0].copy()
    bad[[7, 20], 1] = np.inf
    with pytest.raises(ValueError, match="row 7"):
        make().fit(container(bad), blobs[1])
    with pytest.raises(ValueError, match="row 7"):
        make().fit(*blobs).predict_interval(container(bad))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda X, y: (X, 0 * y), "one class"),
        (lambda X, y: (X, X[:, 0]), "continuous"),
        (lambda X, y: (X, np.eye(3)[y]), "MultiOutputClassifier"),
        (lambda X, y: (X, np.where(y, y, np.nan)), "missing label"),
        (lambda X, y: (X, y[1:]), "120.*119"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X.reshape(-1, 2, 2), y), "dim 3"),
        (lambda X, y: (X, y, y - 1), "negative"),
        (lambda X, y: (X, y, 0 * y), "zero"),
    ],
)
def test_bad_data_leaves_no_model(make, blobs, arguments, message):
    model = make()
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments(*blobs))
    with pytest.raises(NotFittedError):
        model.predict(blobs[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": 0.3}, r"\[0.5, 1.0\]"),
        ({"device": "abacus"}, "'auto', 'cpu', 'cuda'"),
        ({"device": "cuda:99"}, "not available.*device='cpu'"),
        ({"hidden_layer_sizes": (8, 0)}, "positive integers"),
        ({"hidden_layer_sizes": ()}, "positive integers"),
        ({"module_params": {"width": 3}}, "module is None"),
        ({"batch_size": 1}, r"\[2, inf\)"),
        ({"learning_rate": 1e30, "batch_size": 32}, "epoch 1. Lower the learning rate"),
    ],
)
def test_bad_options(make, blobs, options, message):
    with pytest.raises(ValueError, match=message):
        make(**options).fit(*blobs)


def test_other_number_of_columns(make, blobs):
    with pytest.raises(ValueError, match="3 features.*4 features"):
        make().fit(*blobs).predict_uncertainty(blobs[0][:, :3])
