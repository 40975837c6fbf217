"""The trainer: its schedule, callbacks, randomness, pickles and devices."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from skorch import NeuralNet
from skorch.callbacks import (
    Callback,
    EarlyStopping,
    EpochScoring,
    Freezer,
    GradientNormClipping,
    LRScheduler,
)

from skcredal import CreNetClassifier
from skcredal.crenet import CreNetLoss
from skcredal.crenet._training.batches import (
    batch_cuts,
    count_batches,
)

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


def test_history_and_progress_bar(make, blobs, capsys):
    model = make().fit(*blobs)
    assert capsys.readouterr() == ("", "")
    assert [row["epoch"] for row in model.history_] == list(range(1, 9))
    assert model.history_[-1]["train_loss"] < model.history_[0]["train_loss"]
    rates = [row["lr"] for row in model.history_]
    assert_allclose(rates, 0.005 * (1 + np.cos(np.pi * np.arange(8) / 8)))
    make(verbose=1).fit(*blobs)
    assert "8/8" in capsys.readouterr().err


@pytest.mark.parametrize("n_rows", [200, 600])
def test_pure_noise_is_not_memorised(make, n_rows):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n_rows + 1000, 10)), rng.integers(2, size=n_rows + 1000)
    model = make(n_members=5, hidden_layer_sizes="auto", max_epochs="auto")
    model.fit(X[:n_rows], y[:n_rows])
    assert len(model.history_) < 50
    assert log_loss(y[n_rows:], model.predict_proba(X[n_rows:])) < np.log(2) + 0.15


@pytest.mark.parametrize(
    ("n_rows", "batch_size", "expected"), [(129, 128, 2), (5, 2, 2), (9, 128, 1)]
)
def test_no_batch_has_one_row(n_rows, batch_size, expected):
    assert count_batches(n_rows, batch_size) == expected


@pytest.mark.parametrize("batch_size", [2, 3, 16])
def test_batches_are_full_but_for_the_last_few(batch_size):
    for n_rows in range(2, 150):
        sizes = np.diff([0, *batch_cuts(n_rows, batch_size), n_rows])
        assert len(sizes) == count_batches(n_rows, batch_size)
        assert (sizes[:-4] == batch_size).all()
        assert np.ptp(sizes[-4:]) <= 1 < sizes.min()


def test_skorch_callbacks(make, blobs):
    callbacks = [
        EpochScoring("accuracy", name="valid_acc", lower_is_better=False),
        ("rate", LRScheduler("StepLR", step_size=1, gamma=0.5)),
        EarlyStopping(patience=2, threshold=10, threshold_mode="abs"),
    ]
    model = make(callbacks=callbacks, batch_size=16).fit(*blobs)
    assert isinstance(model.nets_[0], NeuralNet)
    assert_allclose([row["lr"] for row in model.history_], [0.01, 0.005, 0.0025])
    assert 0.6 < model.history_[-1]["valid_acc"] <= 1
    assert (
        np.mean(model.nets_[0].predict(blobs[0].copy()) == model.predict(blobs[0]))
        > 0.9
    )


def test_callbacks_can_change_the_gradients(make, blobs):
    frozen = make(callbacks=[GradientNormClipping(0.0)]).fit(*blobs)
    losses = [row["train_loss"] for row in frozen.history_]
    assert_allclose(losses, losses[0])


def test_interruption_is_not_a_finished_fit(make, blobs):
    model = make(callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*blobs)
    with pytest.raises(NotFittedError):
        model.predict(blobs[0])

    expected = model.set_params(callbacks=None).fit(*blobs).predict_interval(blobs[0])
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[Interrupt()]).fit(blobs[0][:, :2], blobs[1])
    assert_array_equal(model.predict_interval(blobs[0]), expected)


def test_random_state_repeats_a_fit_and_spares_torch(make, blobs):
    def fit(seed):
        model = make(random_state=seed, batch_size=32).fit(*blobs)
        return model.predict_interval(blobs[0])

    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        first = fit(0)
    with ThreadPoolExecutor(2) as pool:
        same, other = pool.map(fit, [0, 1])
    assert_allclose(same, first, atol=1e-6)
    assert not np.allclose(other, first, atol=1e-3)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("dtype", ["auto", "float32"])
def test_pickle_holds_only_plain_state(make, blobs, dtype):
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(name if module.startswith("skcredal") else module.split(".")[0])
            return super().find_class(module, name)

    X, y = blobs
    model = make(dtype=dtype).fit(X, y)
    for twin in (Spy(io.BytesIO(pickle.dumps(model))).load(), copy.deepcopy(model)):
        assert_array_equal(twin.predict_interval(2 * X), model.predict_interval(2 * X))
        assert twin.nets_[0].history[:, "lr"] == model.nets_[0].history[:, "lr"]
    assert found == {"numpy", type(model).__name__}


def test_state_from_a_missing_gpu_or_a_newer_release(make, blobs):
    model = make().fit(*blobs)
    twin = make()
    twin.__setstate__(model.__getstate__() | {"device": "cuda:99"})
    assert twin.device_ == "cpu"
    assert_array_equal(twin.predict_proba(blobs[0]), model.predict_proba(blobs[0]))
    with pytest.raises(ValueError, match="format 99.*Upgrade"):
        twin.__setstate__(model.__getstate__() | {"_state_version": 99})


def test_pickles_of_the_first_release_still_load():
    saved = pickle.loads((Path(__file__).parent / "state_v1.pkl").read_bytes())
    for model, intervals in saved["models"]:
        assert_allclose(model.predict_interval(saved["X"]), intervals, atol=1e-6)


@needs_cuda
@pytest.mark.parametrize("weighted", [False, True])
def test_cuda_agrees_with_the_cpu(make, blobs, weighted):
    X, y = blobs
    weight = 1.0 + y if weighted else None
    options = {"dtype": "float64", "batch_size": 32, "early_stopping": True}
    expected = make(**options).fit(X, y, weight).predict_interval(X)
    model = make(device="auto", **options).fit(torch.tensor(X).cuda(), y, weight)
    assert model.device_ == "cuda"
    assert_allclose(model.predict_interval(X), expected, atol=1e-5)


@needs_cuda
def test_cuda_model_loads_without_a_gpu(make, blobs, monkeypatch):
    state = torch.cuda.get_rng_state()
    model = make(device="cuda", batch_size=32).fit(*blobs)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    expected, saved = model.predict_interval(blobs[0]), pickle.dumps(model)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    twin = pickle.loads(saved)
    assert twin.device_ == "cpu"
    assert_allclose(twin.predict_interval(blobs[0]), expected, atol=1e-3)


@needs_cuda
def test_cuda_streams_without_waiting_for_a_step(make, blobs):
    class ForbidSynchronisation(Callback):
        def on_batch_begin(self, net, **kwargs):
            # The first epoch sets up the optimiser and the device's libraries.
            if len(net.history) > 1:
                torch.cuda.set_sync_debug_mode("error")

        def on_batch_end(self, net, **kwargs):
            torch.cuda.set_sync_debug_mode("default")

    X, y = blobs
    model = make(device="cuda", batch_size=32, callbacks=[ForbidSynchronisation()])
    try:
        resident = model.fit(X, y).predict_proba(X)
        streamed = model.fit(sparse.csr_array(X), y).predict_proba(X)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_allclose(streamed, resident, atol=1e-4)


def test_a_frozen_layer_keeps_its_weights(make, blobs):
    name, callbacks = "backbone.weights.0", [Freezer("backbone.*")]
    short, long = (
        make(callbacks=callbacks, max_epochs=n)
        .fit(*blobs)
        .nets_[0]
        .module_.get_weights()
        for n in (1, 3)
    )
    assert_array_equal(short[name], long[name])
    assert not np.allclose(short["head.weight"], long["head.weight"])


def test_a_step_reads_nothing_back_from_the_device(blobs):
    """Tensors on the meta device hold no values, and mix with no host tensors."""
    model = CreNetClassifier(2, max_epochs=1, dtype="float32").fit(*blobs)
    network, criterion = model.nets_[0].module_.train().to("meta"), CreNetLoss()
    X = torch.empty(12, blobs[0].shape[1], device="meta")
    y, weight = X[:, 0].long(), X[:, 0].reshape(2, 6)
    criterion(network(X, weight), y.view(2, 6), weight).backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())
