"""Members built on the user's own module."""

import copy
import pickle
import random

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback
from skorch.helper import SliceDict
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


def test_cnn_on_images():
    X, y = load_digits(return_X_y=True)
    X = (X / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    model = CreNetClassifier(
        2, module=small_cnn, max_epochs=12, batch_size=32, device="cpu", random_state=0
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


class Fourier(nn.Module):
    """Random constants in each place that a ``state_dict`` leaves out."""

    def __init__(self):
        super().__init__()
        rng = np.random.default_rng()
        waves = torch.from_numpy(rng.normal(size=(4, 16)))
        self.register_buffer("waves", waves.float(), persistent=False)
        self.parts = {"phase": [torch.tensor(rng.random(16), dtype=torch.float32)]}
        self.order = rng.permutation(16)
        self.scale = rng.uniform(0.1, 0.2)
        hidden = np.random.random() + random.random() + torch.rand(()).item()  # noqa: NPY002
        self.shift = lambda x: x + hidden

    def forward(self, x):
        angles = self.shift(self.scale * x @ self.waves) + self.parts["phase"][0]
        return angles.cos()[:, self.order]


def test_random_constants_survive(make, blobs):
    class Predict(Callback):
        def on_train_end(self, net, **kwargs):
            trained.append(net.predict_proba(blobs[0]))

    trained = []
    model = make(module=Fourier, batch_size=40, callbacks=[Predict()]).fit(*blobs)
    twin = pickle.loads(pickle.dumps(model.set_params(callbacks=None)))
    for nets in (model.nets_, twin.nets_):
        assert_allclose(
            [net.predict_proba(blobs[0]) for net in nets], trained, atol=1e-4
        )


def test_a_module_that_cannot_be_rebuilt_is_refused(make, blobs):
    class Hidden(nn.Module):
        def __init__(self):
            super().__init__()
            matrix = torch.from_numpy(np.random.default_rng().normal(size=(4, 8)))
            self.forward = lambda x: x @ matrix

    with pytest.raises(ValueError, match="predicts differently.*register_buffer"):
        make(module=Hidden).fit(*blobs)


class Spectral(nn.Linear):
    """Complex tensors, as a parameter, a buffer and a plain attribute."""

    def __init__(self):
        super().__init__(4, 4)
        self.filter = nn.Parameter(torch.randn(3, dtype=torch.complex64))
        self.register_buffer("turn", torch.polar(torch.ones(3), torch.rand(3)))
        self.back = torch.polar(torch.ones(3), torch.rand(3)).conj()

    def forward(self, x):
        spectrum = torch.fft.rfft(super().forward(x))
        return torch.fft.irfft(spectrum * self.filter * self.turn * self.back)


class Counting(nn.Linear):
    """Extra state, which changes in training and affects the output."""

    def __init__(self):
        super().__init__(4, 4)
        self.notes = {"name": "counter", "steps": 0, "shift": torch.zeros(4)}

    def get_extra_state(self):
        return dict(self.notes)

    def set_extra_state(self, state):
        self.notes = dict(state)

    def forward(self, x):
        self.notes["steps"] += self.training
        return (super().forward(x) + self.notes["shift"] + self.notes["steps"]).sin()


class Graph(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("edges", torch.rand(4, 4).triu().to_sparse())

    def forward(self, x):
        return (self.edges @ super().forward(x).T).T


def scripted():
    return torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:The members' backbones")
@pytest.mark.parametrize("module", [Spectral, Counting, Graph, scripted, "instance"])
def test_every_kind_of_state_is_saved(blobs, module):
    class Predict(Callback):
        def on_train_end(self, net, **kwargs):
            trained.append(net.predict_proba(X))

    X, y, trained = blobs[0].astype(np.float32), blobs[1], []
    module = scripted() if module == "instance" else module
    model = CreNetClassifier(1, module=module, max_epochs=3, callbacks=[Predict()])
    model.set_params(early_stopping=True, learning_rate=0.01, random_state=0).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model.set_params(callbacks=None)))
    for net in (model.nets_[0], loaded.nets_[0]):
        assert_allclose(net.predict_proba(X), trained[0], atol=1e-4)


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(12, 8)

    def forward(self, ids, mask=None):
        vectors = self.embedding(ids)
        return (vectors if mask is None else vectors * mask[..., None]).sum(dim=1)


class Items(torch.utils.data.Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


IDS = np.random.default_rng(0).integers(12, size=(90, 4))
MASK = np.tile([True, False, False, False], (90, 1))
PARITY = IDS[:, 0] % 2


@pytest.mark.parametrize(
    "X",
    [
        {"mask": torch.tensor(MASK), "ids": IDS.tolist()},
        SliceDict(ids=IDS.astype(np.uint8), mask=MASK),
        Items(({"ids": i, "mask": m}, 0) for i, m in zip(IDS, MASK, strict=True)),
    ],
    ids=["dict", "SliceDict", "Dataset"],
)
def test_a_dict_becomes_keyword_arguments(make, X):
    options = {"module": Words, "batch_size": 16, "learning_rate": 0.05}
    model = make(**options).fit(X, PARITY, X_val=X, y_val=PARITY)
    new = {"ids": IDS[::-1, :2], "mask": MASK[:, :2]}
    assert_array_equal(model.predict(new), PARITY[::-1])
    twin = pickle.loads(pickle.dumps(model))
    assert_allclose(twin.predict_interval(X), model.predict_interval(X))
    with pytest.raises(ValueError, match=r"keys \['ids'\].*fitted on the keys"):
        model.predict({"ids": IDS})


def test_integers_are_ids_only_if_floats_fail(make):
    model = make(module=Words, batch_size=32).fit(IDS, PARITY)
    assert_array_equal(model.predict_proba(1.0 * IDS), model.predict_proba(IDS))
    assert model.predict_interval(IDS[:, :3]).shape == (90, 2, 2)
    with pytest.raises(ValueError, match="fractions.*integer ids"):
        model.predict(IDS + 0.5)
    pixels, floats = (
        make(module=lambda: nn.Linear(4, 8)).fit(X, PARITY).predict_proba(X)
        for X in (IDS.astype(np.uint8), IDS.astype(np.float32))
    )
    assert_array_equal(pixels, floats)


def test_a_dataset_equals_its_arrays(make, blobs, mlp):
    X, y = blobs[0].astype(np.float32), blobs[1]
    model = make(module=mlp, batch_size=50, early_stopping=True)
    expected = model.fit(X, y).predict_interval(X)
    pairs = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
    for dataset, labels in ((pairs, None), (Items(X), y)):
        model.fit(dataset, labels)
        assert_allclose(model.predict_interval(dataset), expected, atol=1e-5)
        assert_allclose(model.predict_interval(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ({"ids": IDS, "mask": MASK[1:]}, PARITY, "'ids': 90, 'mask': 89"),
        ({"ids": [["a"]] * 90}, PARITY, r"X\['ids'\] must be an array of numbers"),
        ({"ids": IDS, "mask": np.where(MASK, np.nan, 0)}, PARITY, "NaN.*row 0"),
        ({"words": IDS}, PARITY, r"keyword arguments \['words'\]"),
        (IDS + 0.0, PARITY, "pass ids as integers"),
        (Items(IDS), None, "have no label"),
        (Items([]), [], "0 rows"),
        (Items([IDS[0], IDS[1, :2]]), [0, 1], r"Row 1.*\(2,\).*Pad"),
        (Items([(1, 2, 3)]), None, "3 parts"),
        (torch.utils.data.ChainDataset([]), PARITY, "map-style"),
    ],
)
def test_bad_containers(make, X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(module=Words).fit(X, y)


class Delicate(nn.Module):
    """Small weights that pick out a signal which a few rows cannot teach again."""

    def __init__(self, direction):
        super().__init__()
        self.loaded, self.fresh = (
            nn.Linear(len(direction), 2, bias=False),
            nn.Linear(2, 8),
        )
        self.loaded.weight.data = 1e-3 * torch.stack([direction, -direction])

    def forward(self, x):
        return self.fresh((100 * self.loaded(x)).relu())


def test_pretrained_layers_are_spared_and_fresh_ones_trained():
    rng = np.random.default_rng(0)
    X, direction = rng.normal(size=(800, 200)).astype("f4"), rng.normal(size=200)
    y, direction = X @ direction > 0, torch.tensor(direction, dtype=torch.float32)
    model = CreNetClassifier(1, module=lambda: Delicate(direction), random_state=0)
    assert model.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9
    rates = [group["lr"] for group in model.nets_[0].optimizer_.param_groups]
    assert rates[-1] < rates[1] / 5
    model.set_params(backbone_learning_rate=0.003).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) < 0.85


def test_a_fresh_instance_is_not_starved():
    X, y = load_digits(return_X_y=True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 8))
    model = CreNetClassifier(1, module=module, max_epochs=30, random_state=0)
    assert model.fit(X[::3] / 16, y[::3]).score(X[1::3] / 16, y[1::3]) > 0.8
