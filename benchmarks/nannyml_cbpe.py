"""NannyML's estimates of accuracy, in an environment of its own.

The suite ``monitor`` runs this file. It reads a log from the file named by the first
argument, and prints two estimates for each period after the first: with the first
period as the reference, and with the period before.
"""

import json
import sys

import nannyml
import numpy as np
import pandas as pd

log = np.load(sys.argv[1])
proba, period = log["proba"], log["period"]
frame = pd.DataFrame(proba).add_prefix("p")
frame["y"], frame["predicted"] = log["y"], proba.argmax(axis=1)


def estimate(reference: int, analysed: int) -> float:
    known, rows = frame[period == reference], frame[period == analysed]
    # NannyML takes only the classes that the reference holds.
    columns = {k: f"p{k}" for k in np.unique(known["y"])}
    is_binary = proba.shape[1] == 2
    estimator = nannyml.CBPE(
        metrics=["accuracy"],
        y_pred_proba="p1" if is_binary else columns,
        y_pred="predicted",
        y_true="y",
        problem_type=f"classification_{'binary' if is_binary else 'multiclass'}",
        chunk_number=1,
    )
    try:
        found = estimator.fit(known.copy()).estimate(rows.drop(columns="y"))
    except nannyml.exceptions.NannyMLException:
        return np.nan
    return float(found.filter(period="analysis").to_df()["accuracy", "value"].iloc[0])


later = range(1, period.max() + 1)
print(json.dumps([[estimate(0, t), estimate(t - 1, t)] for t in later]))
