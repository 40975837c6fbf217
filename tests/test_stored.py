"""Models that earlier releases stored must load and predict as they did."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn
import skops.io
import torch
from numpy.testing import assert_allclose, assert_equal
from packaging.version import Version

from skcredal import trusted_types
from skcredal.calibration import from_json
from skcredal.crenet import IntervalHead
from tests.stored.archive import call, read_archive, unpack_input

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)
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


def stored_as(name):
    """Run a test on the file of this name from each release that has one."""
    paths = sorted(FOLDER.glob(f"*/{name}"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.parent.name)


def assert_predicts(name, model, X, outputs):
    for method, expected in outputs.items():
        actual, message = call(model, method, X), f"{name}: {method}"
        if np.asarray(expected).dtype.kind != "f":
            assert_equal(actual, expected, err_msg=message)
        else:
            # The last digits of single precision depend on the processor.
            atol = 1e-5 if "float32" in repr(model) else 1e-8
            assert_allclose(actual, expected, atol=atol, err_msg=message)


def load_skops(content):
    """Load with what `trusted_types` lists as the only trusted part of skcredal."""
    found = skops.io.get_untrusted_types(data=content)
    foreign = [name for name in found if not name.startswith("skcredal")]
    return skops.io.loads(content, trusted=foreign + trusted_types())


LOADERS = {
    ".pkl": pickle.loads,
    ".skops": load_skops,
    ".json": lambda content: from_json(content.decode()),
}


ARCHIVED = [
    pytest.param(path, name, id=f"{path.name.split('.')[0]}-{name}")
    for path in sorted(FOLDER.glob("*.tar.xz"))
    for name in map(Path, read_archive(path))
    if name.suffix in LOADERS
]


@pytest.mark.parametrize(("path", "name"), ARCHIVED)
def test_archived_sample(path, name):
    files = read_archive(path)
    X, outputs, needs = pickle.loads(files[f"{name.stem}.expected"])
    if Version(sklearn.__version__) < Version(needs):
        pytest.skip(f"it holds parts of scikit-learn {needs}")
    model = LOADERS[name.suffix](files[str(name)])
    # Options that came later must be there for `repr`, `clone` and a new pickle.
    assert repr(sklearn.clone(model)) == repr(model)
    assert_predicts(name, pickle.loads(pickle.dumps(model)), unpack_input(X), outputs)


@stored_as("models.pkl")
def test_default_models(path):
    if path.parent.name != "v0_1_0_defaults" and Version(sklearn.__version__) < Version(
        "1.9"
    ):
        pytest.skip("its logistic models are from scikit-learn 1.9")
    for name, (model, X, outputs) in pickle.loads(path.read_bytes()).items():
        assert_predicts(name, model, X, outputs)
        # Options that came later must be there for `repr`, `clone` and a new pickle.
        assert repr(sklearn.clone(model)) == repr(model)
        assert_predicts(name, pickle.loads(pickle.dumps(model)), X, outputs)


@stored_as("exports.json")
def test_default_exports(path):
    for name, stored in json.loads(path.read_text()).items():
        model = from_json(stored["text"])
        assert_predicts(name, model, stored["X"], stored["outputs"])
        assert_predicts(
            name, from_json(model.to_json()), stored["X"], stored["outputs"]
        )


@stored_as("forest.pkl")
@pytest.mark.skipif(
    Version(sklearn.__version__) < Version("1.9"), reason="its trees are from 1.9"
)
def test_forest(path):
    assert_predicts("forest", *pickle.loads(path.read_bytes()))


@stored_as("torch_parts.pkl")
def test_torch_parts(path):
    stored = pickle.loads(path.read_bytes())
    features, target = stored["input"]
    rebuilt = IntervalHead(4, 3).eval()
    rebuilt.load_state_dict(stored["state_dict"])
    for head in (stored["head"], rebuilt):
        output = head(features)
        torch.testing.assert_close(output, stored["output"])
        assert stored["loss"](output, target).item() == pytest.approx(stored["value"])


@stored_as("results.pkl")
def test_result_tuples(path):
    for result, fields in pickle.loads(path.read_bytes()):
        assert_equal(result._asdict(), fields)
