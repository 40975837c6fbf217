"""Arrays, dicts and numbers as JSON that any reader and writer can pass on.

Many JSON tools hold every number as a float64, so they write ``3.0`` for 3 or 3 for
``3.0``, drop the sign of -0.0, and round integers above 2**53.
"""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LARGEST_EXACT = 2**53
# The types that each dtype is written from, and the JSON types it is read from.
_WRITTEN: dict[str, Any] = {
    "str": str,
    "bool": bool,
    "int": Integral,
    "float": (Integral, float),
}
_READ: dict[str, set[type]] = {
    "str": {str},
    "bool": {bool},
    "int": {int, float},
    "float": {int, float},
}


def as_integer_if_whole(value: Any) -> Any:
    """Turn a float that stands for exactly one integer into it; keep all else."""
    is_exact = (
        isinstance(value, float | np.floating) and abs(float(value)) <= _LARGEST_EXACT
    )
    return int(value) if is_exact and value == int(value) else value


def encode_value(value: Any, encode_other: Callable[[Any], Any]) -> Any:
    """Return a value as JSON types; `encode_other` is given what has no form here."""
    if isinstance(value, np.ndarray):
        return encode_array(value)
    if isinstance(value, dict):
        return {"items": encode_value(list(value.items()), encode_other)}
    if isinstance(value, list | tuple):
        return [encode_value(item, encode_other) for item in value]
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Integral):
        whole = int(value)
        return whole if abs(whole) < _LARGEST_EXACT else {"int": str(whole)}
    if isinstance(value, Real):
        number = float(value) + 0.0
        return number if np.isfinite(number) else {"float": repr(number)}
    return encode_other(value)


def encode_array(array: NDArray) -> dict[str, Any]:
    """Return an array of numbers, booleans or strings as a JSON object."""
    if array.dtype.kind == "f" and array.itemsize <= 8 and np.isfinite(array).all():
        dtype, data = "float", (array.ravel() + 0.0).tolist()
    else:
        data = [v.item() if isinstance(v, np.generic) else v for v in array.ravel()]
        fitting = (
            name
            for name, types in _WRITTEN.items()
            if all(isinstance(item, types) for item in data)
        )
        # NumPy hands out dates and durations in nanoseconds as integers.
        dtype = "" if array.dtype.kind in "mM" else next(fitting, "")
        if not dtype:
            names = sorted({type(item).__name__ for item in array.ravel()})
            raise TypeError(
                f"JSON cannot hold labels of type {' and '.join(names)}. Fit with "
                "labels that are strings, integers or booleans, or use a pickle."
            )
        data = encode_value(data, repr)
    return {"array": data, "dtype": dtype, "shape": list(array.shape)}


def decode_value(value: Any, decode_other: Callable[[dict[str, Any]], Any]) -> Any:
    """Undo `encode_value`. A number without a type of its own becomes a float."""
    if isinstance(value, list):
        return [decode_value(item, decode_other) for item in value]
    if not isinstance(value, dict):
        return float(value) if type(value) is int else value
    if "array" in value:
        return _decode_array(value["array"], value["dtype"], value["shape"])
    if "items" in value:
        return dict(decode_value(value["items"], decode_other))
    if "int" in value:
        return int(value["int"], 10)
    if "float" in value:
        return {"nan": np.nan, "inf": np.inf, "-inf": -np.inf}[value["float"]]
    return decode_other(value)


def _decode_array(data: list[Any], dtype: str, shape: list[Any]) -> NDArray:
    types = set(map(type, data))
    if not isinstance(data, list) or not types <= _READ[dtype] | {dict}:
        raise ValueError(f"an array of {dtype} holds values of another type")
    if dtype == "int":
        data = [_integer(item) for item in data]
        array = np.array(data, np.int64 if max(data, default=0) < 2**63 else np.uint64)
    elif dict in types:
        if dtype != "float":
            raise ValueError(f"an array of {dtype} holds values of another type")
        array = np.array(decode_value(data, _refuse), np.float64)
    else:
        # NumPy's own strings would drop trailing null characters.
        has_null = dtype == "str" and any(item.endswith("\0") for item in data)
        array = np.array(data, object if has_null else dtype)
    return array.reshape([_integer(size) for size in shape])


def _integer(value: Any) -> int:
    if isinstance(value, dict):
        return int(value["int"], 10)
    if type(whole := as_integer_if_whole(value)) is int:
        return whole
    raise ValueError(f"{value!r} stands where an exact integer belongs")


def _refuse(value: Any) -> None:
    raise ValueError("an array of float holds values of another type")
