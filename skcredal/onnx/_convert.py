"""Registering the converters with skl2onnx, and checking what they make."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import ModelProto, helper
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import FloatTensorType
from sklearn.base import BaseEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from .. import calibration, credal, crenet, decision, novelty
from .._meta.unwrap import nested_estimators
from .._utils.validation import is_text
from .._utils.warnings import warn
from ..calibration._core.base import BaseCalibrator
from ..credal._predict import predict_interval
from ._calibrators import calibrator_prediction
from ._classifiers import as_pipeline, convert
from ._ensembles import crenet_prediction, deep_ensemble_prediction
from ._graph import Graph, Prediction
from ._inputs import Input, as_feeds, declaration, dtype_of, read_inputs

_TOLERANCE = 1e-4
_CHECKED_AT_ONCE = 256
_PREDICTIONS: dict[type, Callable[[Any, list[Input]], Prediction]] = {
    BaseCalibrator: calibrator_prediction,
    crenet.CreNetClassifier: crenet_prediction,
    crenet.DeepEnsembleClassifier: deep_ensemble_prediction,
}


def _name_outputs(scope: Any, model: Any, inputs: list, **options: Any) -> list:
    """Give CreNet a third output. Its probabilities are always a tensor."""
    operator = scope.declare_local_operator(_alias(type(model)), model)
    operator.inputs = inputs
    for name in ("label", "probabilities", "interval"):
        # `_declare_outputs` replaces this type.
        operator.outputs.append(scope.declare_local_variable(name, FloatTensorType()))
    return list(operator.outputs)


def _declare_outputs(operator: Any) -> None:
    model = operator.raw_operator
    check_is_fitted(model)
    n_classes = len(model.classes_)
    is_double = dtype_of(operator.inputs[0]) == np.float64
    floats = np.dtype(np.float64 if is_double else np.float32)
    labels = np.dtype(object if is_text(model.classes_) else np.int64)
    types: list[tuple[np.dtype, list]] = [
        (labels, [None]),
        (floats, [None, n_classes]),
        (floats, [None, n_classes, 2]),
    ]
    for output, (dtype, shape) in zip(operator.outputs, types, strict=False):
        output.type = declaration("", dtype, shape)[1]


def _write(scope: Any, operator: Any, container: Any) -> None:
    graph, model = Graph(scope, container), operator.raw_operator
    known = (f for cls, f in _PREDICTIONS.items() if isinstance(model, cls))
    if (predict := next(known, None)) is None:
        raise TypeError(
            f"{type(model).__name__} cannot be exported to ONNX. Score calibrators "
            "such as CalibratorCV(..., ensemble=True) and the built-in networks can. "
            "Serve this model from a pickle or with skops."
        )
    proba, interval, merit = predict(model, read_inputs(graph, operator.inputs))
    classes = model.classes_
    names = graph.constant(classes if is_text(classes) else classes.astype(np.int64))
    label, *outputs = read_inputs(graph, operator.outputs)
    best = (merit or proba).apply("ArgMax", axis=1, keepdims=0)
    graph.assign(label.tensor.name, names.take(best))
    for output, result in zip(outputs, filter(None, [proba, interval]), strict=True):
        graph.assign(output.tensor.name, result.astype(output.dtype))


def _alias(cls: type) -> str:
    return f"Skcredal{cls.__name__}"


def _register(cls: type) -> None:
    update_registered_converter(
        cls,
        _alias(cls),
        _declare_outputs,
        _write,
        parser=_name_outputs if issubclass(cls, crenet.CreNetClassifier) else None,
        options={
            "zipmap": [True, False, "columns"],
            "nocl": [True, False],
            "output_class_labels": [False, True],
            "raw_scores": [False],
        },
    )


for _package in (calibration, credal, crenet, decision, novelty):
    for _member in map(partial(getattr, _package), _package.__all__):
        if isinstance(_member, type) and issubclass(_member, BaseEstimator):
            _register(_member)


def to_onnx(model: Any, X: Any) -> ModelProto:
    """Convert a fitted model to ONNX, and check the result on some rows.

    Parameters
    ----------
    model : estimator
        A fitted score calibrator or built-in network, also as the last step of a
        pipeline, in a search, or frozen. A wrapped classifier and any transformers
        need converters in skl2onnx; those of LightGBM and XGBoost are registered here.
    X : array-like of shape (n_samples, ...)
        Example rows, which give the graph's inputs. An array becomes one input named
        ``"X"`` of the same dtype. A data frame becomes one input of shape
        ``(n_samples, 1)`` for each column, with ``""`` for missing text. ONNX Runtime
        predicts these rows, and a warning says if it disagrees with `model`.

    Returns
    -------
    onnx.ModelProto
        A model with the outputs ``label`` and ``probabilities``, and for CreNet
        ``interval`` too. Its metadata ``classes`` lists the columns' classes as JSON.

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
    expected = [model.predict_proba(X)]
    pipeline, final = as_pipeline(model)
    for _, part in nested_estimators(model):
        if isinstance(part, tuple(_PREDICTIONS)):
            _register(type(part))
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        raise TypeError(
            f"The threshold of {type(model).__name__} cannot be exported to ONNX. "
            "Export its estimator_, and apply the threshold to the probabilities."
        )
    feeds = as_feeds(X)
    exported = convert(
        pipeline,
        [declaration(name, array.dtype, array.shape) for name, array in feeds.items()],
        name=type(final).__name__,
        options={id(final): {"zipmap": False}},
    )
    classes = json.dumps(final.classes_.tolist())
    helper.set_model_props(exported, {"classes": classes})
    if isinstance(final, crenet.CreNetClassifier):
        expected.append(predict_interval(model, X))
    _check(exported, list(feeds.values()), expected)
    return exported


def _check(exported: ModelProto, feeds: list[NDArray], expected: list[NDArray]) -> None:
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    names = [entry.name for entry in session.get_inputs()]
    error = np.zeros(len(feeds[0]))
    for rows in gen_batches(len(error), _CHECKED_AT_ONCE):
        batch = {name: feed[rows] for name, feed in zip(names, feeds, strict=True)}
        for found, wanted in zip(session.run(None, batch)[1:], expected, strict=True):
            difference = np.abs(found - wanted[rows]).reshape(len(found), -1)
            error[rows] = np.maximum(error[rows], difference.max(axis=1))
    if (share := np.mean(~(error <= _TOLERANCE))) > 0.01:
        warn(
            f"In ONNX Runtime, {share:.0%} of the rows of X get probabilities that "
            f"differ by more than {_TOLERANCE:g}, and by up to {error.max():.2g}. The "
            "usual cause is that a wrapped classifier is computed in float32, which "
            "moves rows across a split or a bin's edge: fit on float32 features, and "
            "use a smooth calibrator. Otherwise check the classifier's own conversion."
        )
