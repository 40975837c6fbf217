"""Awkward and bad input, and what must always hold, for every estimator on features.

Input of precomputed scores is covered in calibration/test_inputs.py.
"""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags

import skcredal as sc
from tests.estimators import CALIBRATORS, ESTIMATORS, build, name_of, seeded
from tests.scores import make_logits, make_proba, make_votes

X, Y = make_logits(60)
METHODS = (
    "predict_proba",
    "predict_interval",
    "score_samples",
    "predict_set",
    "predict_abstain",
    "predict_novelty",
)
every_estimator = pytest.mark.parametrize("cls", ESTIMATORS, ids=name_of)


def outputs(model, rows):
    parts = [getattr(model, name)(rows) for name in METHODS if hasattr(model, name)]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts])


@cache
def fitted(cls):
    return build(cls).fit(X, Y)


@every_estimator
def test_containers_and_labels(cls, tmp_path):
    np.save(tmp_path / "X.npy", X)
    names, index = np.array(["ant", "bee", "cat"]), np.arange(60)[::-1]
    expected, predicted = outputs(fitted(cls), X), fitted(cls).predict(X)
    for rows, y, weight, classes in [
        (X.tolist(), names[Y].tolist(), [1] * 60, names),
        (
            pd.DataFrame(X, index).astype("Float64"),
            pd.Series(names[Y], dtype="category"),
            pd.Series(1.0, index),
            names,
        ),
        (X, names[Y].astype(np.dtypes.StringDType()), None, names),
        (pl.DataFrame(X), pl.Series(Y + 1), None, np.arange(1, 4)),
        (
            np.load(tmp_path / "X.npy", mmap_mode="r"),
            Y.astype(np.int32),
            None,
            np.arange(3),
        ),
        (
            torch.tensor(np.asfortranarray(X), requires_grad=True),
            torch.tensor(Y),
            torch.ones(60),
            np.arange(3),
        ),
    ]:
        model = build(cls).fit(rows, y, weight)
        assert_allclose(outputs(model, rows), expected, atol=1e-6)
        assert_array_equal(model.predict(rows), classes[predicted])


@every_estimator
@pytest.mark.filterwarnings("ignore")
def test_half_floats_booleans_and_a_column_of_labels(cls):
    half = torch.tensor(X).bfloat16()
    single = half.float().numpy()
    model = build(cls).fit(half, (Y > 0)[:, None])
    assert_allclose(
        outputs(model, half),
        outputs(build(cls).fit(single, 1 * (Y > 0)), single),
        atol=1e-6,
    )
    assert model.predict(half).dtype == bool


@every_estimator
def test_skops_needs_only_the_trusted_types(cls):
    # The ensemble wrapper's test model is a VotingClassifier, which holds a Bunch.
    trusted = [*sc.trusted_types(), "sklearn.utils._bunch.Bunch"]
    loaded = skops.io.loads(skops.io.dumps(fitted(cls)), trusted=trusted)
    assert_array_equal(outputs(loaded, X), outputs(fitted(cls), X))


@every_estimator
def test_copies_and_second_fits(cls):
    model, expected = fitted(cls), outputs(fitted(cls), X)
    frozen_X, weight = X.copy(), np.ones(60)
    frozen_X.flags.writeable = weight.flags.writeable = False
    for other in (
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        clone(model).fit(X[:, :2], Y % 2).fit(frozen_X, Y, weight),
    ):
        assert_allclose(outputs(other, frozen_X), expected, atol=1e-7)
        assert repr(other) == repr(model)


@every_estimator
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.where(np.arange(60)[:, None] == 7, np.nan, X)}, "NaN"),
        ({"X": np.where(np.arange(60)[:, None] == 7, np.inf, X)}, "[Ii]nf"),
        ({"y": 0 * Y}, "only one class"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": np.eye(3)[Y]}, "Multilabel"),
        ({"y": [*Y[:-1], None]}, "missing label.*row 59"),
        ({"y": Y[1:]}, "60.*59"),
        ({"X": X[:0], "y": Y[:0]}, "0 (rows|sample)"),
        ({"sample_weight": Y - 1}, "negative"),
        ({"sample_weight": Y * np.nan}, "NaN"),
        ({"sample_weight": Y * 0}, "zero"),
        ({"sample_weight": Y[1:]}, "60.*59"),
    ],
)
def test_refused_input_loses_nothing(cls, change, message):
    fresh, used = build(cls), copy.deepcopy(fitted(cls))
    if np.isnan(change.get("X", X)).any() and get_tags(fresh).input_tags.allow_nan:
        pytest.skip("It takes missing values.")
    for model in (fresh, used):
        with pytest.raises(ValueError, match=message):
            model.fit(**{"X": X, "y": Y, **change})
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert_allclose(used.predict_proba(X), fitted(cls).predict_proba(X))


@every_estimator
def test_refused_in_prediction(cls):
    for name in ("predict", *METHODS):
        if hasattr(fitted(cls), name):
            for rows, message in [(X[:, :2], "2 features.*3"), (X[:0], "0 sample")]:
                with pytest.raises(ValueError, match=message):
                    getattr(fitted(cls), name)(rows)
            with pytest.raises(NotFittedError):
                getattr(build(cls), name)(X)


@every_estimator
def test_every_option_is_checked(cls):
    for name in build(cls).get_params(deep=False):
        with pytest.raises(
            ValueError, match=f"'{name}' parameter of {cls.__name__} must be"
        ):
            build(cls).set_params(**{name: object()}).fit(X, Y)


@every_estimator
def test_tiny_weights_warn_where_their_scale_matters(cls, recwarn):
    proba = build(cls).fit(X, Y, np.full(60, 1 / 60)).predict_proba(X)
    has_warned = any("Weights are counts" in str(w.message) for w in recwarn)
    assert has_warned or np.allclose(proba, fitted(cls).predict_proba(X))


@every_estimator
@settings(max_examples=8)
@given(seed=st.integers(0, 9999), scale=st.sampled_from([1e-3, 1, 30, 1e6]))
def test_invariants(cls, seed, scale):
    model, rng = fitted(cls), np.random.default_rng(seed)
    rows = scale * rng.normal(size=(12, 3))
    state = pickle.dumps(model)
    proba, together = model.predict_proba(rows), outputs(model, rows)
    assert proba.min() >= 0
    assert_allclose(proba.sum(axis=1), 1, atol=1e-12)

    order = rng.permutation(12)
    with config_context(working_memory=0.001):
        assert_allclose(outputs(model, rows[order]), together[order], atol=1e-7)
    assert_allclose(outputs(model, rows[:1]), together[:1], atol=1e-7)
    assert pickle.dumps(model) == state

    if hasattr(model, "predict_interval"):
        lower, upper = np.moveaxis(model.predict_interval(rows), 2, 0)
        assert ((lower - 1e-12 <= proba) & (proba <= upper + 1e-12)).all()
        total, aleatoric, epistemic = model.predict_uncertainty(rows, "entropy")
        point = entropy(proba, base=2, axis=1)
        assert ((aleatoric - 1e-7 <= point) & (point <= total + 1e-7)).all()
        assert_allclose(total, aleatoric + epistemic)
        assert model.predict_set(rows)[np.arange(12), proba.argmax(axis=1)].all()


# Bins that hold their upper edge are not symmetric in two classes, and networks draw
# their initial weights by class, so those only permute in distribution.
ASYMMETRIC = (sc.HistogramBinning, sc.BayesianBinning, sc.IMaxBinning)


@pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
@settings(max_examples=4)
@given(
    seed=st.integers(0, 9999),
    K=st.integers(2, 4),
    data=st.sampled_from([make_proba, make_votes]),
)
def test_relabelling_permutes_a_calibrators_output(cls, seed, K, data):
    proba, y = data(80, max(K, 3) if cls in ASYMMETRIC else K, seed=seed)
    order = np.roll(np.arange(proba.shape[1]), 1)
    expected = seeded(cls("probabilities", cv=2)).fit(proba, y).predict_proba(proba)
    model = seeded(cls("probabilities", cv=2)).fit(
        proba[:, order], np.argsort(order)[y]
    )
    assert_allclose(model.predict_proba(proba[:, order]), expected[:, order], atol=1e-3)


@pytest.mark.parametrize(
    "cls", [sc.AbstainingClassifier, sc.CredalEnsembleClassifier], ids=name_of
)
def test_relabelling_permutes_a_wrappers_output(cls):
    model = build(cls).fit(X, (Y + 1) % 3)
    assert_allclose(
        np.roll(model.predict_proba(X), -1, axis=1),
        fitted(cls).predict_proba(X),
        atol=1e-7,
    )
    name = "score_samples" if hasattr(model, "score_samples") else "predict_abstain"
    assert_allclose(getattr(model, name)(X), getattr(fitted(cls), name)(X), atol=1e-6)
