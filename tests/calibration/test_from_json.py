"""Damaged JSON is refused when it is loaded, never when it predicts."""

import copy
import json
import sys
import warnings
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.exceptions import NotFittedError

import skcredal as sc
from skcredal.calibration import from_json
from skcredal.calibration._core.export import digest
from tests.estimators import CALIBRATORS, name_of
from tests.scores import make_logits, make_votes

Z, Y = make_logits(60)


def test_refused():
    text = sc.TemperatureScaling("logits").fit(Z, Y).to_json()
    for bad, message in [
        (text[:-9], "cut short"),
        ("", "cut short"),
        ("model.json", "not a file name"),
        ("[" * 100_000, "not valid JSON"),
        ("[1]", "not from to_json"),
        (json.dumps(text), "passed through json.dump"),
        (text.replace("logits", "lögits").encode("cp1252"), "not UTF-8"),
        (text.replace('"version": 2', '"version": 3'), "version 3.*upgrade"),
        (text.replace("TemperatureScaling", "this.s"), "unknown class 'this.s'"),
        (text.replace('"temperature_": ', '"temperature_": 1'), "checksum"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_json(bad)
    assert "this" not in sys.modules
    with pytest.raises(TypeError, match="read_bytes"):
        from_json(json.loads(text))
    with pytest.raises(NotFittedError):
        sc.TemperatureScaling("logits").to_json()


@pytest.mark.parametrize(
    ("cls", "path", "change", "message"),
    [
        (
            sc.TemperatureScaling,
            ["fitted", "temperature_"],
            lambda t: -t,
            "temperature_ must lie",
        ),
        (sc.TemperatureScaling, ["fitted"], lambda _: {}, "temperature_"),
        (sc.TemperatureScaling, ["input", "log_floor"], lambda _: np.nan, "log_floor"),
        (sc.TemperatureScaling, ["input", "is_logits"], lambda _: False, "contradicts"),
        (
            sc.TemperatureScaling,
            ["columns", "array", 2],
            lambda _: 2.5,
            "exact integer",
        ),
        (
            sc.TemperatureScaling,
            ["columns", "array", 2],
            lambda _: 1e17,
            "exact integer",
        ),
        (
            sc.MatrixScaling,
            ["fitted", "coef_", "shape"],
            lambda _: [9],
            "coef_ has the shape",
        ),
        (
            sc.PlattScaling,
            ["fitted", "map_index_", "array", 0],
            lambda _: -1,
            "map_index_",
        ),
        (
            sc.IsotonicCalibration,
            ["fitted", "thresholds_", 0, "array"],
            lambda x: x[::-1],
            "sorted",
        ),
        (
            sc.HistogramBinning,
            ["fitted", "bin_values_", 1, "array", 7],
            lambda _: 1.5,
            "bin_values_ must lie",
        ),
        (
            sc.VennAbers,
            ["fitted", "upper_values_", 2, "array", 3],
            lambda _: {"float": "nan"},
            "upper_values_",
        ),
        (
            sc.GaussianProcessCalibration,
            ["fitted", "draws_", "shape"],
            lambda s: s[::-1],
            "shape",
        ),
    ],
)
def test_the_message_names_the_damage(cls, path, change, message):
    document = json.loads(cls("logits").fit(Z, Y).to_json())
    parent = reduce(getitem, path[:-1], document["calibrator"])
    parent[path[-1]] = change(parent[path[-1]])
    del document["sha256"]
    with pytest.raises(ValueError, match=message):
        from_json(json.dumps(document))


def test_a_chain_too_long_to_predict_is_refused():
    model = sc.TemperatureScaling(sc.TemperatureScaling("logits"), cv="in_sample")
    document = json.loads(model.fit(Z, Y).to_json()) | {"sha256": None}
    outer = document["calibrator"]
    for _ in range(150):
        inner = {"calibrator": document["calibrator"]}
        document["calibrator"] = outer | {"estimator": inner}
    with pytest.raises(ValueError, match="levels deep"):
        from_json(json.dumps(document))


def test_a_changed_character_is_refused_or_changes_nothing():
    model = sc.IsotonicCalibration("logits").fit(Z, Y)
    text, rng = model.to_json(), np.random.default_rng(0)
    for at in rng.integers(len(text), size=200):
        try:
            loaded = from_json(text[:at] + rng.choice(list('07-,"}x')) + text[at + 1 :])
        except ValueError:
            continue
        assert_array_equal(loaded.predict_proba(Z), model.predict_proba(Z))


JUNK = [
    *(None, True, False, -1, 0, 1, 2.5, 10**30, 1e308, -1e99, 1e-99, 1e-320, np.nan),
    *("x", "__class__", "logits", "probabilities", "sample", "step", "int", "str"),
    *([], [[0]], {}, {"float": "nan"}, {"float": "inf"}, {"int": "7"}, {"items": []}),
    {"array": [], "dtype": "float", "shape": [0]},
    {"array": [0.5], "dtype": "float", "shape": []},
]


def places(node, rng):
    """Yield each container and key of a document, but one entry of a long list."""
    keys = list(node) if isinstance(node, dict) else range(len(node))
    for key in keys if isinstance(node, dict) or len(keys) < 5 else [rng.choice(keys)]:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key], rng)


def mutate(document, rng):
    def pick(options):
        return options[rng.integers(len(options))]

    everywhere = list(places(document, rng))
    node, key = pick(everywhere)
    value = node[key]
    options = [pick(JUNK), pick(JUNK), getitem(*pick(everywhere)), [value]]
    if isinstance(value, float):
        options += [value * factor for factor in (-1, 0, 1e-95, 1e6, 1e95)]
    if isinstance(value, list):
        options += [value[::-1], value[1:], value * 2, value[:1] * len(value)]
    if isinstance(value, dict) and value.get("dtype") == "float":
        with np.errstate(over="ignore"):
            x = np.reshape(value["array"], value["shape"])
            arrays = [x[1:], x[:1], x[..., :1], x[..., :0], x[None], x.T, x[::-1]]
            arrays += [-x, 0 * x, 0 * x + 1, 1e95 * x, 1e-310 * x]
        options += [
            value | {"array": a.ravel().tolist(), "shape": list(a.shape)}
            for a in arrays
        ]
    if rng.uniform() < 0.15:
        del node[key]
    else:
        node[key] = copy.deepcopy(pick(options))


def assert_predicts(model, rng):
    """Run every predict method on mild, wild and masked scores."""
    first = model
    while not isinstance(first.estimator, str):
        first = first.estimator
    X = rng.normal(size=(24, len(model.classes_)))
    X *= np.resize([0, 1, 3, 10, 700, 1e29], (len(X), 1))
    X[::5, 0] = -np.inf
    if first.estimator == "probabilities":
        X = softmax(X, axis=1)
    if hasattr(first, "feature_names_in_"):
        names = first.feature_names_in_
        X = pd.DataFrame(X[:, -len(names) :], columns=names)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        proba = model.predict_proba(X)
        assert proba.min() >= 0
        assert_allclose(proba.sum(axis=1), 1)
        assert model.predict(X[:1])[0] in model.classes_
        for method in ("predict_one_vs_rest", "predict_interval"):
            if hasattr(model, method):
                values = getattr(model, method)(X)
                assert ((values >= 0) & (values <= 1)).all()


def fuzz(model, n_trials):
    """Return the share of mutations that are refused; the others must predict."""
    rng, n_refused = np.random.default_rng(0), 0
    votes, y = make_votes(40, 2)
    frame = pd.DataFrame(
        np.log(votes + 0.1 * (Z[:40, :2] > 0) + 0.01), columns=["a", "b"]
    )
    masked = np.where(Z < -5, -np.inf, Z)
    texts = [model.fit(*data).to_json() for data in ((frame, y), (masked, Y))]
    for trial in range(n_trials):
        document = json.loads(texts[trial % 2])
        mutate(document["calibrator"], rng)
        document["sha256"] = digest(document["calibrator"]) if trial % 3 else None
        try:
            loaded = from_json(json.dumps(document))
        except ValueError:
            n_refused += 1
        else:
            assert_predicts(loaded, rng)
    return n_refused / n_trials


def small(cls, **options):
    if cls is sc.CalibratorCV:
        chain = sc.VectorScaling(small(sc.GaussianProcessCalibration), cv="in_sample")
        options["candidates"] = {"raw": "passthrough", "chain": chain}
    if cls is sc.GaussianProcessCalibration:
        options |= {"n_inducing": 2, "n_samples": 3, "random_state": 0}
    return cls("logits", cv=2, **options)


@pytest.mark.parametrize("n_trials", [50, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "model",
    [
        *map(small, CALIBRATORS),
        small(sc.IsotonicCalibration, interpolation="step"),
        small(sc.GaussianProcessCalibration, inference="sample"),
        sc.PlattScaling(small(sc.VennAbers), cv="in_sample"),
    ],
    ids=lambda model: name_of(type(model)),
)
def test_mutated_json_is_refused_or_predicts(model, n_trials):
    assert 0.5 < fuzz(model, n_trials) < 1
