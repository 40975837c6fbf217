"""The rows that the members hold out."""

import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from skorch.callbacks import Callback

from skcredal.crenet import DeepEnsembleClassifier
from skcredal.crenet._training.data import Sample, split_rows


def split(X, y, groups=None, weight=None, merge=False):
    return split_rows(Sample(X, y, weight, X), groups, 5, 5, merge)


class Rows(Callback):
    """Note each member's training and validation rows."""

    def on_epoch_end(self, net, dataset_train, dataset_valid, **kwargs):
        self.train, self.valid = dataset_train.indices, dataset_valid.indices


def noted_rows(model):
    return [c for _, c in model.nets_[0].callbacks_ if isinstance(c, Rows)]


def test_members_hold_out_different_rows_of_each_class():
    y = np.repeat([0, 1, 2], [100, 30, 1])
    result = split(np.arange(131.0)[:, None], y)
    assert_array_equal(np.bincount(np.concatenate(result.valid), minlength=131), y < 2)
    for kept, held in zip(result.train, result.valid, strict=True):
        assert_array_equal(np.sort(np.r_[kept, held]), np.arange(131))
        assert_allclose(np.bincount(y[held], minlength=3), [20, 6, 0], rtol=0.35)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 60), st.integers(1, 40), st.booleans())
def test_nothing_straddles_and_no_class_is_lost(seed, n_rows, n_groups, merge):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(3 * n_rows, size=(n_rows, 1)), rng.integers(4, size=n_rows)
    groups, weight = rng.integers(n_groups, size=n_rows), rng.integers(2, size=n_rows)
    weight[0] = 1
    result = split(X, y, groups, weight.astype(float), merge)
    assert len({len(held) > 0 for held in result.valid}) == 1
    for kept, held in zip(result.train, result.held_out, strict=True):
        assert not set(groups[kept]) & set(groups[held])
        assert set(y[kept]) == set(y[weight > 0])
        assert weight[np.r_[kept, held]].all()


@pytest.mark.parametrize("merge", [False, True])
def test_no_member_loses_a_value_of_discrete_columns(merge):
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(240, 2)), rng.integers(2, size=240)
    result = split(X, y, merge=merge)
    assert merge or min(map(len, result.valid)) > 40
    for kept in result.train:
        assert len(np.unique(np.column_stack([X, y])[kept], axis=0)) == 8


@pytest.mark.parametrize("order", ["by a column", "by label", "customers"])
def test_the_order_of_the_file_does_not_matter(order):
    rng = np.random.default_rng(0)
    X, X_new = rng.normal(size=(2, 600, 3))
    y, y_new = (rng.logistic(size=600) < 2 * rows[:, 0] for rows in (X, X_new))
    model = DeepEnsembleClassifier(hidden_layer_sizes=32, random_state=0)
    expected = log_loss(y_new, model.fit(X, y).predict_proba(X_new))
    if order == "customers":
        X, y = X.repeat(3, axis=0), y.repeat(3)
        X[:, 2] = rng.normal(size=len(X))
    rows = np.argsort({"by a column": X[:, 0], "by label": y}.get(order, X[:, 1]))
    found = log_loss(y_new, model.fit(X[rows], y[rows]).predict_proba(X_new))
    assert found < 1.03 * expected


def test_groups_arrive_by_metadata_routing(make, blobs):
    groups = np.array(list("abcdefghijkl")).repeat(10)
    with sklearn.config_context(enable_metadata_routing=True):
        model = make(callbacks=[Rows()], early_stopping=True, max_epochs=1)
        model.set_fit_request(groups=True)
        search = GridSearchCV(model, {"batch_size": [50]}, cv=GroupKFold(2))
        members = noted_rows(search.fit(*blobs, groups=groups).best_estimator_)
    assert len(members) == 2
    for rows in members:
        assert not set(groups[rows.train]) & set(groups[rows.valid])


def test_validation_rows_of_the_users_own(blobs):
    X, y = blobs[0], np.array(["a", "b", "c"])[blobs[1]]
    model = DeepEnsembleClassifier(1, max_epochs=3, batch_size=16, callbacks=[Rows()])
    model.set_params(early_stopping=False, random_state=0)
    model.fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    assert len(noted_rows(model)[0].train) == 80
    proba, last = model.nets_[0].predict_proba(X[80:]), model.history_[-1]
    assert_allclose(last["valid_loss"], log_loss(y[80:], proba), rtol=1e-3)
    assert_allclose(last["valid_acc"], np.mean(proba.argmax(axis=1) == blobs[1][80:]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda X, y: {"groups": y[1:]}, "120 rows but groups has 119"),
        (lambda X, y: {"y_val": y}, "y_val is given without X_val"),
        (lambda X, y: {"X_val": X}, "y_val is None"),
        (lambda X, y: {"X_val": X[:, :2], "y_val": y}, "X_val.*2 features"),
        (lambda X, y: {"X_val": X, "y_val": y + 1}, "y_val holds the unknown label 3"),
        (lambda X, y: {"X_val": X, "y_val": y[1:]}, "X_val has 120 rows"),
    ],
)
def test_bad_arguments(make, blobs, arguments, message):
    with pytest.raises(ValueError, match=message):
        make().fit(*blobs, **arguments(*blobs))
