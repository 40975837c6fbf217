"""Novelty against other detectors, whom its false alarms fall on, and explanations."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.covariance import ShrunkCovariance
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from skcredal import CreNetClassifier, DistanceAwareClassifier
from skcredal.metrics import ood_scores

from .ood_tasks import (
    CONFIRMATION_TASKS,
    HARD_TASKS,
    SMALL_TASKS,
    TASK_NAMES,
    UNSEEN_CLASS_TASKS,
    Task,
    load_task,
)
from .tables import split_table
from .tools import Options, spread, table

GROUPS = {
    "Unseen classes": UNSEEN_CLASS_TASKS,
    "Out-of-scope rows and unseen classes": TASK_NAMES,
    "Images, intents and overlapping grades": HARD_TASKS,
    "300 training rows": SMALL_TASKS,
    "Tasks that no constant was chosen on": CONFIRMATION_TASKS,
}
FRAMES = ("adult", "bank_marketing")
# At most this many familiar and this many unfamiliar rows are scored.
N_SCORED = 1000


def hidden_features(model: CreNetClassifier, X: np.ndarray) -> np.ndarray:
    """Return the members' last hidden layers, of shape (n_members, n_rows, width)."""
    (features,) = model._forward(model._check_new_rows(X)).features
    return features.mT.cpu().double().numpy()


def mahalanobis_plus_plus(model: CreNetClassifier, task: Task, X: Any) -> np.ndarray:
    """Average, over the members, the distance of unit features to a class's mean."""
    y = np.unique(task.y_train, return_inverse=True)[1]
    distances = []
    members = (hidden_features(model, rows) for rows in (task.X_train, X))
    for train, new in zip(*members, strict=True):
        train, new = normalize(train), normalize(new)
        means = np.stack([train[y == k].mean(axis=0) for k in range(y.max() + 1)])
        precision = ShrunkCovariance(shrinkage=1e-3).fit(train - means[y]).precision_
        white = np.linalg.cholesky(precision)
        distances.append(cdist(new @ white, means @ white).min(axis=1))
    return np.mean(distances, axis=0)


def detectors(task: Task, X: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Score by scikit-learn's detectors, on standardised inputs."""
    scaler = StandardScaler().fit(task.X_train)
    train, new = scaler.transform(task.X_train), scaler.transform(X)
    neighbours = NearestNeighbors(n_neighbors=3, algorithm="brute").fit(train)
    unscaled = NearestNeighbors(n_neighbors=3, algorithm="brute").fit(task.X_train)
    factor = LocalOutlierFactor(novelty=True, algorithm="brute").fit(train)
    forest = IsolationForest(random_state=seed).fit(train)
    return {
        "Three neighbours": neighbours.kneighbors(new)[0].mean(axis=1),
        "Three neighbours, unscaled": unscaled.kneighbors(X)[0].mean(axis=1),
        "LocalOutlierFactor": -factor.score_samples(new),
        "IsolationForest": -forest.score_samples(new),
    }


def evaluate(name: str, seed: int, device: str) -> Iterator[tuple[str, str, float]]:
    """Yield the kind, the label and the value of each figure of one draw."""
    task, rng = load_task(name, seed), np.random.default_rng(seed)
    test = rng.permutation(len(task.X_test))[:N_SCORED]
    X = np.r_[task.X_test[test], rng.permutation(task.X_out)[:N_SCORED]]
    rows, y, n = (task.X_train, task.y_train), task.y_test[test], len(test)

    logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(*rows)
    wrapper = DistanceAwareClassifier(FrozenEstimator(logistic), random_state=seed)
    network = CreNetClassifier(device=device, random_state=seed)
    scores = {}
    for label, model in (("CreNet", network), ("Logistic", wrapper)):
        model.fit(*rows)
        novelty, proba = model.predict_novelty(X), model.predict_proba(X)
        epistemic = model.predict_uncertainty(X).epistemic
        scores |= {
            f"{label}, novelty": novelty,
            f"{label}, epistemic": epistemic,
            f"{label}, entropy": entropy(proba, axis=1),
        }
        is_right = model.classes_[proba[:n].argmax(axis=1)] == y
        is_sure = is_right & (proba[:n].max(axis=1) > 0.99)
        yield "rate", f"{label}, novelty above 0.95", np.mean(novelty[:n] > 0.95)
        share = np.sum(epistemic[:n][is_sure] > 1) / max(is_sure.sum(), 1)
        yield "rate", f"{label}, sure and right but above 1 bit", share
    scores["Mahalanobis++ on CreNet"] = mahalanobis_plus_plus(network, task, X)
    for label, score in (scores | detectors(task, X, seed)).items():
        yield "auroc", label, ood_scores(score[:n], score[n:]).auroc


def group_tables(title: str, names: Any, options: Options) -> Iterator[str]:
    results: Any = defaultdict(lambda: defaultdict(list))
    for seed in options.seeds:
        for name in names:
            for kind, label, value in evaluate(name, seed, options.device):
                results[kind][label].append(value)
    for kind, what in (("auroc", "AUROC %"), ("rate", "% of familiar test rows")):
        rows = []
        for label, values in results[kind].items():
            by_seed = np.reshape(values, (-1, len(names)))
            columns = [*by_seed.T, by_seed.mean(axis=1)]
            rows.append([label, *(spread(column, 1, 100) for column in columns)])
        yield table(f"{title}: {what}", ["Score", *names, "Mean"], rows)


def judge_columns(model: Any, X: pd.DataFrame, X_test: pd.DataFrame) -> list[float]:
    """Return the flag rates of familiar rows, and how corrupted columns are named.

    A column is corrupted by an unseen level, or by a shift of six standard deviations.
    """
    is_flagged = pd.Series(model.predict_novelty(X_test) > 0.95, X_test.index)
    by_level = [
        is_flagged[X_test[column] == level].mean()
        for column in X.select_dtypes("category")
        for level, count in X[column].value_counts().items()
        if count >= 30
    ]
    found, named, rows = [], [], X_test[:100]
    for j, (column, values) in enumerate(X.items()):
        is_category = values.dtype == "category"
        wrong = "unseen" if is_category else rows[column] + 6 * values.std()
        corrupted = rows.assign(**{column: wrong})
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            found.append(model.predict_novelty(corrupted) > 0.95)
            named.append(model.explain_novelty(corrupted).argmax(axis=1) == j)
    over = np.mean(np.array(by_level) > 0.1)
    shares = np.mean(found), np.mean(named, where=found)
    return [is_flagged.mean(), max(by_level), over, *shares]


def column_table(options: Options) -> str:
    """Tabulate false alarms by level, and explanations, on frames with categories."""
    results = defaultdict(list)
    for name, seed in product(FRAMES, options.seeds):
        X, y, X_test, _ = split_table(name, seed)
        models = {
            "CreNet": CreNetClassifier(device=options.device, random_state=seed),
            "Wrapper": DistanceAwareClassifier(DummyClassifier(), random_state=seed),
        }
        for label, model in models.items():
            results[name, label].append(judge_columns(model.fit(X, y), X, X_test))
    header = ["Table", "Model", "Flagged", "Worst level", "Levels above 10%"]
    header += ["Corrupted: flagged", "Of those, named"]
    rows = [
        [*key, *(spread(column, 1, 100) for column in np.transpose(values))]
        for key, values in results.items()
    ]
    return table("Levels of 30 rows or more, and corrupted columns: %", header, rows)


def run(options: Options) -> Iterator[str]:
    if options.quick:
        yield from group_tables("Unseen digits", ["digits"], options)
        return
    for title, names in GROUPS.items():
        yield from group_tables(title, names, options)
    yield column_table(options)
