"""The credal ensemble against its baselines, on five tasks with unseen classes."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from skcredal import CreNetClassifier, DeepEnsembleClassifier
from skcredal.metrics import accuracy_rejection_curve, binary_ece, ood_scores

from .ood_tasks import TASK_NAMES, Task, load_task
from .tools import Options, spread, table

DELTAS = (0.5, 0.75, 1.0)


def variant(model: Any, **options: Any) -> Any:
    """Change options that act only in prediction, and keep the trained networks."""
    return copy.copy(model).set_params(**options)


def fit_models(task: Task, **shared: Any) -> dict[str, Any]:
    rows = task.X_train, task.y_train
    credal, plain = (
        CreNetClassifier(**shared).fit(*rows),
        DeepEnsembleClassifier(**shared).fit(*rows),
    )
    return {
        "CreNet, default": credal,
        "CreNet, published": variant(credal, credal_set="mean", distance_aware=False),
        "Deep ensemble": plain,
        "Robust loss": DeepEnsembleClassifier(delta=0.5, **shared).fit(*rows),
        "Product of experts": variant(plain, combine="product"),
        "MC dropout": DeepEnsembleClassifier(
            1, dropout=0.1, n_dropout_samples=10, **shared
        ).fit(*rows),
    }


def neighbour_scores(task: Task) -> Iterator[tuple[str, Any]]:
    """Score by the mean distance to three training rows, in the input's own space."""
    for name, prepare in (("Euclidean", np.asarray), ("cosine", normalize)):
        train, *new = (prepare(X) for X in (task.X_train, task.X_test, task.X_out))
        index = NearestNeighbors(n_neighbors=3).fit(train)
        yield (
            f"Neighbours, {name}",
            ood_scores(*(index.kneighbors(X)[0].mean(axis=1) for X in new)),
        )


def decisions(model: Any, task: Task) -> Iterator[tuple[str, list[float]]]:
    """Yield the accuracy and ECE of each rule that the model has."""
    tables = {"probability": model.predict_proba(task.X_test)}
    if isinstance(model, CreNetClassifier):
        sets = model.predict_credal_set(task.X_test)
        tables |= {"maximin": sets.lower, "maximax": sets.upper}
    for rule, confidence in tables.items():
        is_right = model.classes_[confidence.argmax(axis=1)] == task.y_test
        yield rule, [is_right.mean(), binary_ece(is_right, confidence.max(axis=1))]


def detection(model: Any, task: Task) -> tuple[list[float], Any]:
    """Return AUROC and AUPRC of each score, then the rejection area and set sizes."""
    inner, outer = (model.predict_uncertainty(X) for X in (task.X_test, task.X_out))
    hartley = (model.predict_credal_set(X).hartley() for X in (task.X_test, task.X_out))
    scores = [
        ood_scores(inner.epistemic, outer.epistemic),
        ood_scores(inner.total, outer.total),
        ood_scores(*hartley),
    ]
    curve = accuracy_rejection_curve(
        task.y_test, model.predict(task.X_test), inner.total
    )
    several = np.mean(model.predict_set(task.X_test).sum(axis=1) > 1)
    return [value for score in scores for value in score[:2]], [curve.area, several]


def run(options: Options) -> Iterator[str]:
    names = ("digits",) if options.quick else TASK_NAMES
    auroc, detect, decide, by_delta, default = (defaultdict(list) for _ in range(5))
    for seed in options.seeds:
        for name in names:
            task = load_task(name, seed)
            shared = {"device": options.device, "random_state": seed}
            for label, model in fit_models(task, **shared).items():
                scores, (area, several) = detection(model, task)
                auroc[label].append(scores[0])
                detect[label].append([*scores, area])
                rules = dict(decisions(model, task))
                if label.startswith("CreNet, d"):
                    default[name].append([rules["probability"][0], several])
                    rules = {"probability": rules["probability"]}
                for rule, values in rules.items():
                    decide[label, rule].append(values)
            for label, score in neighbour_scores(task):
                auroc[label].append(score.auroc)
            if name in ("digits", "letter"):
                for delta in DELTAS:
                    model = CreNetClassifier(delta=delta, **shared).fit(
                        task.X_train, task.y_train
                    )
                    published = variant(model, credal_set="mean", distance_aware=False)
                    scores = [detection(m, task)[0][0] for m in (model, published)]
                    by_delta[name, delta].append(
                        [model.score(task.X_test, task.y_test), *scores]
                    )

    def by_seed(values: Any) -> np.ndarray:
        return np.reshape(values, (len(options.seeds), len(names), -1))

    def cells(columns: Any) -> list[str]:
        return [spread(column, 1, 100) for column in np.transpose(columns)]

    rows = [
        [k, *cells(by_seed(v)[..., 0]), *cells(by_seed(v).mean(axis=1))]
        for k, v in auroc.items()
    ]
    yield table("AUROC % of the epistemic score", ["Model", *names, "Mean"], rows)
    header = [
        f"{kind} {area}"
        for kind in ("Epistemic", "Total", "Hartley")
        for area in ("AUROC", "AUPRC")
    ]
    rows = [[k, *cells(by_seed(v).mean(axis=1))] for k, v in detect.items()]
    yield table(
        "Detection %, mean over the tasks", ["Model", *header, "Rejection area"], rows
    )
    rows = [
        [*k, *(spread(c, 2, 100) for c in by_seed(v).mean(axis=1).T)]
        for k, v in decide.items()
    ]
    yield table(
        "Decisions %, mean over the tasks", ["Model", "Rule", "Accuracy", "ECE"], rows
    )
    rows = [[k, *cells(v)] for k, v in default.items()]
    yield table(
        "The default CreNet on familiar rows, %",
        ["Task", "Accuracy", "Several undominated classes"],
        rows,
    )
    rows = [[*k, *cells(v)] for k, v in by_delta.items()]
    yield table(
        "Sensitivity to δ, %",
        ["Task", "δ", "Accuracy", "AUROC, default", "AUROC, published"],
        rows,
    )
