"""Everything that touches a GPU.

These tests use only unittest, so that ``make gpu-check`` needs no test runner.
"""

import importlib.util
import io
import pickle
import tempfile
import unittest
import warnings
from functools import partial
from unittest import mock

import numpy as np
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_blobs
from skorch import callbacks as stock
from torch import nn
from torch.utils.data import TensorDataset

from skcredal.crenet import (
    CreNetClassifier,
    CreNetLoss,
    DeepEnsembleClassifier,
    IntervalHead,
)
from skcredal.crenet._network import Dropout

X, y = make_blobs(120, n_features=4, centers=3, cluster_std=3.0, random_state=0)
IDS = np.column_stack([y, np.arange(120) % 7 + 3])
# Numbers with gaps, a category of few levels, and one with enough to be embedded.
TABLE = np.column_stack([np.where(X > 5, np.nan, X), y, np.arange(120) % 50])
CATEGORIES = {"categorical_features": [4, 5]}
# So wide and so empty that it stays sparse.
WORDS = sparse.csr_array(np.random.default_rng(0).poisson(0.02, size=(120, 600)))


def fit(X=X, cls=CreNetClassifier, arguments=None, **options):
    small = {"n_members": 2, "hidden_layer_sizes": 8, "max_epochs": 3, "batch_size": 40}
    model = cls(**small | {"device": "cuda", "random_state": 0} | options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The members' backbones start from identical")
        return model.fit(X, y, **arguments or {})


def pickled_devices(model):
    """Name the kinds of device of all the tensors that a pickle would hold."""
    found = set()

    class Spy(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, torch.Tensor):
                found.add(value.device.type)

    Spy(io.BytesIO()).dump(model)
    return found


def mlp(device=None):
    return nn.Sequential(nn.Linear(4, 8, device=device), nn.Tanh())


def lazy_cnn():
    return nn.Sequential(nn.Conv1d(1, 2, 2), nn.Flatten(), nn.LazyLinear(8))


class Fourier(nn.Module):
    def __init__(self):
        super().__init__()
        self.waves = 0.1 * torch.randn(4, 8, device="cuda")

    def forward(self, x):
        return (x @ self.waves).cos()


class Words(nn.Embedding):
    def __init__(self):
        super().__init__(10, 8)

    def forward(self, ids):
        return super().forward(ids).mean(dim=1)


class Watch(stock.Callback):
    """Keep the nets, and note where the earlier ones are when the next one starts."""

    nets, earlier = [], []

    def on_train_begin(self, net, **kwargs):
        for parameter in (p for other in self.nets for p in other.module_.parameters()):
            self.earlier.append((parameter.device.type, parameter.grad is None))
        self.nets.append(net)
        self.device_ = next(net.module_.parameters()).device.type


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class TestCuda(unittest.TestCase):
    def tearDown(self):
        Watch.nets.clear()
        Watch.earlier.clear()

    def assert_agrees_with_the_cpu(self, X=X, **options):
        # The devices have different generators, and so would drop different units.
        with mock.patch.object(Dropout, "forward", lambda _, units, draw: units):
            models = [
                fit(X, device=device, dtype="float64", **options)
                for device in ("cpu", "auto")
            ]
        self.assertEqual(models[1].device_, "cuda")
        assert_allclose(*(model.predict_interval(X) for model in models), atol=1e-4)
        return models

    def test_built_in_networks(self):
        self.assert_agrees_with_the_cpu(early_stopping=True)
        self.assert_agrees_with_the_cpu(cls=DeepEnsembleClassifier, delta=0.5)

    def test_choice_between_the_recipes(self):
        self.assert_agrees_with_the_cpu(max_epochs="auto", batch_size="auto")

    def test_categories_and_gaps(self):
        for embeds in (True, False):
            self.assert_agrees_with_the_cpu(
                TABLE, numeric_embedding=embeds, **CATEGORIES
            )

    @unittest.skipUnless(importlib.util.find_spec("pandas"), "needs pandas")
    def test_frames(self):
        import pandas as pd

        frame = pd.DataFrame(TABLE).astype({4: "category", 5: str})
        self.assert_agrees_with_the_cpu(frame, early_stopping=True)

    def test_novelty(self):
        cases = (TABLE, CATEGORIES), (WORDS, {}), (IDS, {"module": Words})
        for rows, options in cases:
            models = self.assert_agrees_with_the_cpu(rows, **options)
            new = rows[:, np.roll(np.arange(rows.shape[1]), 1)]
            assert_allclose(*(m.predict_novelty(new) for m in models), atol=0.02)

    def test_weights_groups_and_validation_rows(self):
        arguments = {"sample_weight": 1.0 + y, "groups": np.arange(120) // 7}
        self.assert_agrees_with_the_cpu(early_stopping=True, arguments=arguments)
        arguments = {"X_val": torch.tensor(X[:30] + 1).cuda(), "y_val": y[:30]}
        self.assert_agrees_with_the_cpu(class_weight={0: 2}, arguments=arguments)

    def test_sparse_rows(self):
        self.assert_agrees_with_the_cpu(sparse.csr_array(X * (X > 0)))
        self.assert_agrees_with_the_cpu(WORDS, early_stopping=True)

    def test_another_optimizer(self):
        self.assert_agrees_with_the_cpu(
            optimizer=partial(torch.optim.SGD, momentum=0.9)
        )

    def test_inputs_of_a_module(self):
        self.assert_agrees_with_the_cpu(X[:, None], module=lazy_cnn)
        self.assert_agrees_with_the_cpu(IDS, module=Words)
        self.assert_agrees_with_the_cpu({"ids": torch.tensor(IDS).cuda()}, module=Words)
        self.assert_agrees_with_the_cpu(TensorDataset(torch.tensor(X)), module=mlp)

    def test_trial_of_learning_rates(self):
        self.assert_agrees_with_the_cpu(module=mlp())

    def test_dropout_repeats_and_spares_the_generator(self):
        state = torch.cuda.get_rng_state()
        options = {
            "cls": DeepEnsembleClassifier,
            "dropout": 0.2,
            "n_dropout_samples": 2,
        }
        assert_allclose(*(fit(**options).predict_proba(X) for _ in "ab"), atol=1e-4)
        self.assertTrue(torch.equal(torch.cuda.get_rng_state(), state))

    def test_stock_callbacks_leave_nothing_in_the_pickle(self):
        with tempfile.TemporaryDirectory() as folder:
            saver = stock.Checkpoint(dirname=folder)
            callbacks = [
                stock.EpochScoring("accuracy", on_train=True),
                stock.BatchScoring("accuracy", name="batch", use_caching=False),
                stock.EarlyStopping(load_best=True),
                stock.LRScheduler("StepLR", step_size=1),
                stock.GradientNormClipping(1.0),
                saver,
            ]
            model = fit(callbacks=callbacks)
        self.assertIn("accuracy", model.history_[0])
        self.assertEqual(pickled_devices(model), set())

    def test_options_on_the_gpu_are_pickled_on_the_cpu(self):
        module, callback = mlp("cuda"), stock.Callback()
        callback.table = [torch.ones(2, device="cuda")]
        model = fit(module=module, callbacks=[callback], learning_rate=0.01)
        self.assertEqual(pickled_devices(model), {"cpu"})
        self.assertTrue(module[0].weight.is_cuda and callback.table[0].is_cuda)

    def test_a_model_loads_without_a_gpu(self):
        for model in (fit(), fit(module=mlp)):
            saved = pickle.dumps(model)
            with mock.patch("torch.cuda.is_available", return_value=False):
                twin = pickle.loads(saved)
            self.assertEqual(twin.device_, "cpu")
            assert_allclose(twin.predict_proba(X), model.predict_proba(X), atol=1e-3)

    def test_cuda_as_the_default_device(self):
        for rows, options in (
            (X, {"module": mlp}),
            (WORDS, {}),
            (TABLE, {"early_stopping": True, **CATEGORIES}),
            (TABLE, {"early_stopping": True, "device": "cpu", **CATEGORIES}),
        ):
            expected = fit(rows, **options).predict_interval(rows)
            torch.set_default_device("cuda")
            try:
                twin = pickle.loads(pickle.dumps(fit(rows, **options)))
                found = twin.predict_interval(rows)
            finally:
                torch.set_default_device(None)
            assert_allclose(found, expected, atol=1e-3)

    def test_a_module_built_on_the_gpu_follows_random_state(self):
        state = torch.cuda.get_rng_state()
        for device in ("cuda", "cpu"):
            options = {"module": partial(mlp, "cuda"), "device": device}
            first = fit(**options).predict_proba(X)
            self.assertTrue(torch.equal(torch.cuda.get_rng_state(), state))
            with torch.random.fork_rng(devices=[0]):
                torch.rand(9, device="cuda")
                assert_allclose(fit(**options).predict_proba(X), first, atol=1e-4)

    def test_a_module_with_a_constant_on_the_gpu(self):
        model = fit(module=Fourier)
        expected = model.predict_proba(X)
        self.assertEqual(pickled_devices(model), set())
        twin = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
        assert_allclose(twin.predict_proba(X), expected, atol=1e-3)

    def test_set_params_moves_a_fitted_model(self):
        model = fit(device="cpu")
        expected = model.predict_interval(X)
        for device in (f"cuda:{torch.cuda.device_count() - 1}", "cpu"):
            model.set_params(device=device)
            weight = next(model.nets_[0].module_.parameters())
            self.assertEqual((model.device_, str(weight.device)), (device, device))
            assert_allclose(model.predict_interval(X), expected, atol=1e-6)

    def test_finished_members_leave_the_device(self):
        fit(module=mlp, callbacks=[Watch()])
        self.assertEqual(set(Watch.earlier), {("cpu", True)})

    def count_uploads(self, **options):
        with mock.patch.object(
            torch.Tensor,
            "pin_memory",
            autospec=True,
            side_effect=torch.Tensor.pin_memory,
        ) as pin:
            fit(module=mlp, **options)
        shapes = [call.args[0].shape for call in pin.call_args_list]
        return sum(shape[0] for shape in shapes if shape[1:] == (4,) and shape[0] >= 20)

    def test_members_share_one_copy_of_the_data(self):
        self.assertEqual(
            self.count_uploads(n_members=3), self.count_uploads(n_members=1)
        )

    def test_cached_memory_counts_as_free(self):
        resident = self.count_uploads()
        with mock.patch("torch.cuda.mem_get_info", return_value=(0, 2**30)):
            for spare, is_resident in ((2**20, True), (0, False)):
                with (
                    mock.patch(
                        "torch.cuda.memory_reserved", return_value=2**20 + spare
                    ),
                    mock.patch("torch.cuda.memory_allocated", return_value=2**20),
                ):
                    self.assertEqual(self.count_uploads() == resident, is_resident)

    def test_workers_use_a_gpu_that_the_client_lacks(self):
        def workers(tasks):
            with mock.patch("torch.cuda.is_available", return_value=True):
                return [task.function(*args, **kwargs) for task, args, kwargs in tasks]

        for device in ("auto", "cuda"):
            with (
                mock.patch("torch.cuda.is_available", return_value=False),
                mock.patch(
                    "sklearn.utils.parallel.Parallel.__call__", side_effect=workers
                ),
            ):
                model = fit(module=mlp, callbacks=[Watch()], device=device, n_jobs=2)
            self.assertEqual(dict(model.nets_[1].callbacks_)["Watch"].device_, "cuda")
            self.assertEqual(model.device_, "cpu")

    def test_partial_fit(self):
        model = fit()
        before = model.predict_proba(X)
        model.nets_[0].partial_fit(X, y, epochs=1)
        self.assertFalse(np.allclose(model.predict_proba(X), before))

    def test_weighted_head_under_autocast(self):
        head, weight = IntervalHead(4, 3).cuda(), torch.tensor(1.0 + y).cuda()
        features = torch.tensor(X, dtype=torch.float32).cuda()
        expected = head(features, weight)[0]
        with (
            mock.patch("torch.cuda.is_bf16_supported", return_value=True),
            torch.autocast("cuda", torch.bfloat16),
        ):
            output = head(features, weight)
            CreNetLoss()(output, torch.tensor(y).cuda(), weight).backward()
        assert_allclose(
            output[0].detach().float().cpu(), expected.detach().cpu(), atol=0.1
        )
