"""The default CreNet against its published form and a deep ensemble."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from skcredal import CreNetClassifier, DeepEnsembleClassifier
from skcredal.metrics import ood_scores

from .ood_tasks import load_task
from .tools import Options, spread, table

TASKS = ("digits", "satellite", "segment")


def variant(model: Any, **options: Any) -> Any:
    """Change options that act only in prediction, and keep the trained networks."""
    return copy.copy(model).set_params(**options)


def evaluate(name: str, seed: int, device: str) -> Iterator[tuple[str, list[float]]]:
    """Yield each model's epistemic AUROC and its accuracy on familiar rows."""
    task = load_task(name, seed)
    credal, plain = (
        make(device=device, random_state=seed).fit(task.X_train, task.y_train)
        for make in (CreNetClassifier, DeepEnsembleClassifier)
    )
    models = {
        "CreNet, default": credal,
        "CreNet, published": variant(credal, credal_set="mean", distance_aware=False),
        "Deep ensemble": plain,
    }
    for label, model in models.items():
        scores = (-model.score_samples(X) for X in (task.X_test, task.X_out))
        yield label, [ood_scores(*scores).auroc, model.score(task.X_test, task.y_test)]


def run(options: Options) -> Iterator[str]:
    names = TASKS[:1] if options.quick else TASKS
    results = defaultdict(list)
    for seed in options.seeds:
        for name in names:
            for label, values in evaluate(name, seed, options.device):
                results[label].append(values)
    rows = []
    for label, values in results.items():
        auroc, accuracy = np.reshape(values, (-1, len(names), 2)).T
        columns = [*auroc, auroc.mean(axis=0), accuracy.mean(axis=0)]
        rows.append([label, *(spread(column, 1, 100) for column in columns)])
    header = ["Model", *names, "Mean", "Mean accuracy"]
    yield table("AUROC % of epistemic uncertainty", header, rows)
