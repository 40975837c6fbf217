"""The one place where an estimator's method is turned into nodes.

A converter is registered for a class, and serves its subclasses too. It takes a fitted
estimator, the name of a method and `Rows`, and returns that method's result:

- for ``"transform"``, a list of `Column`;
- for ``"predict"``, each row's position in `classes_`, of shape (n_rows,);
- for any other method, a tensor of the shape that the method's result has in Python.

It may return NotImplemented, which leaves the estimator to skl2onnx.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._meta.unwrap import take_apart
from ._graph import Part, Tensor, cannot_export
from ._inputs import Rows, join_columns

Converter = Callable[[Any, str, Rows], Any]
_CONVERTERS: dict[Any, Converter] = {}


def converts(*classes: type | str) -> Callable[[Converter], Converter]:
    """Register a converter. A class of an optional package is ``"package.Name"``."""

    def register(converter: Converter) -> Converter:
        _CONVERTERS.update(dict.fromkeys(classes, converter))
        return converter

    return register


def _convert(model: Any, method: str, rows: Rows) -> Any:
    """Call the converter of the nearest base class that has a result."""
    for cls in type(model).__mro__:
        name = f"{cls.__module__.partition('.')[0]}.{cls.__name__}"
        converter = _CONVERTERS.get(cls) or _CONVERTERS.get(name)
        if (
            converter
            and (result := converter(model, method, rows)) is not NotImplemented
        ):
            return result
    raise cannot_export(model, f"its {method} has no graph.")


def trace(model: Any, method: str, rows: Rows) -> Tensor:
    """Return the result of a fitted classifier's method, with floats as float64.

    The classifier may be skcredal's or another library's, and may be inside pipelines,
    searches and frozen estimators. Asking twice costs nothing.
    """
    transformers, model = take_apart(model)
    for step in transformers:
        rows = transform(step, rows)
    if (key := (id(model), method)) not in rows.results:
        result = _convert(model, method, rows)
        if result.dtype.kind == "f":
            result, function = result.astype(np.float64), getattr(model, method)
            part = Part(model, result, lambda X: function(rows.replay(X)))
            rows.graph.parts.append(part)
        # Holding the model keeps its id from being used again.
        rows.results[key] = result, model
    return rows.results[key][0]


def transform(model: Any, rows: Rows) -> Rows:
    """Return the rows that a fitted transformer makes."""
    if (key := (id(model), "transform")) not in rows.results:
        result = rows.then(_convert(model, "transform", rows), model.transform)
        if result.columns and not any(column.is_text for column in result.columns):
            tensor = join_columns(result.columns)
            rows.graph.parts.append(Part(model, tensor, result.replay))
        rows.results[key] = result, model
    return rows.results[key][0]
