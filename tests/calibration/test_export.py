import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

import skcredal as sc
from skcredal.calibration import from_json
from tests.estimators import CALIBRATORS, logistic, name_of, seeded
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


def like_javascript(text):
    """Hold every number as a float, write whole ones bare, and reverse the keys."""

    def number(digits):
        value = float(digits)
        return int(value) if value.is_integer() and abs(value) < 1e21 else value

    document = json.loads(
        text,
        parse_int=number,
        parse_float=number,
        object_pairs_hook=lambda pairs: dict(reversed(pairs)),
    )
    return json.dumps(document, ensure_ascii=False)


def with_floats_only(text):
    return json.dumps(json.loads(text, parse_int=float))


WRITERS = [str, like_javascript, with_floats_only]


@every_calibrator
@pytest.mark.parametrize("K", [2, 3])
def test_equal_fits_give_equal_text_through_any_writer(cls, K):
    logits, y = make_logits(60, K)
    model = seeded(cls("logits", cv=2))
    text = model.fit(logits, y).to_json()
    twin = clone(model).set_params(n_jobs=1).fit(logits, y.astype("i2"), np.ones(60))
    assert pickle.loads(pickle.dumps(twin)).to_json() == text
    for write in WRITERS:
        loaded = from_json(write(text))
        assert loaded.to_json() == text
        assert_array_equal(loaded.predict_proba(logits), model.predict_proba(logits))


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    "labels",
    [
        np.array([-(2**63), 2**53 + 1, 2**53 + 2]),
        np.array([0, 2**63, 2**64 - 1], dtype=np.uint64),
        np.array([-3, 0, 5], dtype=np.int8),
        np.array([-0.0, 3.0, 1e30], dtype=np.float32),
        np.array(["1", "2.0", "nan"]),
        np.array(["", "a\0", '\U0001f600"\n'], dtype=object),
        NAMES.astype(np.dtypes.StringDType()),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_survive(labels, write):
    groups = [labels[:2], labels[2:]]
    model = sc.IMaxBinning("logits", n_bins=4, shared=groups).fit(Z, labels[Y])
    loaded = from_json(write(model.to_json()))
    assert loaded.predict(Z).tolist() == model.predict(Z).tolist()
    assert type(loaded.classes_.tolist()[0]) is type(labels.tolist()[0])
    assert loaded.shared == [group.tolist() for group in groups]


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        ("S1", "bytes"),
        ("M8[ns]", "datetime64"),
        ("M8[D]", "datetime64"),
        ("m8[s]", "timedelta64"),
    ],
)
def test_other_labels_are_refused_by_type(dtype, name):
    model = sc.TemperatureScaling("logits").fit(Z, Y.astype(dtype))
    with pytest.raises(TypeError, match=f"cannot hold labels of type {name}"):
        model.to_json()


def test_options_are_written_in_one_way():
    def text(scaler, **options):
        return sc.IMaxBinning("logits", scaler=scaler, **options).fit(Z, Y).to_json()

    fitted = sc.VectorScaling("logits", alpha=2).fit(Z, Y)
    first = text(fitted, n_bins=np.int8(3), shared=np.array([[0], [1], [2]]))
    plain = sc.VectorScaling("logits", alpha=2.0)
    assert first == text(plain, n_bins=3, shared=[(0,), [1], range(2, 3)])
    assert repr(from_json(first).scaler) == repr(plain)


def test_a_blend_holds_no_timings_and_no_samples():
    candidates = {
        "gp": sc.MatrixScaling(sc.GaussianProcessCalibration("logits"), cv="in_sample")
    }
    model = sc.CalibratorCV("logits", candidates=candidates, cv=2).fit(Z, Y)
    text = model.to_json()
    assert "time" not in text
    assert len(text) < 10_000
    member = from_json(text).best_calibrator_
    assert_array_equal(member.predict(Z), model.predict(Z))
    assert_array_equal(round_trip(member).predict(Z), model.predict(Z))
    assert not hasattr(member, "predict_interval")
    with pytest.raises(ValueError, match="part of a blend"):
        member.estimator_.latent_function([0.0])


def test_venn_abers_keeps_only_the_thresholds_that_matter():
    logits, y = make_logits(5000, 2)
    model = sc.VennAbers("logits").fit(logits, y)
    loaded = round_trip(model)
    assert len(loaded.thresholds_[0]) == len(model.thresholds_[0]) < len(y) / 4
    X = np.vstack([logits, make_logits(2000, 2, seed=1)[0]])
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_fold_models_export_their_one_map():
    inner = sc.PlattScaling(GaussianNB(), cv=2)
    model = sc.TemperatureScaling(inner, cv=2, ensemble=True).fit(Z, Y)
    loaded = round_trip(model)
    assert loaded.estimator == "probabilities"
    logs = [loaded.predict_log_proba(m.predict_proba(Z)) for m in model.estimators_]
    assert_allclose(softmax(np.mean(logs, axis=0), axis=1), model.predict_proba(Z))
