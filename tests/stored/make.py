"""Store one small model of each kind, with its output, for later releases to load.

Run ``python -m tests.stored.make NAME`` when a release changes what is stored.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
from sklearn.frozen import FrozenEstimator

import skcredal as sc
from tests.estimators import CALIBRATORS, seeded
from tests.scores import EchoProba, make_votes

METHODS = (
    "predict_proba",
    "predict_one_vs_rest",
    "predict_interval",
    "predict_abstain",
)


def main(name):
    X, codes = make_votes(24, n_votes=8)
    y = np.array(["a", "b", "c"])[codes]
    small_gp = sc.GaussianProcessCalibration(
        "logits", n_inducing=1, n_samples=3, random_state=0
    )
    candidates = {
        "raw": "passthrough",
        "chain": sc.VectorScaling(sc.TemperatureScaling("logits"), cv="in_sample"),
    }
    models = {cls.__name__: seeded(cls("probabilities")) for cls in CALIBRATORS}
    models["GaussianProcessCalibration"] = small_gp.set_params(
        estimator="probabilities"
    )
    models["CalibratorCV"].set_params(candidates=candidates)
    models["IMaxBinning"].set_params(scaler=sc.TemperatureScaling("logits"))
    # The wrapped model is ours, so that no scikit-learn release can spoil the files.
    models["wrapped"] = sc.PlattScaling(FrozenEstimator(EchoProba().fit(X, y)))
    members = [sc.PlattScaling("probabilities"), sc.TemperatureScaling("probabilities")]
    models["CredalEnsembleClassifier"] = sc.CredalEnsembleClassifier(members)
    models["AbstainingClassifier"] = sc.AbstainingClassifier(
        members[1], coverage=0.5, cv=2
    )
    for model in models.values():
        model.fit(X, y)
    sets = models["VennAbers"].predict_credal_set(X[:2])
    polytope = sc.CredalPolytope.from_constraints(sets, [[1, -1, 0]], [0.5])

    scorer = sc.metrics.get_scorer("neg_top_label_ece", n_bins=3)

    rows = X[:6]
    stored = {
        "X": rows.tolist(),
        "y": y[:6].tolist(),
        "outputs": {
            key: {
                m: getattr(model, m)(rows).tolist()
                for m in METHODS
                if hasattr(model, m)
            }
            for key, model in models.items()
        },
        "exports": {
            key: model.to_json()
            for key, model in models.items()
            if hasattr(model, "to_json")
        },
        "score": scorer(models["VennAbers"], X[:6], y[:6]),
        "upper_entropies": [s.upper_entropy().tolist() for s in (sets, polytope)],
    }
    folder = Path(__file__).parent
    with (
        open(folder / f"{name}.json", "x") as text,
        open(folder / f"{name}.pkl", "xb") as binary,
    ):
        json.dump(stored, text)
        pickle.dump(
            {"models": models, "sets": (sets, polytope), "scorer": scorer}, binary
        )


if __name__ == "__main__":
    main(sys.argv[1])
