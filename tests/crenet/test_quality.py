"""Quality of the default ensembles on real data."""

from functools import cache

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.ood_tasks import TASK_NAMES, load_task
from skcredal.crenet import CreNetClassifier, DeepEnsembleClassifier

pytestmark = pytest.mark.slow


@cache
def evaluate(ensemble, name, seed):
    try:
        task = load_task(name, seed)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    model = ensemble(random_state=seed).fit(task.X_train, task.y_train)
    X = np.r_[task.X_test, task.X_out]
    is_out = np.arange(len(X)) >= len(task.X_test)
    return {
        "accuracy": model.score(task.X_test, task.y_test),
        "auroc": roc_auc_score(is_out, -model.score_samples(X)),
        "undecided": np.mean(model.predict_set(task.X_test).sum(axis=1) > 1),
        "gap": model.predict_credal_set(task.X_out).lower_entropy(True)[1].max(),
    }


def scores(name, key, ensemble=CreNetClassifier):
    return np.array([evaluate(ensemble, name, seed)[key] for seed in range(3)])


@pytest.mark.parametrize(
    ("name", "accuracy", "auroc"), [("letter", 0.975, 0.93), ("clinc", 0.955, 0.96)]
)
def test_accuracy_and_detection(name, accuracy, auroc):
    assert scores(name, "accuracy").min() >= accuracy
    assert scores(name, "auroc").min() >= auroc


def test_mean_detection():
    auroc = np.mean([scores(name, "auroc") for name in TASK_NAMES])
    # Sets that hold the true probability are wide near the decision boundary too.
    assert auroc >= 0.93


@pytest.mark.parametrize("name", TASK_NAMES)
def test_detection_keeps_up_with_the_deep_ensemble(name):
    baseline = scores(name, "auroc", DeepEnsembleClassifier).mean()
    assert scores(name, "auroc").mean() >= baseline - 0.005


@pytest.mark.parametrize("name", TASK_NAMES)
def test_sets_are_decisive_and_entropies_certified(name):
    assert scores(name, "undecided").max() <= 0.2
    assert scores(name, "gap").max() <= 1e-6


@pytest.mark.parametrize("ensemble", [CreNetClassifier, DeepEnsembleClassifier])
def test_noisy_table_matches_logistic_regression(load_data, ensemble):
    data = load_data("tabular_pima")
    cv = StratifiedKFold(5, shuffle=True, random_state=0)

    def loss(*steps):
        model = make_pipeline(SimpleImputer(), *steps)
        return -cross_val_score(
            model, data["X"], data["y"], cv=cv, scoring="neg_log_loss"
        ).mean()

    assert (
        loss(ensemble(random_state=0))
        <= loss(StandardScaler(), LogisticRegression()) + 0.03
    )
