"""Store default models, torch parts and result tuples for later releases to load.

Run ``python -m tests.stored.make_defaults NAME``. Beside each model, the pickle
holds its input and what each of its methods returned.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import skcredal as sc
from skcredal import metrics, shift
from skcredal.crenet import CreNetLoss, IntervalHead
from tests.estimators import CALIBRATORS, seeded
from tests.scores import make_logits
from tests.stored.backbone import Backbone

METHODS = (
    "predict_proba",
    "predict_one_vs_rest",
    "predict_interval",
    "predict_uncertainty",
    "predict_set",
    "predict_abstain",
    "predict_novelty",
    "score_samples",
)


def record(model, X):
    """Return a model with some input, and the output of each method for it."""
    present = [name for name in METHODS if hasattr(model, name)]
    return model, X, {name: np.array(getattr(model, name)(X)) for name in present}


def near_and_far(X):
    """Return training rows, and rows ever farther from them."""
    return np.concatenate([X[:3] * factor for factor in (1, -1.3, 2.5, 30)])


def fit_models():
    X, y = make_logits(120, 3)
    margin, is_second = X[:, 1] - X[:, 0], y == 1
    small = {"n_members": 2, "max_epochs": 10, "random_state": 0}
    built_in = {"hidden_layer_sizes": (8,), **small}
    models = {
        "CalibratorCV": sc.CalibratorCV("logits"),
        "CreNet": sc.CreNetClassifier(**built_in),
        "CreNet, custom": sc.CreNetClassifier(module=Backbone, **small),
        "deep ensemble, custom": sc.DeepEnsembleClassifier(module=Backbone, **small),
        "calibrated CreNet": sc.PlattScaling(sc.CreNetClassifier(**built_in), cv=2),
        "abstaining CreNet": sc.AbstainingClassifier(
            sc.CreNetClassifier(**built_in), uncertainty="epistemic", cv=2
        ),
        "fold models": sc.VennAbers(LogisticRegression(), ensemble=True, cv=2),
        "distance-aware": sc.DistanceAwareClassifier(
            LogisticRegression(), random_state=0
        ),
        "conformal": sc.ConformalClassifier(LogisticRegression(), by_class=True),
        "bounded risk": sc.AbstainingClassifier(
            LogisticRegression(), max_risk=0.4, confidence=0.9
        ),
    }
    stored = {
        name: record(model.fit(X, y), near_and_far(X)) for name, model in models.items()
    }
    for cls in CALIBRATORS:
        model = seeded(cls("logits")).fit(margin, is_second)
        stored[f"{cls.__name__}, two classes"] = record(model, near_and_far(margin))
    return stored


def fit_table_models():
    """Fit on numbers, NaN, and text with few and many levels; and on sparse rows."""
    rng = np.random.default_rng(0)
    numbers, region = rng.normal(size=(600, 3)), rng.choice(list("abc"), 600)
    signal = numbers[:, 0] + 2 * (region == "a") * np.sign(numbers[:, 1])
    y = signal + rng.logistic(size=600) / 2 > 0
    numbers[::9, 2] = np.nan
    X = np.empty((600, 5), dtype=object)
    X[:, :3], X[:, 3] = numbers, region
    X[:, 4] = [f"shop {i}" for i in rng.integers(50, size=600)]
    new = np.vstack([X[:9], np.array([[40.0, np.nan, 0.0, "d", "new"]], dtype=object)])
    words = sparse.random_array((60, 600), density=0.02, rng=0, format="csr")
    small = {"n_members": 2, "max_epochs": 5, "hidden_layer_sizes": (8,)}
    network = sc.CreNetClassifier(**small, dtype="float64", random_state=0)
    corrected = sc.Multicalibration("logits", score_columns=[0], random_state=0)
    return {
        "Multicalibration": record(corrected.fit(X, y), new),
        "CreNet, table": record(clone(network).fit(X[:200], y[:200]), new),
        "CreNet, sparse": record(clone(network).fit(words[5:], y[5:60]), words[:5]),
    }


def fit_forest():
    X, y = make_logits(40, 3)
    forest = RandomForestClassifier(10, max_depth=3, random_state=0)
    return record(sc.CredalEnsembleClassifier(forest).fit(X, y), near_and_far(X))


def torch_parts():
    torch.manual_seed(0)
    head, loss = IntervalHead(4, 3), CreNetLoss(0.75)
    features, target = torch.randn(8, 4), torch.arange(8) % 3
    head(features)
    with torch.no_grad():
        output = head.eval()(features)
    return {
        "head": head,
        "state_dict": head.state_dict(),
        "loss": loss,
        "input": (features, target),
        "output": output,
        "value": loss(output, target).item(),
    }


def result_tuples():
    X, y = make_logits(60, 3)
    model = sc.VennAbers("logits").fit(X, y)
    proba, parts = model.predict_proba(X), model.predict_uncertainty(X)
    draws = {"n_resamples": 19, "random_state": 0}
    results = [
        parts,
        metrics.brier_decomposition(y, proba),
        metrics.calibration_test(y, proba, **draws),
        metrics.bootstrap_interval(metrics.top_label_ece, y, proba, **draws),
        metrics.ood_scores(parts.total[:30], parts.total[30:]),
        metrics.accuracy_rejection_curve(y, model.predict(X), parts.total),
        shift.shift_test(y, proba, proba[::2], random_state=0),
    ]
    return [(result, result._asdict()) for result in results]


def main(name):
    models = fit_models()
    exports = {
        key: {
            "text": model.to_json(),
            "X": X.tolist(),
            "outputs": {method: value.tolist() for method, value in outputs.items()},
        }
        for key, (model, X, outputs) in models.items()
        if isinstance(getattr(model, "estimator", None), str)
    }
    folder = Path(__file__).parent / name
    folder.mkdir()
    (folder / "exports.json").write_text(json.dumps(exports))
    for stem, content in {
        "models": models | fit_table_models(),
        "forest": fit_forest(),
        "torch_parts": torch_parts(),
        "results": result_tuples(),
    }.items():
        (folder / f"{stem}.pkl").write_bytes(pickle.dumps(content))


if __name__ == "__main__":
    main(sys.argv[1])
