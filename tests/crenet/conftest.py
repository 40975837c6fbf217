import pytest
import torch
from sklearn.datasets import make_blobs

from skcredal.crenet import CreNetClassifier, DeepEnsembleClassifier


@pytest.fixture(autouse=True)
def seed_torch():
    """Make the modules that tests build themselves repeat."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def blobs():
    X, y = make_blobs(120, n_features=4, centers=3, cluster_std=3.0, random_state=0)
    X.flags.writeable = y.flags.writeable = False
    return X, y


@pytest.fixture(params=[CreNetClassifier, DeepEnsembleClassifier])
def make(request):
    """Build each kind of ensemble in turn, small enough to fit in an instant."""
    small = {"n_members": 2, "hidden_layer_sizes": (16,), "max_epochs": 8}
    fixed = {"device": "cpu", "random_state": 0}
    return lambda **options: request.param(**(small | fixed | options))
