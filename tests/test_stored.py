"""Models that earlier releases stored must load and predict as they did."""

import json
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from skcredal.calibration import from_json

FOLDER = Path(__file__).parent / "stored"
every_release = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.json")), ids=lambda p: p.stem
)


def assert_same_outputs(models, stored):
    assert models
    for name, model in models.items():
        for method, expected in stored["outputs"][name].items():
            assert_allclose(
                getattr(model, method)(stored["X"]), expected, atol=1e-10, err_msg=name
            )


@every_release
def test_json(path):
    stored = json.loads(path.read_text())
    assert_same_outputs(
        {name: from_json(text) for name, text in stored["exports"].items()}, stored
    )


@every_release
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickle(path):
    stored = json.loads(path.read_text())
    loaded = pickle.loads(path.with_suffix(".pkl").read_bytes())
    assert_same_outputs(loaded["models"], stored)
    score = loaded["scorer"](loaded["models"]["VennAbers"], stored["X"], stored["y"])
    assert score == pytest.approx(stored["score"])
    assert_allclose(
        [s.upper_entropy() for s in loaded["sets"]],
        stored["upper_entropies"],
        atol=1e-6,
    )
