"""Writing ONNX nodes as arithmetic."""

from dataclasses import dataclass
from functools import partialmethod
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, compose, helper, inliner, numpy_helper

# Earlier versions of Softmax, ReduceSum and Unsqueeze mean something else.
OLDEST_OPSET = 13


class Graph:
    """The graph that skl2onnx is building. Calling it adds a node."""

    def __init__(self, scope: Any, container: Any) -> None:
        self.scope, self.container = scope, container
        self.opset = container.target_opset_onnx
        if self.opset < OLDEST_OPSET:
            raise ValueError(
                f"skcredal's converters need target_opset={OLDEST_OPSET} or later, got "
                f"{self.opset}."
            )

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> "Tensor":
        return self.outputs(1, operator, *inputs, **attributes)[0]

    def outputs(
        self, n_outputs: int, operator: str, *inputs: Any, **attributes: Any
    ) -> list["Tensor"]:
        """Add a node. Inputs that are no tensors become constants."""
        names = [self._new_name(operator.lower()) for _ in range(n_outputs)]
        arguments = [self.constant(value).name for value in inputs]
        self.container.add_node(operator, arguments, names, name=names[0], **attributes)
        return [Tensor(self, name) for name in names]

    def constant(self, value: Any) -> "Tensor":
        """Store an array. Python's floats become float64, and its integers int64."""
        if isinstance(value, Tensor):
            return value
        array, name = np.asarray(value), self._new_name("constant")
        if array.dtype.kind in "OUT":
            content: Any = [str(text).encode() for text in array.flat]
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(object))
        else:
            content = numpy_helper.from_array(array)
            kind = content.data_type
        self.container.add_initializer(name, kind, list(array.shape), content)
        return Tensor(self, name)

    def inline(self, model: ModelProto, inputs: list["Tensor"]) -> list["Tensor"]:
        """Copy another model's nodes into this graph, and return its outputs."""
        model = inliner.inline_local_functions(model)
        graph = compose.add_prefix_graph(model.graph, self._new_name("model") + "_")
        versions = {entry.domain: entry.version for entry in model.opset_import}
        for source, target in zip(inputs, graph.input, strict=True):
            self.assign(target.name, source)
        self.container.initializers.extend(graph.initializer)
        self.container.nodes.extend(graph.node)
        self.container.node_domain_version_pair_sets.update(versions.items())
        return [Tensor(self, output.name) for output in graph.output]

    def assign(self, name: str, value: "Tensor") -> None:
        """Give a tensor a name that was declared elsewhere."""
        self.container.add_node("Identity", value.name, name, name=f"assign_{name}")

    def _new_name(self, stem: str) -> str:
        return self.scope.get_unique_variable_name(f"skcredal_{stem}")


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in the graph, with NumPy's operators. Floats are float64."""

    graph: Graph
    name: str
    # This makes an array on the left leave the operation to the tensor.
    __array_ufunc__ = None

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        """Add a node with this tensor as its first input."""
        return self.graph(operator, self, *others, **attributes)

    def _reflected(self, operator: str, other: Any) -> "Tensor":
        return self.graph(operator, other, self)

    __add__ = __radd__ = partialmethod(apply, "Add")
    __mul__ = __rmul__ = partialmethod(apply, "Mul")
    __sub__ = partialmethod(apply, "Sub")
    __rsub__ = partialmethod(_reflected, "Sub")
    __truediv__ = partialmethod(apply, "Div")
    __rtruediv__ = partialmethod(_reflected, "Div")
    __matmul__ = partialmethod(apply, "MatMul")
    __lt__ = partialmethod(apply, "Less")
    __gt__ = partialmethod(apply, "Greater")
    __neg__ = partialmethod(apply, "Neg")
    __abs__ = partialmethod(apply, "Abs")
    exp = partialmethod(apply, "Exp")
    log = partialmethod(apply, "Log")
    sqrt = partialmethod(apply, "Sqrt")
    maximum = partialmethod(apply, "Max")
    minimum = partialmethod(apply, "Min")
    #: ``condition.where(if_true, if_false)``
    where = partialmethod(apply, "Where")
    is_nan = partialmethod(apply, "IsNaN")

    def square(self) -> "Tensor":
        return self * self

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.maximum(low).minimum(high)

    def nan_to_zero(self) -> "Tensor":
        return self.is_nan().where(0.0, self)

    def transpose(self, *axes: int) -> "Tensor":
        return self.apply("Transpose", perm=list(axes))

    def astype(self, dtype: Any) -> "Tensor":
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> "Tensor":
        """Reshape; a length of 0 keeps that axis."""
        return self.apply("Reshape", shape)

    def take(self, indices: Any, axis: int = -1) -> "Tensor":
        return self.apply("Gather", indices, axis=axis)

    def _reduce(self, operator: str, axis: int = -1, keepdims: bool = True) -> "Tensor":
        if operator == "ReduceSum" or self.graph.opset >= 18:
            return self.apply(operator, [axis], keepdims=int(keepdims))
        return self.apply(operator, axes=[axis], keepdims=int(keepdims))

    sum = partialmethod(_reduce, "ReduceSum")
    mean = partialmethod(_reduce, "ReduceMean")
    max = partialmethod(_reduce, "ReduceMax")
    min = partialmethod(_reduce, "ReduceMin")


class Prediction(NamedTuple):
    """What a converter computes. The label is the class of the highest `merit`."""

    proba: Tensor
    interval: Tensor | None = None
    merit: Tensor | None = None


def concatenate(parts: list[Tensor], axis: int = -1) -> Tensor:
    return parts[0].apply("Concat", *parts[1:], axis=axis)


def softmax(x: Tensor) -> Tensor:
    return x.apply("Softmax", axis=-1)


def log_softmax(x: Tensor) -> Tensor:
    shifted = x - x.max()
    return shifted - shifted.exp().sum().log()


def softplus(x: Tensor) -> Tensor:
    return x.maximum(0.0) + log1p((-abs(x)).exp())


def log1p(x: Tensor) -> Tensor:
    return (abs(x) < 1e-8).where(x, (1.0 + x).log())


def arcsinh(x: Tensor) -> Tensor:
    return x.apply("Sign") * (abs(x) + (x * x + 1.0).sqrt()).log()


def sigmoid(x: Tensor) -> Tensor:
    # ONNX Runtime's Sigmoid loses small results, whose logarithms later steps take.
    return 1.0 / (1.0 + (-x).exp())
