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
from sklearn.ensemble import RandomForestClassifier

import skcredal as sc
from skcredal import metrics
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
    }
    stored = {
        name: record(model.fit(X, y), near_and_far(X)) for name, model in models.items()
    }
    for cls in CALIBRATORS:
        model = seeded(cls("logits")).fit(margin, is_second)
        stored[f"{cls.__name__}, two classes"] = record(model, near_and_far(margin))
    return stored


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
        "models": models,
        "forest": fit_forest(),
        "torch_parts": torch_parts(),
        "results": result_tuples(),
    }.items():
        (folder / f"{stem}.pkl").write_bytes(pickle.dumps(content))


if __name__ == "__main__":
    main(sys.argv[1])
