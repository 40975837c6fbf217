"""An ONNX graph under construction, and its values, which act like NumPy arrays."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import (
    AttributeProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    compose,
    defs,
    helper,
    numpy_helper,
    shape_inference,
)

# Every ONNX Runtime that the package allows reads these versions. Later ones of
# ai.onnx.ml lack the tree operators that skl2onnx writes.
OPSET, ML_OPSET, _IR_VERSION = 18, 3, 8
ML = "ai.onnx.ml"
#: What NumPy's functions, ufuncs and operators do to tensors. `_numpy` fills it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def cannot_export(part: Any, reason: str) -> TypeError:
    """Make the error for a part of a model, which is an estimator or a phrase."""
    name = part if isinstance(part, str) else type(part).__name__
    return TypeError(f"{name} cannot be exported to ONNX, as {reason}")


def _as_method(function: Callable) -> Callable[..., Any]:
    return lambda self, *arguments, **options: function(self, *arguments, **options)


@dataclass(frozen=True, eq=False)
class Tensor(NDArrayOperatorsMixin):
    """A value in a graph. NumPy's operators and functions add nodes to that graph.

    In `shape`, a length that depends on the number of rows is None. Text has the dtype
    object.
    """

    graph: "Graph"
    name: str
    dtype: np.dtype
    shape: tuple[Any, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Tensor":
        return self.transpose(*range(self.ndim)[::-1])

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kw: Any) -> Any:
        # A graph's values never change, so code that passes `out` must go on with the
        # result, as `x += 1` does.
        kw.pop("out", None)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), inputs, kw)

    def __array_function__(self, function: Any, _: Any, inputs: Any, kw: Any) -> Any:
        if function not in FUNCTIONS:
            raise cannot_export(f"The function {function.__name__}", "it has no graph.")
        return FUNCTIONS[function](*inputs, **kw)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise cannot_export("Code that reads the rows' values", "it has no graph.")

    __bool__ = __iter__ = __len__ = __array__

    def __getitem__(self, key: Any) -> "Tensor":
        return FUNCTIONS["getitem"](self, key)

    def astype(self, dtype: Any, order: Any = "K", copy: bool = True) -> "Tensor":
        if np.dtype(dtype) == self.dtype:
            return self
        return self.graph("Cast", self, to=_onnx_type(dtype))

    def reshape(self, *shape: Any) -> "Tensor":
        return np.reshape(self, shape[0] if np.ndim(shape[0]) else shape)  # type: ignore

    def transpose(self, *axes: int) -> "Tensor":
        return self.graph("Transpose", self, perm=list(axes))

    sum, mean, max, min = map(_as_method, (np.sum, np.mean, np.max, np.min))
    any, all, argmax = map(_as_method, (np.any, np.all, np.argmax))
    take, clip, round = map(_as_method, (np.take, np.clip, np.round))


class Part(NamedTuple):
    """An estimator's result inside the graph, and how Python computes it from X."""

    estimator: Any
    tensor: Tensor
    replay: Callable[[Any], Any]


class _Block(NamedTuple):
    """Nodes and constants that are kept or dropped together."""

    reads: list[str]
    writes: list[str]
    nodes: list[NodeProto]
    constants: list[TensorProto]


class Graph:
    """Collects nodes. Calling it adds one, as in ``graph("Softmax", x, axis=-1)``.

    Equal nodes and constants are stored once, and those that no output needs are
    dropped, so nobody has to cache or to avoid a result.

    Attributes
    ----------
    refused : list of Tensor
        Masks of shape (n_rows,) of the rows for which Python would raise an error.
    is_exact : bool
        Whether all results are Python's up to float64 rounding. Whoever writes a part
        that rounds more coarsely sets it to False.
    ties : dict of Tensor
        For a method's name, a mask of the entries of its output that Python decides by
        chance, and that are therefore not compared.
    parts : list of Part
        Intermediate results, inner ones first, by which a mismatch is located.
    """

    def __init__(self, opset: int = OPSET, prefix: str = "skcredal") -> None:
        self.opset, self._prefix = opset, prefix
        self.inputs: list[Tensor] = []
        self.refused: list[Tensor] = []
        self.is_exact = True
        self.ties: dict[str, Tensor] = {}
        self.parts: list[Part] = []
        self._blocks: list[_Block] = []
        self._known: dict[bytes, Any] = {}
        self._small_constants: dict[str, TensorProto] = {}
        self._functions: dict[tuple[str, str], Any] = {}
        self._versions = {"": opset, ML: ML_OPSET}

    def add_input(self, name: str, dtype: Any, shape: tuple[Any, ...]) -> Tensor:
        """Declare an input that has any number of rows of this shape."""
        self.inputs.append(Tensor(self, name, np.dtype(dtype), (None, *shape[1:])))
        return self.inputs[-1]

    def constant(self, value: Any) -> Tensor:
        """Store an array. Python's floats become float64, and its integers int64."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value)
        array = array.astype(object) if array.dtype.kind in "UT" else array
        stored = numpy_helper.from_array(array)
        if (key := _digest(stored)) not in self._known:
            stored.name = name = self._new_name("constant")
            self._blocks.append(_Block([], [name], [], [stored]))
            self._known[key] = Tensor(self, name, array.dtype, array.shape)
            if array.size <= 16:
                self._small_constants[name] = stored
        return self._known[key]

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.outputs(1, operator, *inputs, **attributes)[0]

    def outputs(
        self,
        n_outputs: int,
        operator: str,
        *inputs: Any,
        domain: str = "",
        shape: tuple[Any, ...] | None = None,
        **attributes: Any,
    ) -> list[Tensor]:
        """Add a node. Inputs that are no tensors become constants.

        ONNX infers the outputs' types. `shape` is for where it cannot infer theirs.
        """
        tensors = [self.constant(value) for value in inputs]
        reads = [tensor.name for tensor in tensors]
        node = helper.make_node(operator, reads, [], domain=domain)
        node.attribute.extend(_attribute(*item) for item in attributes.items())
        if (key := _digest(node)) in self._known:
            return self._known[key]
        node.name = self._new_name(operator)
        node.output.extend(f"{node.name}:{i}" for i in range(n_outputs))
        # onnx 1.16 infers nothing for LessOrEqual, whose types are those of Less.
        like = operator.removesuffix("OrEqual")
        types = shape_inference.infer_node_outputs(
            defs.get_schema(like, self._versions[domain], domain),
            node,
            {tensor.name: _declare(tensor.name, tensor).type for tensor in tensors},
            {k: self._small_constants[k] for k in reads if k in self._small_constants},
        )
        self._blocks.append(_Block(reads, list(node.output), [node], []))
        self._known[key] = [self._read(k, types[k], shape) for k in node.output]
        return self._known[key]

    def inline(
        self, model: ModelProto, inputs: list[Tensor], shape: tuple[Any, ...]
    ) -> Tensor:
        """Copy in a model whose one output has this shape, and return that output."""
        other = compose.add_prefix_graph(model.graph, self._new_name("model") + "/")
        links = [
            helper.make_node("Identity", [source.name], [target.name])
            for source, target in zip(inputs, other.input, strict=True)
        ]
        (output,), reads = other.output, [tensor.name for tensor in inputs]
        nodes, constants = [*links, *other.node], list(other.initializer)
        self._blocks.append(_Block(reads, [output.name], nodes, constants))
        self._functions |= {(f.domain, f.name): f for f in model.functions}
        for entry in model.opset_import:
            self._versions.setdefault(entry.domain, entry.version)
        return self._read(output.name, output.type, shape)

    def refuse(self, mask: Tensor) -> None:
        """Make NaN the result of each row in which the mask has a true entry."""
        axes = tuple(range(1, mask.ndim))
        self.refused.append(mask.any(axis=axes) if axes else mask)

    def to_model(self, name: str, outputs: dict[str, Tensor]) -> ModelProto:
        """Return a model with all the inputs, and these outputs."""
        needed, blocks = {tensor.name for tensor in outputs.values()}, []
        for block in reversed(self._blocks):
            if needed.intersection(block.writes):
                needed.update(block.reads)
                blocks.append(block)
        links = [
            helper.make_node("Identity", [t.name], [k]) for k, t in outputs.items()
        ]
        graph = helper.make_graph(
            [node for block in reversed(blocks) for node in block.nodes] + links,
            name,
            [_declare(tensor.name, tensor) for tensor in self.inputs],
            [_declare(*item) for item in outputs.items()],
            [constant for block in blocks for constant in block.constants],
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid(*v) for v in self._versions.items()],
            functions=list(self._functions.values()),
            ir_version=_IR_VERSION,
            producer_name="skcredal",
        )

    def _new_name(self, stem: str) -> str:
        return f"{self._prefix}/{stem}_{len(self._blocks)}"

    def _read(self, name: str, kind: TypeProto, shape: tuple | None) -> Tensor:
        found = kind.tensor_type
        if shape is None:
            sizes = found.shape.dim
            shape = (
                *(d.dim_value if d.HasField("dim_value") else None for d in sizes),
            )
        dtype = helper.tensor_dtype_to_np_dtype(found.elem_type)
        return Tensor(self, name, np.dtype(dtype), shape)


def _onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declare(name: str, tensor: Tensor) -> Any:
    return helper.make_tensor_value_info(name, _onnx_type(tensor.dtype), tensor.shape)


def _digest(message: Any) -> bytes:
    return hashlib.sha256(message.SerializeToString()).digest()


def _attribute(name: str, value: Any) -> AttributeProto:
    """Make an attribute. Arrays skip ONNX's check of each entry, which is slow."""
    if not isinstance(value, np.ndarray):
        return helper.make_attribute(name, value)
    if name.endswith("tensor"):
        return helper.make_attribute(name, numpy_helper.from_array(value))
    field = {"S": "strings", "O": "strings", "f": "floats"}.get(
        value.dtype.kind, "ints"
    )
    kind = getattr(AttributeProto, field.upper())
    return AttributeProto(name=name, type=kind, **{field: value.tolist()})
