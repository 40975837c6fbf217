"""Awkward and bad scores, labels and weights, for every calibrator."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

from skcredal import PlattScaling
from tests.estimators import CALIBRATORS, name_of, seeded
from tests.scores import EchoLogits, EchoProba, make_logits, make_proba, make_votes

Z, Y = make_logits(120)
P = softmax(Z, axis=1)
FOLDS = np.arange(len(Y)) % 2


def splits_of(folds):
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in (0, 1)]


@pytest.fixture(params=CALIBRATORS, ids=name_of)
def make(request):
    def make(source="logits", **options):
        return seeded(request.param(source, **{"cv": 2, **options}))

    return make


def assert_distribution(proba, shape):
    assert proba.shape == shape
    assert ((proba > 0) & (proba < 1)).all()
    assert_allclose(proba.sum(axis=1), 1, atol=1e-9)


def test_containers(make, tmp_path):
    expected = make().fit(Z, Y).predict_proba(Z)
    np.save(tmp_path / "z.npy", Z)
    index = np.arange(len(Y))[::-1]
    ones = pd.Series(1, index=index, dtype="Int64")
    for X, y, weight in [
        (Z.tolist(), Y.tolist(), [1] * len(Y)),
        (pd.DataFrame(Z).astype("Float64"), pd.Series(Y, index, dtype="Int64"), ones),
        (pl.DataFrame(Z), pl.Series(Y), pl.Series(np.ones(len(Y)))),
        (np.load(tmp_path / "z.npy", mmap_mode="r"), Y.astype(np.int32), None),
        (np.asfortranarray(Z), Y.astype(float), None),
        (torch.tensor(Z, requires_grad=True), torch.tensor(Y), torch.ones(len(Y))),
    ]:
        assert_allclose(make().fit(X, y, weight).predict_proba(X), expected, atol=1e-8)


@pytest.mark.parametrize("source", ["logits", "probabilities"])
def test_half_floats_are_their_float32_values(make, source):
    values = torch.tensor(Z if source == "logits" else P)
    for X in (values.bfloat16(), values.half().numpy()):
        single = torch.as_tensor(X).float().numpy()
        expected = make(source).fit(single, Y).predict_proba(single)
        result = make(source).fit(X, Y, np.ones(len(Y))).predict_proba(X)
        assert_allclose(result, expected, atol=1e-8)


def test_labels_of_any_type(make):
    reference = make().fit(Z, Y)
    names = np.array(["ant", "bee", "cat"])
    for y, classes in [
        (names[Y], names),
        (pd.Categorical(names[Y]), names),
        (Y + 1, [1, 2, 3]),
    ]:
        model = make().fit(Z, y)
        assert_allclose(model.predict_proba(Z), reference.predict_proba(Z), atol=1e-8)
        assert_array_equal(model.predict(Z), np.array(classes)[reference.predict(Z)])
    with pytest.warns(UserWarning, match="column-vector"):
        assert_array_equal(make().fit(Z, Y[:, None]).predict(Z), reference.predict(Z))
    assert make().fit(Z[:, 0], Y == 0).predict(Z[:, 0]).dtype == bool


@pytest.mark.parametrize("source", ["logits", "probabilities"])
def test_two_classes_in_any_shape(make, source):
    two, y = make_logits(120, 2)
    one = two[:, 1] - two[:, 0]
    if source == "probabilities":
        two = softmax(two, axis=1)
        one = two[:, 1]
    expected = make(source).fit(two, y).predict_proba(two)
    for X in (one, one[:, None]):
        model = make(source).fit(X, y)
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)
        assert_allclose(model.predict_proba(two)[::7], expected[::7], atol=1e-6)


def test_precomputed_equals_frozen(make):
    for source, echo, X in [("logits", EchoLogits, Z), ("probabilities", EchoProba, P)]:
        frozen = make(FrozenEstimator(echo().fit(X, Y))).fit(X, Y)
        assert_array_equal(
            make(source).fit(X, Y).predict_proba(X), frozen.predict_proba(X)
        )


def test_classes_names_unsorted_columns(make):
    model = make(classes=[2, 0, 1]).fit(Z[:, [2, 0, 1]], Y)
    assert_array_equal(model.classes_, [0, 1, 2])
    expected = make().fit(Z, Y).predict_proba(Z)
    assert_allclose(model.predict_proba(Z[:, [2, 0, 1]]), expected, atol=1e-8)


def test_rounded_probabilities_are_renormalised(make):
    rounded = P.round(2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = make("probabilities").fit(rounded, Y)
        assert_distribution(model.predict_proba([[1.00001, 0, 0], [0.33] * 3]), (2, 3))
    normal = rounded / rounded.sum(axis=1, keepdims=True)
    expected = make("probabilities").fit(normal, Y).predict_proba(normal)
    assert_allclose(model.predict_proba(rounded), expected, atol=1e-6)
    with pytest.raises(ValueError, match="must sum to 1"):
        make("probabilities").fit(P, Y).predict_proba([[0.33] * 3])


@pytest.mark.parametrize("K", [2, 3])
@pytest.mark.parametrize("data", [make_proba, make_votes])
def test_weights_are_repeated_rows(make, data, K):
    X, y = data(120, K)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = make("probabilities", cv=splits_of(FOLDS)).fit(X, y, weight)
    repeated = make("probabilities", cv=splits_of(FOLDS.repeat(weight)))
    repeated.fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-6)


def test_refit_clone_pickle_and_copy(make):
    model = make()
    params = model.get_params()
    expected = model.fit(Z, Y).predict_proba(Z)
    for other in (
        make().fit(*make_logits(60, 4)).fit(Z, Y),
        clone(model).fit(Z, Y),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert_array_equal(other.predict_proba(Z), expected)
        assert other.get_params() == params


def test_inputs_are_not_changed_and_chunks_do_not_matter(make):
    X, y = make_votes(120)
    weight = np.ones(len(y))
    for array in (X, y, weight):
        array.flags.writeable = False
    model = make("probabilities").fit(X, y, weight)
    expected = model.predict_proba(X)
    with config_context(working_memory=0.002):
        assert_allclose(model.predict_proba(X), expected, atol=1e-12)
    assert_array_equal(model.predict(X), expected.argmax(axis=1))
    assert_allclose(model.predict_log_proba(X), np.log(expected))


def extreme_scores():
    masked = np.where(Z < -2, -np.inf, Z)
    masked[:, 0] = Z[:, 0]
    yield "logits", Z * 1e5, Y
    yield "logits", Z * 1e-5, Y
    yield "logits", Z * 1e-320, Y
    yield "logits", Z[:, 0] * 1e-120, Y == 0
    yield "logits", masked, Y
    yield "logits", np.where(np.isinf(masked), np.finfo(np.float32).min, Z), Y
    yield "logits", Z, Z.argmax(axis=1)
    yield "logits", Z[:, 0], Z[:, 0] > 0
    yield "logits", Z[:10], Y[:10]
    yield "logits", np.zeros_like(Z), Y
    yield "probabilities", np.eye(3)[Z.argmax(axis=1)], Y
    yield "probabilities", np.eye(3)[Y], Y
    yield "probabilities", np.maximum(softmax(300 * Z, axis=1), 1e-320), Y
    yield "probabilities", (Z[:, 0] > 0).astype(float), Y == 0


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("source", "X", "y"), list(extreme_scores()))
def test_extreme_scores(make, source, X, y):
    proba = make(source).fit(X, y).predict_proba(X)
    assert_distribution(proba, (len(y), len(np.unique(y))))


def test_zero_first_met_in_prediction(make):
    model = make("probabilities").fit(P, Y)
    assert_distribution(model.predict_proba([[1, 0, 0], [0, 1e-320, 1]]), (2, 3))
    assert_distribution(make().fit(Z, Y).predict_proba([[0, -np.inf, 1]]), (1, 3))


def test_absent_class_keeps_its_column_with_one_warning(make):
    with pytest.warns(UserWarning, match=r"lack the classes \[1\]") as caught:
        model = make(classes=[0, 1, 2]).fit(Z[Y != 1], Y[Y != 1])
    assert len(caught) == 1
    assert_distribution(model.predict_proba(Z), Z.shape)


def test_suspicious_input_warns(make):
    with pytest.warns(UserWarning, match="look like probabilities"):
        make().fit(P, Y)


def test_weights_that_sum_to_one_are_as_with_a_mean_of_one(make):
    weight = np.random.default_rng(0).uniform(0.5, 2, len(Y))
    small, usual = (make().fit(Z, Y, weight / s) for s in (weight.sum(), weight.mean()))
    assert_allclose(small.predict_proba(Z), usual.predict_proba(Z), atol=1e-6)


def test_columns_named_after_the_classes_are_read_by_name(make):
    names = np.array(["cat", "dog", "eel"])
    frame = pd.DataFrame(Z, columns=names)
    expected = make().fit(Z, Y).predict_proba(Z)
    model = make().fit(frame[["eel", "cat", "dog"]], names[Y])
    for order in (["eel", "cat", "dog"], ["dog", "eel", "cat"]):
        assert_allclose(model.predict_proba(frame[order]), expected, atol=1e-6)


@pytest.mark.parametrize("classes", [None, ["leave", "stay"]])
def test_one_column_named_after_a_class_is_that_class(classes):
    leave, y = P[:, 0], np.where(Y == 0, "leave", "stay")
    expected = PlattScaling("probabilities").fit(1 - leave, y).predict_proba(1 - leave)
    model = PlattScaling("probabilities", classes=classes)
    model.fit(pd.DataFrame({"leave": leave}), y)
    for frame in ({"leave": leave}, {"stay": 1 - leave}):
        assert_allclose(model.predict_proba(pd.DataFrame(frame)), expected)


def changed(array, index, value):
    array = np.array(array, dtype=object if value is None else float)
    array[index] = value
    return array


ONES = np.ones(len(Y))
REFUSED = [
    ("probabilities", Z, Y, None, "look like logits"),
    ("probabilities", 1 / (1 + np.exp(-Z)), Y, None, "multilabel"),
    ("probabilities", (Z > 0).astype(float), Y, None, "multilabel"),
    ("probabilities", changed(P, (7, 1), np.nan), Y, None, "NaN.*row 7"),
    ("logits", changed(Z, (7, 1), np.nan), Y, None, "NaN.*row 7"),
    ("logits", changed(Z, (8, 1), np.inf), Y, None, "inf.*row 8"),
    ("logits", changed(Z, 9, -np.inf), Y, None, "every class in row 9"),
    ("logits", Z, Y % 2, None, "Pass `classes`"),
    ("logits", Z[:, :2], Y, None, "2 score columns.*3 classes"),
    ("logits", Z, 0 * Y, None, "only one class"),
    ("logits", Z, Z[:, 0], None, "continuous"),
    ("logits", Z, np.eye(3)[Y], None, "Multilabel"),
    ("logits", Z, changed(Y, 4, np.nan), None, "missing label.*row 4"),
    ("logits", Z, changed(Y.astype(str), 4, None), None, "missing label.*row 4"),
    ("logits", Z, ["a", np.nan] * 60, None, "missing label.*row 1"),
    ("logits", Z, pd.array(["a", None] * 60, dtype="string"), None, "missing label"),
    ("logits", Z, ["a", 1] * 60, None, "only strings or only numbers"),
    ("logits", Z[:0], Y[:0], None, "0 rows.*at least 1"),
    ("logits", Z, Y[1:], None, "120 rows.*119"),
    ("logits", Z, Y, ONES[1:], "120 rows.*119"),
    ("logits", Z, Y, changed(ONES, 3, -1), "negative in row 3"),
    ("logits", Z, Y, changed(ONES, 3, np.nan), "NaN or infinite in row 3"),
    ("logits", Z, Y, 0 * ONES, "weights are zero"),
    ("scores", Z, Y, None, "'logits'"),
]


@pytest.mark.parametrize(("source", "X", "y", "weight", "message"), REFUSED)
def test_refused_in_fit(make, source, X, y, weight, message):
    model = make(source)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, weight)
    with pytest.raises(NotFittedError):
        model.predict(Z)


def test_refused_after_fit(make):
    model = make(classes=[0, 1, 2]).fit(Z, Y)
    expected = model.predict_proba(Z)
    with pytest.raises(ValueError, match="unknown label 3"):
        model.fit(Z, Y + 1)
    with pytest.raises(TypeError, match="sample_weights"):
        model.fit(Z, Y, sample_weights=ONES)
    assert_array_equal(model.predict_proba(Z), expected)
    with pytest.raises(ValueError, match="2 score columns.*3 classes"):
        model.predict(Z[:, :2])
    with pytest.raises(ValueError, match=r"at least 1 row.*\(0, 3\)"):
        model.predict(Z[:0])
    with (
        config_context(working_memory=0.002),
        pytest.raises(ValueError, match="row 99"),
    ):
        model.predict(changed(Z, (99, 0), np.nan))


@pytest.mark.parametrize("dtypes", [("i8", "u8"), ("u8", "i8")], ids=str)
def test_huge_labels_match_across_signed_and_unsigned(dtypes):
    classes, y = (np.array([2**62, 2**62 + 1], dtype) for dtype in dtypes)
    model = PlattScaling("logits", classes=classes).fit([-1.0, 1.0], y)
    assert model.predict([-1.0, 1.0]).tolist() == y.tolist()
