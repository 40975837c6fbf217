"""The trainer: its schedule, options, randomness and pickles."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight
from skorch.callbacks import Callback

from skcredal.crenet import CreNetLoss
from skcredal.crenet._loss import SoftmaxLoss
from skcredal.crenet._training.data import batch_cuts, count_batches
from skcredal.crenet._training.net import Plan, make_net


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


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0, 2: 0.5}])
def test_class_weights_are_sample_weights(make, blobs, class_weight):
    X, y = blobs[0][:70], blobs[1][:70]
    weight = compute_sample_weight(class_weight, y)
    expected = make().fit(X, y, weight).predict_proba(X)
    found = make(class_weight=class_weight).fit(X, y).predict_proba(X)
    assert_allclose(found, expected, atol=1e-6)


def test_weight_decay_shrinks_the_weights(make, blobs):
    def size(decay):
        network = make(weight_decay=decay).fit(*blobs).nets_[0].module_
        return sum(p.square().sum() for p in network.backbone.hidden.parameters())

    assert size(20.0) < size(0.0) / 2


@pytest.mark.parametrize(
    ("optimizer", "learning_rate"),
    [
        (partial(torch.optim.SGD, momentum=0.9), 0.05),
        (partial(torch.optim.LBFGS, max_iter=4, line_search_fn="strong_wolfe"), 1.0),
    ],
)
def test_other_optimizers(make, blobs, optimizer, learning_rate):
    model = make(optimizer=optimizer, learning_rate=learning_rate).fit(*blobs)
    assert type(model.nets_[0].optimizer_) is optimizer.func
    assert model.history_[-1]["train_loss"] < 0.8 * model.history_[0]["train_loss"]


def test_a_fitted_net_trains_on(make, blobs):
    X, y = blobs
    net = pickle.loads(pickle.dumps(make(max_epochs=2).fit(X, y))).nets_[0]
    before = log_loss(y, net.predict_proba(X))
    state = torch.get_rng_state()
    net.partial_fit(X, y).partial_fit(X, y, epochs=6)
    assert torch.equal(torch.get_rng_state(), state)
    assert net.history[:, "epoch"] == list(range(1, 11))
    assert log_loss(y, net.predict_proba(X)) < before


def test_a_last_step_that_diverges_is_refused(make, blobs):
    class Break(Callback):
        def on_train_end(self, net, **kwargs):
            net.module_.head.bias.data[0, 0] = torch.nan

    with pytest.raises(ValueError, match="not finite in epoch 8. Lower the learning"):
        make(callbacks=[Break()]).fit(*blobs)


def test_the_moving_average_follows_the_steps_and_leaves_them_alone(make, blobs):
    class Steps(Callback):
        def on_batch_end(self, net, **kwargs):
            steps.append(net.module_.head.bias.detach().clone())

    network, runs = make().fit(*blobs).nets_[0].module_, []
    for span in (0, 1):
        steps, plan = [], Plan(epochs=10, batch_size=30, average_epochs=span)
        loss = CreNetLoss() if network.head.interval else SoftmaxLoss()
        net = make_net(copy.deepcopy(network), loss, plan, None, callbacks=[Steps()])
        net.module_.seed_dropout(0)
        net.partial_fit(*blobs)
        runs.append(torch.stack(steps))
    assert torch.equal(*runs)
    expected = runs[0][:4].mean(dim=0)
    for step in runs[0][4:]:
        expected = 0.75 * expected + 0.25 * step
    torch.testing.assert_close(net.module_.head.bias.detach(), expected)
