"""joblib's Dask backend, on a real cluster of local processes."""

import dask.array as da
import joblib
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from torch import nn

import skcredal as sc
from tests.scores import make_logits

X, Y = make_logits(150)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "model",
    [
        sc.CalibratorCV(LogisticRegression(), cv=2, verbose=1),
        sc.AbstainingClassifier(LogisticRegression()),
        sc.CredalEnsembleClassifier(LogisticRegression(), random_state=0),
        sc.CreNetClassifier(
            2,
            module=nn.Linear,
            module_params={"in_features": 3, "out_features": 8},
            max_epochs=3,
            random_state=0,
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_cluster_equals_local(client, model):
    local = clone(model).fit(X, Y)
    with joblib.parallel_config(backend="dask"), get_task_stream() as stream:
        remote = clone(model).set_params(n_jobs=-1).fit(X, Y)
    assert stream.data
    for name in ("predict_proba", "predict_interval", "predict_abstain"):
        if hasattr(local, name):
            assert_allclose(
                getattr(remote, name)(X), getattr(local, name)(X), atol=1e-9
            )


def test_map_blocks_equals_one_call(client):
    model = sc.VennAbers("logits").fit(X, Y)
    blocks = da.from_array(X, chunks=(40, 3)).map_blocks(
        model.predict_proba, meta=np.empty((0, 3))
    )
    assert_allclose(blocks.compute(), model.predict_proba(X))
