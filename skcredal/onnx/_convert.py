"""From a fitted model to a checked graph."""

import json
from typing import Any

import numpy as np
from onnx import ModelProto, helper
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from .. import calibration, credal, crenet, decision, novelty
from .._meta.unwrap import final_estimator
from .._utils.columns import as_matrix
from .._utils.validation import to_numpy
from ._check import check
from ._dispatch import trace
from ._graph import Graph, cannot_export
from ._inputs import is_frame, read_rows
from ._outputs import finish, labels_of
from ._skl2onnx import register
from ._variants import quietly

#: The name of each method's output, in the order of the graph's outputs.
_OUTPUTS = {
    "predict": "label",
    "predict_proba": "probabilities",
    "predict_interval": "interval",
    "predict_novelty": "novelty",
    "predict_set": "set",
    "predict_abstain": "abstain",
}

for _package in (calibration, credal, crenet, decision, novelty):
    for _member in (getattr(_package, name) for name in _package.__all__):
        if isinstance(_member, type) and issubclass(_member, BaseEstimator):
            register(_member, has_interval=_member is crenet.CreNetClassifier)


def to_onnx(model: Any, X: Any) -> ModelProto:
    """Convert a fitted model to an ONNX graph that predicts as it does, or refuse.

    The graph is run in ONNX Runtime on `X` and on variants of those rows, with missing
    values, unseen levels, zeros, far and infinite values. Each output must be within
    0.0001 of the model's, and a row that the model refuses must give NaN.

    Parameters
    ----------
    model : estimator
        A fitted classifier, also as the last step of a pipeline, in a search, or
        frozen. :doc:`/serving` lists what it may consist of.
    X : array-like of shape (n_samples, ...)
        Example rows, which give the graph's inputs. An array becomes one input named
        ``"X"``. A data frame becomes one input of shape ``(n_samples, 1)`` for each
        column, under the column's name, with ``""`` for missing text.

    Returns
    -------
    onnx.ModelProto
        A model with the output ``label``, and with ``probabilities``, ``interval``,
        ``novelty``, ``set`` and ``abstain`` where `model` has those methods. Its
        metadata ``classes`` lists the columns' classes as JSON.

    Raises
    ------
    TypeError
        If a part has no graph, or its graph differs from it. The message names it.

    Examples
    --------
    >>> import numpy as np
    >>> from skcredal import PlattScaling
    >>> from skcredal.onnx import to_onnx
    >>> logits = np.float32([[-2], [-1], [1], [2]])
    >>> exported = to_onnx(PlattScaling("logits").fit(logits, [0, 1, 0, 1]), logits)
    >>> [output.name for output in exported.graph.output]
    ['label', 'probabilities']
    """
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        raise cannot_export(
            model,
            "its threshold has no graph. Export its estimator_, and apply the "
            "threshold to the probabilities.",
        )
    X = to_numpy(X)
    if not is_frame(X) and not sparse.issparse(X):
        X = as_matrix(X) if isinstance(X, list) and np.ndim(X) == 2 else np.asarray(X)
    # Example rows that the model refuses, and a model that is not fitted, fail here.
    model.predict(X)

    graph, final = Graph(), final_estimator(model)
    with quietly():
        rows = read_rows(graph, X)
        methods = [method for method in _OUTPUTS if hasattr(final, method)]
        results, refused = finish(graph, {m: trace(model, m, rows) for m in methods})
        check(model, rows, results, refused)

    results["predict"] = labels_of(final, results["predict"])
    floats = np.float64 if graph.inputs[0].dtype == np.float64 else np.float32
    taken, outputs = {tensor.name for tensor in graph.inputs}, {}
    for method, result in results.items():
        name = _OUTPUTS[method]
        while name in taken:
            name += "_"
        outputs[name] = result.astype(floats) if result.dtype.kind == "f" else result
    exported = graph.to_model(type(final).__name__, outputs)
    classes = json.dumps(np.asarray(final.classes_).tolist())
    helper.set_model_props(exported, {"classes": classes})
    return exported
