"""The exported `Multicalibration(LGBMClassifier())` beside the same job in Python."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter
from timeit import timeit
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification

from skcredal import Multicalibration
from skcredal.onnx import to_onnx

from .tables import split_table
from .tools import Options, in_turns, table


def tasks(options: Options) -> Iterator[tuple[str, Any, np.ndarray, Any]]:
    if options.quick:
        X, y = make_classification(600, random_state=0)
        yield "synthetic, array", X[:400], y[:400], X[400:]
        return
    for name, as_array in [("adult", False), ("phoneme", True), ("dry_bean", False)]:
        X, y, new, _ = split_table(name, seed=0)
        if as_array:
            X, new = X.to_numpy(), new.to_numpy()
        yield f"{name}, {'array' if as_array else 'frame'}", X, y, new


def feeds(X: Any) -> dict[str, np.ndarray]:
    if not isinstance(X, pd.DataFrame):
        return {"X": X}
    text = X.select_dtypes("category").astype(object).fillna("")
    return {k: (text if k in text else X)[[k]].to_numpy() for k in X}


def milliseconds(calls: dict[str, Any], n_calls: int) -> list[float]:
    """Time runs of consecutive calls, as a server makes them, in turns."""
    runs = {name: partial(timeit, call, number=n_calls) for name, call in calls.items()}
    return [1e3 * seconds / n_calls for seconds in in_turns(runs, 5).values()]


def run(options: Options) -> Iterator[str]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    trees = LGBMClassifier(n_estimators=10 if options.quick else 100)
    trees.set_params(n_jobs=1, verbose=-1)
    one_row, batch = [], []
    for name, X, y, new in tasks(options):
        ours = Multicalibration(trees, random_state=0).fit(X, y)
        theirs = CalibratedClassifierCV(trees).fit(X, y)
        start = perf_counter()
        exported = to_onnx(ours, X[:500]).SerializeToString()
        export = [perf_counter() - start, len(exported) / 1e6]
        session = onnxruntime.InferenceSession(exported, settings)
        for rows, results in [(new[:1], one_row), (new, batch)]:
            calls = {
                "ONNX": partial(session.run, ["probabilities"], feeds(rows)),
                "Python": partial(ours.predict_proba, rows),
                "scikit-learn": partial(theirs.predict_proba, rows),
            }
            n_calls = 1 if options.quick or results is batch else 30
            graph, python, peer = milliseconds(calls, n_calls)
            if results is one_row:
                results.append([name, graph, python, peer, peer / graph, *export])
            else:
                gap = np.abs(calls["ONNX"]()[0] - calls["Python"]()).max()
                results.append([name, len(rows), graph, python, python / graph, gap])
    times = ["ONNX (ms)", "Python (ms)"]
    header = ["Table", *times, "`CalibratedClassifierCV` (ms)", "Its ratio to ONNX"]
    yield table("One row", [*header, "Export (s)", "Size (MB)"], one_row)
    header = ["Table", "Rows", *times, "Ratio", "Largest difference"]
    yield table("A batch", header, batch)
