"""The scores of a wrapped classifier, from the converters of skl2onnx."""

from typing import Any

import numpy as np
from onnx import ModelProto
from skl2onnx import convert_sklearn
from skl2onnx.common.exceptions import MissingConverter, MissingShapeCalculator
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import make_pipeline

from .._meta.unwrap import nested_estimators, take_apart
from .._meta.wrapper import WrapperMixin
from . import _boosters
from ._graph import Graph, Tensor, concatenate
from ._inputs import Input, as_matrix, declaration

# The last version that has the tree operators which the converters write.
_ML_OPSET = 3


def as_pipeline(model: Any) -> tuple[Any, Any]:
    """Return a fitted model without the wrappers that only fit, and its last step."""
    transformers, final = take_apart(model)
    for _, part in nested_estimators(final):
        _boosters.register(part)
    return make_pipeline(*transformers, final) if transformers else final, final


def convert(model: Any, initial_types: list, **options: Any) -> ModelProto:
    """Call skl2onnx, and say which model it cannot convert."""
    try:
        return convert_sklearn(model, initial_types=initial_types, **options)
    except (MissingConverter, MissingShapeCalculator) as error:
        raise TypeError(
            f"{model!r} cannot be exported to ONNX, as skl2onnx has no converter for "
            "it or for one of its parts. Register one with skl2onnx's "
            'update_registered_converter, or export a calibrator of "probabilities".'
        ) from error


def classifier_scores(model: Any, method: str, inputs: list[Input]) -> Tensor:
    """Return the output of a classifier's `method`, with a column for each class."""
    graph: Graph = inputs[0].tensor.graph
    model, final = as_pipeline(model)
    inputs = _prepare(model, final, inputs)
    wants_margins = method == "decision_function"
    # The converters of these have no option for raw scores.
    is_special = _boosters.is_lightgbm(final) or isinstance(
        final, OneVsOneClassifier | QuadraticDiscriminantAnalysis
    )
    converted = convert(
        model,
        [declaration(*part[1:]) for part in inputs],
        target_opset={"": graph.opset, "ai.onnx.ml": _ML_OPSET},
        options={id(final): {"raw_scores": True}}
        if wants_margins and not is_special
        else None,
    )
    if wants_margins and _boosters.is_lightgbm(final):
        _boosters.drop_link_function(converted)
    _keep_only_scores(converted)
    (scores,) = graph.inline(converted, [part.tensor for part in inputs])
    scores = scores.astype(np.float64)
    if not wants_margins:
        return scores
    if isinstance(final, QuadraticDiscriminantAnalysis):
        return scores.log()
    if len(final.classes_) > 2:
        return scores
    # Converters agree on the second column, the margin, but not on the first.
    margin = scores.take([-1]) * 0.5
    return concatenate([-margin, margin])


def _prepare(model: Any, final: Any, inputs: list[Input]) -> list[Input]:
    """Give a model the float32 matrix, or the columns, that its converter expects."""
    first = model if model is final else model[0]
    if _boosters.is_lightgbm(first):
        inputs = _boosters.encode_categories(first, inputs)
    takes_columns = isinstance(first, ColumnTransformer | WrapperMixin)
    if takes_columns or any(part.is_text for part in inputs):
        return [p.astype(np.float32) if p.dtype == np.float64 else p for p in inputs]
    return [as_matrix(inputs, np.float32)]


def _keep_only_scores(model: ModelProto) -> None:
    """Make the scores the one output, as a tensor rather than a dict for each row."""
    graph = model.graph
    del graph.output[2:], graph.output[0]
    for node in [node for node in graph.node if node.op_type == "ZipMap"]:
        graph.output[0].name = node.input[0]
        graph.node.remove(node)
