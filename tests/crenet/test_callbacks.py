"""Every stock skorch callback works for each member, or is refused by name."""

import io
import json
import pickle
import sys
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skorch import callbacks as stock
from torch import nn

from skcredal.crenet import CreNetClassifier


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(4, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.head(self.first(x).tanh())


class Recorder(stock.Callback):
    def __init__(self):
        self.rows = []

    def on_epoch_end(self, net, **kwargs):
        self.rows.append(dict(net.history[-1]))


@pytest.fixture(params=[None, Layers], ids=["built-in", "module"])
def module(request):
    return request.param


@pytest.fixture
def fit(blobs):
    def fit(*callbacks, data=blobs, **options):
        small = {"n_members": 2, "hidden_layer_sizes": 8, "max_epochs": 4}
        fixed = {"batch_size": 40, "distance_aware": False, "device": "cpu"}
        model = CreNetClassifier(**small | fixed | options, random_state=0)
        return model.set_params(callbacks=list(callbacks)).fit(*data)

    return fit


def column(history, key):
    return [row[key] for row in history]


def records(model):
    """Give the epochs' records of each net that was trained."""
    callbacks = (callback for net in model.nets_ for _, callback in net.callbacks_)
    return [callback.rows for callback in callbacks if isinstance(callback, Recorder)]


def weights(model, index=0):
    return model.nets_[index].module_.get_weights()


def test_this_file_covers_every_stock_callback():
    text = Path(__file__).read_text("utf-8")
    assert not [name for name in stock.__all__ if f"stock.{name}" not in text]


def test_watching_changes_nothing(fit, blobs, module, capsys):
    watchers = stock.PrintLog(), stock.ProgressBar(), stock.EpochTimer, Recorder()
    watched = fit(*watchers, module=module, early_stopping=True)
    plain = fit(module=module, early_stopping=True)
    assert_allclose(watched.predict_proba(blobs[0]), plain.predict_proba(blobs[0]))
    out, err = capsys.readouterr()
    assert out.count("valid_acc") == len(watched.nets_)
    assert len(out.splitlines()) == (2 + 4) * len(watched.nets_)
    assert f"/{len(records(watched)[0][0]['batches'])} " in err


def test_the_users_objects_stay_as_they_were(fit, module, tmp_path):
    saver = stock.Checkpoint(dirname=str(tmp_path))
    callbacks = [
        stock.EpochScoring("accuracy"),
        stock.EarlyStopping(load_best=True),
        ("rate", stock.LRScheduler("StepLR", step_size=1)),
        stock.Freezer("head.*"),
        stock.LoadInitState(saver),
        saver,
        Recorder(),
    ]
    before = joblib.hash(callbacks)
    model = fit(*callbacks, module=module)
    assert joblib.hash(callbacks) == before
    assert [len(rows) for rows in records(model)] == [4, 4]


def test_scores_come_from_each_members_held_out_rows(fit, module):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(120, 4)), rng.integers(2, size=120)
    seen = []

    def note(net, X, y):
        seen.append(frozenset(X[:, 0]))
        assert seen[-1] <= set(noise[0][:, 0])
        return 0.0

    scorers = [
        kind("neg_log_loss" if is_epoch else "accuracy", name=name, use_caching=cache)
        for kind, is_epoch in ((stock.EpochScoring, True), (stock.BatchScoring, False))
        for cache in (True, False)
        for name in [f"{kind.__name__}{cache}"]
    ]
    callbacks = *scorers, stock.EpochScoring(note, use_caching=False), Recorder()
    model = fit(*callbacks, data=noise, module=module)
    first, second = set(seen)
    assert not first & second
    assert len(first) < 30
    for rows in records(model):
        for kind in ("EpochScoring", "BatchScoring"):
            cached, fresh = column(rows, f"{kind}True"), column(rows, f"{kind}False")
            assert_allclose(cached, fresh, atol=1e-5)


def test_training_scores_need_no_held_out_rows(fit):
    callbacks = (
        stock.BatchScoring("accuracy", on_train=True, name="batch"),
        stock.EpochScoring("accuracy", on_train=True, name="epoch_score"),
        stock.PassthroughScoring("train_batch_size", on_train=True),
    )
    history = fit(*callbacks, early_stopping=False).history_
    assert_allclose(column(history, "batch"), column(history, "epoch_score"))
    assert 30 <= history[0]["train_batch_size"] <= 40


def test_each_member_stops_by_its_own_score(fit, module):
    stopper = stock.EarlyStopping("valid_acc", patience=2, lower_is_better=False)
    model = fit(Recorder(), stopper, module=module, n_members=4, max_epochs=30)
    lengths = [len(rows) for rows in records(model)]
    assert len(set(lengths)) > 1
    assert len(model.history_) == max(lengths) < 30
    for rows in records(model):
        assert np.argmax(column(rows, "valid_acc")) == len(rows) - 3


def test_members_that_trained_apart_are_stacked_again(fit, blobs):
    class Predict(stock.Callback):
        def on_epoch_end(self, net, dataset_valid, **kwargs):
            pass

        def on_train_end(self, net, **kwargs):
            self.logits = net.forward(blobs[0])

    (net,) = fit(Predict(), n_members=3, dtype="float64").nets_
    members = [c.logits for _, c in net.callbacks_ if isinstance(c, Predict)]
    assert len(members) == net.module_.n_members == 3
    assert_allclose(net.forward(blobs[0]), torch.stack(members).mean(dim=0))


@pytest.mark.parametrize("restorer", ["stopper", "saver"])
def test_the_best_weights_are_restored(fit, tmp_path, restorer):
    saver = stock.Checkpoint(dirname=str(tmp_path), load_best=restorer == "saver")
    stopper = stock.EarlyStopping(
        threshold=0, patience=2, load_best=not saver.load_best
    )
    model = fit(saver, stopper, module=Layers, learning_rate=0.3, max_epochs=30)
    for index, net in enumerate(model.nets_, start=1):
        saved = torch.load(tmp_path / f"member{index}_params.pt", weights_only=True)
        torch.testing.assert_close(net.module_.state_dict(), saved, check_dtype=False)
    assert len(model.history_) < 30


def test_the_last_checkpoint_is_the_fitted_net(fit, blobs, module, tmp_path):
    saver = stock.TrainEndCheckpoint(dirname=str(tmp_path), f_pickle="net.pkl")
    model = fit(saver, module=module, dtype="float64", verbose=1)
    tags = ["member1_", "member2_"] if module else [""]
    for tag, net in zip(tags, model.nets_, strict=True):
        saved = torch.load(tmp_path / f"train_end_{tag}params.pt", weights_only=True)
        torch.testing.assert_close(net.module_.state_dict(), saved)
        twin = pickle.loads((tmp_path / f"train_end_{tag}net.pkl").read_bytes())
        assert_allclose(twin.predict_proba(blobs[0]), net.predict_proba(blobs[0]))
        history = json.loads((tmp_path / f"train_end_{tag}history.json").read_text())
        assert len(history) == 4


def test_an_interrupted_fit_resumes_on_its_schedule(fit, blobs, module, tmp_path):
    class Interrupt(stock.Callback):
        def on_epoch_end(self, net, **kwargs):
            if len(net.history) == 2:
                raise KeyboardInterrupt

    saver = stock.Checkpoint(monitor=None, dirname=str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        fit(saver, Interrupt(), module=module)
    resumed = fit(saver, stock.LoadInitState(saver), module=module)
    whole = fit(module=module)
    assert_allclose(column(resumed.history_, "lr"), column(whole.history_, "lr"))
    proba = resumed.predict_proba(blobs[0])
    # The checkpoint of a built-in net holds the moving average of its weights.
    assert_allclose(proba, whole.predict_proba(blobs[0]), atol=1e-5 if module else 0.02)


def test_a_finished_fit_resumes_at_the_full_rate(fit, module, tmp_path):
    saver = stock.TrainEndCheckpoint(dirname=str(tmp_path))
    first = fit(saver, module=module).history_
    second = fit(stock.LoadInitState(saver), module=module).history_
    assert_allclose(column(second, "lr"), 2 * column(first, "lr"))
    assert second[4]["train_loss"] < first[0]["train_loss"]


def test_callbacks_add_no_training(fit, blobs):
    class Count(stock.Callback):
        def on_train_begin(self, net, **kwargs):
            trainings.append(net.module_.backbone.is_smooth)

    trainings = []
    model = fit(Count(), Recorder(), max_epochs="auto")
    assert trainings == [False, True]
    expected = fit(max_epochs="auto").predict_proba(blobs[0])
    assert_allclose(model.predict_proba(blobs[0]), expected)
    (rows,) = records(model)
    assert column(rows, "train_loss") == column(model.history_, "train_loss")


def test_files_and_logs_are_those_of_the_fitted_net(fit, tmp_path):
    saver = stock.TrainEndCheckpoint(dirname=str(tmp_path))
    writer, options = mock.Mock(), {"max_epochs": "auto", "dtype": "float64"}
    model = fit(saver, stock.TensorBoard(writer), Recorder(), **options)
    (rows,) = records(model)
    assert column(rows, "train_loss") == column(model.history_, "train_loss")
    tags = [call.kwargs["tag"] for call in writer.add_scalar.mock_calls]
    assert tags.count("Loss/train_loss") == len(rows)
    saved = torch.load(tmp_path / "train_end_params.pt", weights_only=True)
    torch.testing.assert_close(model.nets_[0].module_.state_dict(), saved)


def test_a_default_fit_resumes(fit, tmp_path):
    saver = stock.TrainEndCheckpoint(dirname=str(tmp_path))
    first = fit(saver, max_epochs="auto")
    second = fit(stock.LoadInitState(saver), max_epochs="auto")
    assert second.history_[: len(first.history_)] == first.history_
    assert len(second.history_) > len(first.history_)


def test_a_checkpoint_of_other_layers_is_refused(fit, tmp_path):
    saver = stock.TrainEndCheckpoint(dirname=str(tmp_path))
    fit(saver)
    with pytest.raises(ValueError, match="checkpoint is of other networks"):
        fit(stock.LoadInitState(saver), hidden_layer_sizes=9)


@pytest.mark.parametrize("kind", ["frame", "array", "sparse"])
def test_nets_read_tables_as_the_estimator_does(fit, blobs, kind):
    class Compare(stock.Callback):
        def on_train_end(self, net, X, **kwargs):
            assert_allclose(net.predict_proba(X), net.predict_proba(table))

    numbers, y = blobs
    table = np.column_stack([y + 5, numbers[:, 0]])
    if kind == "frame":
        table = pd.DataFrame({"city": np.array(list("abc"))[y], "age": numbers[:, 0]})
    table = sparse.csr_array(table) if kind == "sparse" else table
    scorers = [
        stock.EpochScoring("neg_log_loss", name=str(cache), use_caching=cache)
        for cache in (True, False)
    ]
    options = {"categorical_features": [0], "learning_rate": 0.1}
    model = fit(*scorers, Compare(), data=(table, y), **options)
    scores = [column(model.history_, name) for name in ("True", "False")]
    assert_allclose(*scores, atol=1e-5)
    net = pickle.loads(pickle.dumps(model.set_params(callbacks=None))).nets_[0]
    assert net.partial_fit(table, y).score(table, y) > 0.95
    assert model.score(table, y) > 0.95


def test_a_checkpoint_of_another_layout_is_not_ignored(fit, tmp_path):
    saver = stock.TrainEndCheckpoint(dirname=str(tmp_path))
    fit(saver, stock.EarlyStopping())
    with pytest.raises(ValueError, match="LoadInitState found files for each member"):
        fit(stock.LoadInitState(saver))


def test_a_scheduler_replaces_the_cosine(fit, module):
    halve = stock.LRScheduler("StepLR", step_size=1, gamma=0.5)
    rates = column(fit(halve, module=module, learning_rate=0.08).history_, "lr")
    assert_allclose(rates, [0.08, 0.04, 0.02, 0.01])
    restart = stock.LRScheduler(stock.WarmRestartLR, max_lr=0.05, base_period=1)
    assert_allclose(column(fit(restart, module=module).history_, "lr")[::2], 0.05)


def test_each_member_finds_its_own_plateau(fit):
    rule = {"patience": 0, "threshold": 0.1}
    plateau = stock.LRScheduler("ReduceLROnPlateau", monitor="valid_loss", **rule)
    model = fit(plateau, Recorder(), learning_rate=0.5, max_epochs=6)
    assert len(records(model)) == 2
    for rows in records(model):
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, **rule)
        for row in rows:
            assert row["lr"] == pytest.approx(optimizer.param_groups[0]["lr"])
            scheduler.step(row["valid_loss"])
        assert rows[-1]["lr"] < 0.5


def test_each_members_gradient_is_clipped(fit, module):
    class Measure(stock.Callback):
        def on_grad_computed(self, net, named_parameters, **kwargs):
            gradients = [p.grad.flatten() for _, p in named_parameters]
            norms.append((net.module_.n_members, torch.cat(gradients).norm().item()))

    norms = []
    fit(stock.GradientNormClipping(0.01), Measure(), module=module)
    assert_allclose(norms, [(1, 0.01)] * len(norms), rtol=1e-3)


@pytest.mark.parametrize(
    ("pattern", "frozen"),
    [
        ("first.*", "first"),
        ("head.*", "head"),
        ("backbone.module.first.*", "first"),
        (lambda name: not name.startswith("first"), "head"),
    ],
)
def test_freezing_by_the_modules_own_names(fit, pattern, frozen):
    short, long = (
        weights(fit(stock.Freezer(pattern), module=Layers, max_epochs=n))
        for n in (1, 2)
    )
    names = [name for name in short if name.endswith("weight")]
    same = [name for name in names if np.array_equal(short[name], long[name])]
    assert same == [f"backbone.module.{frozen}.weight"]


def test_freezing_built_in_layers_for_a_while(fit):
    def backbone(*callbacks, epochs):
        state = weights(fit(stock.Freezer("backbone.*"), *callbacks, max_epochs=epochs))
        return np.concatenate([v.ravel() for k, v in state.items() if "backbone" in k])

    thaw = stock.Unfreezer("backbone.*", at=3)
    assert_array_equal(backbone(thaw, epochs=2), backbone(epochs=1))
    assert not np.allclose(backbone(thaw, epochs=3), backbone(epochs=1))


@pytest.mark.parametrize("kind", [stock.Initializer, stock.ParamMapper])
def test_an_initialiser_sees_one_members_matrix(fit, kind):
    model = fit(kind("head.weight", fn=nn.init.orthogonal_), learning_rate=1e-9)
    first, second = weights(model)["head.weight"]
    assert_allclose(first @ first.T, np.eye(6), atol=1e-5)
    assert not np.allclose(first, second)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (stock.InputShapeSetter(), "InputShapeSetter is not supported"),
        (stock.Freezer("typo.*"), r"Freezer\('typo.\*'\) matches no.*first.weight"),
        (stock.EpochScoring("accuracy"), "EpochScoring needs validation rows"),
        (
            stock.Checkpoint(monitor=None, f_params=io.BytesIO()),
            "Checkpoint has an open",
        ),
        ("early", "must hold skorch callbacks"),
    ],
)
def test_refusals(fit, callback, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(callback, module=Layers, early_stopping=False)


def test_tensorboard(fit):
    writer = mock.Mock()
    fit(stock.TensorBoard(writer), module=Layers, n_jobs=2)
    points = [
        (c.kwargs["tag"], c.kwargs["global_step"]) for c in writer.add_scalar.mock_calls
    ]
    assert len(set(points)) == len(points)
    assert ("Loss/train_loss/member2", 4) in points
    assert writer.close.call_count == 1
    assert writer.mock_calls[-1] == mock.call.close()


def test_sacred(fit):
    experiment = mock.Mock()
    fit(stock.SacredLogger(experiment, log_on_batch_end=True), module=Layers)
    values = dict(call.args[:2] for call in experiment.log_scalar.mock_calls)
    assert isinstance(values["train_loss_batch/member1"], float)
    assert values["train_loss_epoch/member1"] != values["train_loss_epoch/member2"]


def test_mlflow(fit):
    client = mock.Mock()
    fit(stock.MlflowLogger(mock.Mock(), client), module=Layers)
    names = {call.args[1] for call in client.log_metric.mock_calls}
    assert {"train_loss/member1", "train_loss/member2"} <= names
    folders = {call.kwargs["artifact_path"] for call in client.log_artifact.mock_calls}
    assert folders == {"member1", "member2"}
    assert client.set_terminated.call_count == 1


def test_wandb(fit, tmp_path):
    run = mock.Mock(dir=str(tmp_path))
    fit(stock.WandbLogger(run), module=Layers)
    assert "valid_loss/member2" in run.log.call_args.args[0]
    assert len(list(tmp_path.glob("member?/best_model.pth"))) == 2


def test_neptune(fit, monkeypatch):
    for name in ("neptune", "neptune.types", "neptune.handler"):
        monkeypatch.setitem(sys.modules, name, mock.Mock(Handler=dict))
    run = mock.MagicMock()
    fit(stock.NeptuneLogger(run), module=Layers)
    spaces = {call.args[0] for call in run.__getitem__.call_args_list}
    assert spaces == {"training/member1", "training/member2"}
    assert run.stop.call_count == 1
