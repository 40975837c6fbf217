"""skl2onnx in both directions: its converters in our graphs, and ours in its own."""

from copy import copy
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, compose, helper
from skl2onnx import convert_sklearn, update_registered_converter
from skl2onnx.common import data_types
from skl2onnx.common.exceptions import MissingConverter, MissingShapeCalculator
from sklearn.base import OneToOneFeatureMixin
from sklearn.multiclass import OneVsOneClassifier
from sklearn.svm import SVC, NuSVC
from sklearn.utils.validation import check_is_fitted

from .._meta.unwrap import nested_estimators
from .._utils.validation import is_text
from ._check import start_session
from ._classifiers import FORESTS, from_margins, from_proba
from ._dispatch import converts, trace
from ._graph import ML, ML_OPSET, Graph, Tensor, cannot_export
from ._inputs import Rows, precision, read_rows, split_columns
from ._outputs import finish, labels_of
from ._variants import first_rows, quietly, refuse_like

_TYPES: dict[Any, type] = {
    np.dtype(np.float32): data_types.FloatTensorType,
    np.dtype(np.float64): data_types.DoubleTensorType,
    np.dtype(np.int64): data_types.Int64TensorType,
    np.dtype(np.int32): data_types.Int32TensorType,
    np.dtype(bool): data_types.BooleanTensorType,
    np.dtype(object): data_types.StringTensorType,
}
_DTYPES = {kind: dtype for dtype, kind in _TYPES.items()}
# Earlier versions of Softmax, ReduceSum and Unsqueeze mean something else.
_OLDEST_OPSET = 13
_BOOSTERS = ("LGBMClassifier", "XGBClassifier", "CatBoostClassifier")


@converts(object)
def _any_estimator(model: Any, method: str, rows: Rows) -> Any:
    """Convert an estimator that has no converter here."""
    if type(model).__module__.startswith("skcredal"):
        return NotImplemented
    if method == "predict":
        if hasattr(model, "decision_function"):
            margins = trace(model, "decision_function", rows)
            return from_margins(
                margins if margins.ndim > 1 else margins[:, None], method
            )
        return from_proba(trace(model, "predict_proba", rows), method)
    for _, part in nested_estimators(model):
        if type(part).__name__ in _BOOSTERS:
            register(type(part))
    function = getattr(model, method)
    refuse_like(function, rows)
    rows.graph.is_exact = False
    sample = function(first_rows(rows.example))
    width = sample.shape[1] if method == "transform" else len(model.classes_)
    result = _inline(model, method, rows, width).astype(precision(sample))
    if method != "transform":
        # For two classes the converters agree on the margin's column, the last one.
        return result if sample.ndim > 1 else result[:, -1]
    if isinstance(model, OneToOneFeatureMixin):
        # These pass NaN on, but some of their converters fill it in.
        result = np.where(np.isnan(rows.numbers()), np.nan, result)
    return split_columns(result)


def _inline(model: Any, method: str, rows: Rows, width: int) -> Tensor:
    """Add skl2onnx's nodes: in float64 if ONNX Runtime runs them, else in float32."""
    for dtype in (np.float64, np.float32):
        if any(column.is_text for column in rows.columns):
            names = rows.names or map(str, range(len(rows.columns)))
            inputs = {
                name: column.tensor if column.is_text else column.tensor.astype(dtype)
                for name, column in zip(names, rows.columns, strict=True)
            }
        else:
            inputs = {"X": rows.numbers(dtype=dtype)}
        try:
            converted = _convert_method(model, method, inputs, rows.graph.opset)
            # Some kernels turn a dtype down only when they run.
            row = [
                np.full((1, x.shape[1]), "" if x.dtype.kind == "O" else 0, x.dtype)
                for x in inputs.values()
            ]
            names = [entry.name for entry in converted.graph.input]
            start_session(converted).run(None, dict(zip(names, row, strict=True)))
        except (MissingConverter, MissingShapeCalculator) as error:
            reason = (
                "skl2onnx has no converter for it or for one of its parts. Register "
                "one with skl2onnx's update_registered_converter."
            )
            raise cannot_export(model, reason) from error
        # Converters and the runtime raise errors of any kind.
        except Exception as error:
            if dtype == np.float32:
                raise cannot_export(model, f"skl2onnx fails on it: {error}") from error
        else:
            break
    return rows.graph.inline(converted, [*inputs.values()], (None, width))


def _convert_method(
    model: Any, method: str, inputs: dict[str, Tensor], opset: int
) -> ModelProto:
    """Return a model whose one output is a method's result, as a float64 matrix."""
    # The converter of OneVsOneClassifier gives raw scores in any case.
    is_raw = method == "decision_function" and not isinstance(model, OneVsOneClassifier)
    if is_raw and isinstance(model, SVC | NuSVC):
        # Its converter gives probabilities whenever the model has a map to them.
        model = copy(model)
        model.probability, model._probA, model._probB = False, np.empty(0), np.empty(0)
    converted = convert_sklearn(
        model,
        initial_types=[(k, _TYPES[x.dtype](list(x.shape))) for k, x in inputs.items()],
        target_opset={"": opset, ML: ML_OPSET},
        options={id(model): {"raw_scores": True}} if is_raw else None,
        # Its own converters of these send NaN down the wrong branch.
        custom_conversion_functions=dict.fromkeys(FORESTS, _write),
    )
    graph = converted.graph
    name = graph.output[-1 if method == "transform" else 1].name
    for node in [node for node in graph.node if node.op_type == "ZipMap"]:
        name = node.input[0]
        graph.node.remove(node)
    double = TensorProto.DOUBLE
    graph.node.append(helper.make_node("Cast", [name], ["skcredal/result"], to=double))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("skcredal/result", double, None))
    return converted


def register(cls: type, has_interval: bool = False) -> None:
    """Let skl2onnx convert a classifier, with a third output if it `has_interval`."""
    options: dict[str, list] = {
        "zipmap": [True, False, "columns"],
        "nocl": [True, False],
        "output_class_labels": [False, True],
    }
    # skl2onnx's meta-estimators ask for raw scores wherever there is this option.
    if cls.__name__ in _BOOSTERS and hasattr(cls, "decision_function"):
        options["raw_scores"] = [False, True]
    update_registered_converter(
        cls,
        _alias(cls),
        _declare_outputs,
        _write,
        parser=_name_three_outputs if has_interval else None,
        options=options,
    )


def _alias(cls: type) -> str:
    return f"Skcredal{cls.__name__}"


def _name_three_outputs(scope: Any, model: Any, inputs: list, **options: Any) -> list:
    operator = scope.declare_local_operator(_alias(type(model)), model)
    operator.inputs = inputs
    for name in ("label", "probabilities", "interval"):
        # `_declare_outputs` replaces this type.
        kind = data_types.FloatTensorType()
        operator.outputs.append(scope.declare_local_variable(name, kind))
    return list(operator.outputs)


def _declare_outputs(operator: Any) -> None:
    model = operator.raw_operator
    check_is_fitted(model)
    is_double = isinstance(operator.inputs[0].type, data_types.DoubleTensorType)
    floats = _TYPES[np.dtype(np.float64 if is_double else np.float32)]
    labels = _TYPES[np.dtype(object if is_text(model.classes_) else np.int64)]
    n_classes = len(model.classes_)
    types = [labels([None]), floats([None, n_classes]), floats([None, n_classes, 2])]
    for output, kind in zip(operator.outputs, types, strict=False):
        output.type = kind


def _write(scope: Any, operator: Any, container: Any) -> None:
    """Write a classifier's nodes into the graph that skl2onnx is building."""
    model, opset = operator.raw_operator, container.target_opset_onnx
    if opset < _OLDEST_OPSET:
        raise ValueError(
            f"skcredal's converters need target_opset={_OLDEST_OPSET} or later, got "
            f"{opset}."
        )
    graph = Graph(opset)
    rows = read_rows(graph, _example(model, operator.inputs))
    is_raw = container.get_options(model, fail=False).get("raw_scores")
    is_raw = is_raw and hasattr(model, "decision_function")
    methods = [
        "predict",
        "decision_function" if is_raw else "predict_proba",
        "predict_interval",
    ]
    with quietly():
        results = {m: trace(model, m, rows) for m in methods[: len(operator.outputs)]}
    if is_raw and results[methods[1]].ndim == 1:
        results[methods[1]] = results[methods[1]][:, None] * np.array([-1.0, 1.0])
    results, _ = finish(graph, results)
    results["predict"] = labels_of(model, results["predict"])
    outputs = {
        f"output_{i}": result.astype(_DTYPES[type(variable.type)])
        for i, (variable, result) in enumerate(
            zip(operator.outputs, results.values(), strict=True)
        )
    }
    written = graph.to_model("part", outputs)
    part = compose.add_prefix_graph(
        written.graph, scope.get_unique_variable_name("skcredal") + "_"
    )
    for variable, target in zip(operator.inputs, part.input, strict=True):
        container.add_node(
            "Identity", variable.full_name, target.name, name=target.name
        )
    container.initializers.extend(part.initializer)
    container.nodes.extend(part.node)
    for source, variable in zip(part.output, operator.outputs, strict=True):
        container.add_node(
            "Identity", source.name, variable.full_name, name=source.name
        )
    versions = {(entry.domain, entry.version) for entry in written.opset_import}
    container.node_domain_version_pair_sets.update(versions)


def _example(model: Any, variables: list[Any]) -> Any:
    """Make up a row of the types that skl2onnx declares, since it passes on no data."""
    if len(variables) > 1 or isinstance(variables[0].type, data_types.StringTensorType):
        reason = "skl2onnx gives it columns or text. Use skcredal.onnx.to_onnx."
        raise cannot_export(model, reason)
    kind = variables[0].type
    return np.zeros((1, *kind.shape[1:]), _DTYPES[type(kind)])
