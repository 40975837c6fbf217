import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

import skcredal as sc
from skcredal.calibration import from_json
from tests.estimators import CALIBRATORS, logistic, name_of
from tests.scores import make_logits, make_votes

Z, Y = make_logits(60)
NAMES = np.array(["b", "c", "ä"])
every_calibrator = pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)


def round_trip(model):
    text = model.to_json()
    json.loads(text, parse_constant=pytest.fail)
    return from_json(text)


@every_calibrator
@pytest.mark.parametrize("K", [2, 3])
def test_round_trip(cls, K):
    votes, y = make_votes(60, K)
    model = cls("probabilities", classes=NAMES[:K][::-1], cv=2).fit(
        votes[:, ::-1], NAMES[y]
    )
    loaded = round_trip(model)
    assert type(loaded) is cls
    for method in (
        "predict",
        "predict_proba",
        "predict_one_vs_rest",
        "predict_interval",
    ):
        if hasattr(model, method):
            assert_array_equal(
                getattr(loaded, method)(votes), getattr(model, method)(votes)
            )
    assert json.loads(loaded.to_json()) == json.loads(model.to_json())


@every_calibrator
def test_classifier_is_left_behind(cls):
    for base, source, method in [
        (logistic(), "logits", "decision_function"),
        (GaussianNB(), "probabilities", "predict_proba"),
    ]:
        model = cls(FrozenEstimator(base.fit(Z, Y > 0)), cv=2).fit(Z, Y > 0)
        loaded = round_trip(model)
        assert loaded.estimator == source
        assert_array_equal(
            loaded.predict_proba(getattr(base, method)(Z)), model.predict_proba(Z)
        )
        assert loaded.classes_.dtype == bool


@pytest.mark.parametrize(
    "model",
    [
        sc.VectorScaling(
            sc.GaussianProcessCalibration(
                "logits", random_state=np.random.RandomState(0)
            )
        ),
        sc.IMaxBinning(
            "logits", shared=[[0, 2], [1]], scaler=sc.TemperatureScaling("logits")
        ),
        sc.CalibratorCV(
            "logits",
            candidates={
                "raw": "passthrough",
                "class": sc.PlattScaling(sc.TemperatureScaling("logits"), cv=2),
            },
            scoring=sc.metrics.get_scorer("neg_brier_score"),
        ),
    ],
)
def test_nested_calibrators_travel_whole(model):
    frame = pd.DataFrame(Z, columns=list("xyz"))
    loaded = round_trip(model.fit(frame, Y))
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[list("zyx")])


def test_other_writers_spelling_is_accepted():
    model = sc.VectorScaling("logits").fit(Z, Y)
    document = json.loads(model.to_json().replace("1.0}", "1}"))
    pretty = json.dumps(document, indent=2, sort_keys=True).replace("\n", "\r\n")
    for text in (
        pretty,
        "\ufeff" + pretty,
        pretty.encode("utf-8-sig"),
        pretty.encode("utf-16"),
    ):
        assert_array_equal(from_json(text).predict_proba(Z), model.predict_proba(Z))


def test_refused():
    text = sc.TemperatureScaling("logits").fit(Z, Y).to_json()
    for bad, message in [
        (text[:-9], "cut short"),
        ("model.json", "not a file name"),
        ("[" * 100_000, "not valid JSON"),
        ("[1]", "not from to_json"),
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


def mutate(node, rng):
    """Replace or delete one randomly chosen value somewhere in a document."""
    key = rng.choice(list(node)) if isinstance(node, dict) else rng.integers(len(node))
    if isinstance(node[key], dict | list) and node[key] and rng.uniform() < 0.85:
        mutate(node[key], rng)
    elif rng.uniform() < 0.3:
        del node[key]
    else:
        junk = [
            None,
            True,
            -1,
            0,
            10**30,
            1e308,
            "x",
            "__class__",
            [],
            [[0]],
            {},
            {"float": "nan"},
        ]
        node[key] = junk[rng.integers(len(junk))]


@every_calibrator
@pytest.mark.filterwarnings("ignore")
def test_mutated_json_is_refused_or_harmless(cls):
    options = (
        {"candidates": {"a": sc.PlattScaling("logits")}}
        if cls is sc.CalibratorCV
        else {}
    )
    model = cls("logits", **options).fit(Z, Y)
    text, expected, rng = (
        model.to_json(),
        model.predict_proba(Z),
        np.random.default_rng(0),
    )
    n_refused = 0
    for trial in range(60):
        document, is_signed = json.loads(text), trial % 3 > 0
        mutate(document if is_signed else document["calibrator"], rng)
        mutated = json.dumps(document if is_signed else document | {"sha256": None})
        if trial % 3 == 1:
            at = rng.integers(len(text))
            mutated = text[:at] + rng.choice(list('07-,"}x')) + text[at + 1 :]
        try:
            proba = from_json(mutated).predict_proba(Z)
        except ValueError:
            n_refused += 1
            continue
        assert_allclose(proba.sum(axis=1), 1)
        if is_signed:
            assert_array_equal(proba, expected)
    assert n_refused > 30
