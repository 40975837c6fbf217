"""Members built on the user's own module."""

import copy
import pickle

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from torch import nn

from skcredal.crenet import CreNetClassifier


def small_cnn(channels=8):
    return nn.Sequential(
        nn.Conv2d(1, channels, 3),
        nn.BatchNorm2d(channels),
        nn.ReLU(),
        nn.Flatten(),
        nn.LazyLinear(32),
        nn.ReLU(),
    )


@pytest.fixture
def mlp():
    # A local class is sent to workers by value, as one from a notebook would be.
    class MLP(nn.Sequential):
        def __init__(self, width=8):
            super().__init__(nn.Linear(4, width), nn.ReLU(), nn.Dropout(0.2))

    return MLP


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda",
            marks=pytest.mark.skipif(
                not torch.cuda.is_available(), reason="needs a GPU"
            ),
        ),
    ],
)
def test_cnn_on_images(device):
    X, y = load_digits(return_X_y=True)
    X = (X / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    model = CreNetClassifier(
        2, module=small_cnn, max_epochs=12, batch_size=32, device=device, random_state=0
    ).fit(X[:1200:2], y[:1200:2])
    assert len(model.nets_) == 2
    assert model.score(X[1:1200:2], y[1:1200:2]) > 0.93
    assert model.score_samples(1 - X[:100]).mean() < model.score_samples(X[:100]).mean()
    twin = pickle.loads(pickle.dumps(model))
    assert_allclose(twin.predict_interval(X[:9]), model.predict_interval(X[:9]))
    with pytest.raises(ValueError, match=r"\(1, 8, 7\).*\(1, 8, 8\)"):
        model.predict(X[..., :7])


def test_module_parameters_can_be_searched(make, blobs, mlp):
    params = {"width": 3}
    model = make(module=mlp, module_params=params, max_epochs=2)
    assert model.get_params()["module__width"] == 3
    assert clone(model).module_params == params
    search = GridSearchCV(model, {"module__width": [5]}, cv=2).fit(*blobs)
    assert search.best_estimator_.nets_[0].module_.backbone.out_features == 5
    assert model.set_params(module__width=4).module_params == {"width": 4}
    assert params == {"width": 3}


def test_changing_the_parameters_does_not_break_a_fitted_model(make, blobs, mlp):
    model = make(module=mlp).fit(*blobs)
    twin = copy.deepcopy(model.set_params(module__width=2))
    assert_array_equal(twin.predict_proba(blobs[0]), model.predict_proba(blobs[0]))


def test_an_instance_is_copied_and_warns(make, blobs, mlp):
    module = mlp()
    before = copy.deepcopy(module.state_dict())
    with pytest.warns(UserWarning, match="identical weights"):
        make(module=module).fit(*blobs)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training


def test_frozen_layers_stay_frozen(make, blobs, mlp):
    module = mlp().requires_grad_(False)
    model = make(n_members=1, module=module).fit(*blobs)
    trained = model.nets_[0].module_.backbone.module
    assert torch.equal(trained[0].weight.float(), module[0].weight)


@pytest.mark.parametrize(
    ("learning_rate", "backbone_step", "head_step"),
    [("auto", 3e-3, 1e-2), (0.1, 0.1, 0.1)],
)
def test_learning_rates(make, blobs, mlp, learning_rate, backbone_step, head_step):
    # Adam's first step moves a weight by the learning rate.
    module = mlp()
    model = make(n_members=1, module=module, max_epochs=1, learning_rate=learning_rate)
    network = model.fit(*blobs).nets_[0].module_
    moved = network.backbone.module[0].weight - module[0].weight
    assert moved.abs().max().item() == pytest.approx(backbone_step, rel=1e-3)
    assert (network.head.gain[0, 0] - 2).abs().item() == pytest.approx(
        head_step, rel=1e-3
    )


def fit_members(blobs, mlp, n_jobs):
    model = CreNetClassifier(
        3, module=mlp, max_epochs=4, batch_size=16, n_jobs=n_jobs, random_state=0
    )
    return model.set_params(device="cpu").fit(*blobs).predict_interval(blobs[0])


@pytest.mark.parametrize(
    "backend", ["threading", pytest.param("loky", marks=pytest.mark.slow)]
)
def test_joblib_backends_agree(blobs, mlp, backend):
    state = torch.get_rng_state()
    with joblib.parallel_config(backend=backend):
        result = fit_members(blobs, mlp, 2)
    assert_allclose(result, fit_members(blobs, mlp, None), atol=1e-6)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": lambda: nn.Unflatten(1, (2, 2))}, r"\(batch, n_features\)"),
        ({"module": lambda: nn.Linear(9, 3)}, r"batch of shape \(2, 4\)"),
        ({"module": dict}, "returned dict"),
        ({"module": nn.Tanh(), "module_params": {"width": 1}}, "already built"),
    ],
)
def test_bad_modules(make, blobs, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(**options).fit(*blobs)
