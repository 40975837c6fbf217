"""What distances add to a fit, and to the prediction of one row."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyClassifier
from sklearn.neighbors import LocalOutlierFactor

from skcredal import CreNetClassifier, DistanceAwareClassifier

from .tools import Options, in_turns, table

# Rows, columns and classes: a table, and embeddings of the size of CLINC150's.
SIZES = {"Table": (5000, 16, 10), "Embeddings": (15_000, 384, 150)}


def run(options: Options) -> Iterator[str]:
    fits, single = [], []
    for name, (n_rows, width, n_classes) in SIZES.items():
        n_rows //= 20 if options.quick else 1
        X, y = make_blobs(
            n_rows + 1, width, centers=n_classes, cluster_std=width**0.5, random_state=0
        )
        X = X.astype(np.float32)
        row, X, y = X[:1], X[1:], y[1:]
        network = partial(CreNetClassifier, device=options.device, random_state=0)
        models = {
            "CreNet": network(),
            "CreNet, distance_aware=False": network(distance_aware=False),
            "DistanceAwareClassifier": DistanceAwareClassifier(DummyClassifier()),
            "LocalOutlierFactor": LocalOutlierFactor(novelty=True),
        }
        calls = {label: partial(model.fit, X, y) for label, model in models.items()}
        fits.append([name, *in_turns(calls, 1).values()])
        methods = ["predict_uncertainty"] * 2 + ["predict_novelty", "score_samples"]
        calls = {
            label: partial(getattr(model, method), row)
            for (label, model), method in zip(models.items(), methods, strict=True)
        }
        single.append([name, *(1e3 * time for time in in_turns(calls, 51).values())])
    yield table("Seconds to fit", ["Data", *models], fits)
    title = "Milliseconds for one row: CreNet's uncertainty, and the others' novelty"
    yield table(title, ["Data", *models], single)
