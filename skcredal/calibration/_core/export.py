"""Writing fitted maps as JSON. The format is described in doc/saving.md."""

import hashlib
import json
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

FORMAT = "skcredal.calibrator"
VERSION = 1

# These say how scores were made, which an exported map no longer does.
_FIT_ONLY = ("estimator", "classes", "cv", "ensemble", "response_method", "n_jobs")
_REBUILT = ("classes_", "estimator_", "n_features_in_", "feature_names_in_")
_DTYPES = {"f": "float", "i": "int", "u": "int", "b": "bool", "U": "str", "O": "str"}
INPUT_TYPES = {
    "is_logits": bool,
    "tolerance": float,
    "log_floor": float,
    "add_floor": bool,
}


CLASSES: dict[str, type[Any]] = {}
"""The calibrators that JSON may name. Each registers itself when it is defined."""


class ExportMixin:
    """Give a calibrator `to_json`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        package = cls.__module__.rpartition(".")[0]
        if package == "skcredal.calibration" and not cls.__name__.startswith("_"):
            CLASSES[cls.__name__] = cls

    def to_json(self) -> str:
        """Export the fitted map, without the classifier.

        Returns
        -------
        str
            Versioned JSON for :func:`skcredal.calibration.from_json`. A chain of
            calibrators is exported whole.
        """
        check_is_fitted(self)
        calibrator = _encode_calibrator(self)
        head = {"format": FORMAT, "version": VERSION, "sha256": digest(calibrator)}
        return json.dumps(head | {"calibrator": calibrator}, allow_nan=False)


def is_fitted_name(name: str) -> bool:
    return (
        name.isidentifier()
        and name[0] != "_"
        and name[-1] == "_"
        and name not in _REBUILT
    )


def _encode(value: Any) -> Any:
    if isinstance(value, ExportMixin):
        return {"calibrator": _encode_calibrator(value)}
    if isinstance(value, np.ndarray):
        data = value.ravel().tolist()
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            data = [_encode(number) for number in data]
        return {
            "array": data,
            "dtype": _DTYPES[value.dtype.kind],
            "shape": list(value.shape),
        }
    if isinstance(value, dict):
        return {"items": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple | range):
        return [_encode(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    # A random generator or a scorer has done its work in fit.
    return value if isinstance(value, bool | int | float | str) else None


def _encode_calibrator(model: Any) -> dict[str, Any]:
    name = type(model).__name__
    if CLASSES.get(name) is not type(model):
        raise TypeError(
            f"{name} is not one of skcredal's calibrators. Pickle it instead."
        )
    params = model.get_params(deep=False).items()
    encoded: dict[str, Any] = {
        "class": name,
        "params": {
            k: _encode(v) for k, v in params if k not in _FIT_ONLY and not callable(v)
        },
    }
    is_fitted = hasattr(model, "classes_")
    source = getattr(model, "estimator_", model.estimator)
    while isinstance(source, FrozenEstimator):
        source = source.estimator
    if is_fitted:
        spec = vars(model._reader_)
        encoded["input"] = {key: kind(spec[key]) for key, kind in INPUT_TYPES.items()}
        encoded["columns"] = _encode(spec["columns"])
        encoded["fitted"] = {
            k: _encode(v) for k, v in vars(model).items() if is_fitted_name(k)
        }
        if isinstance(source, str) and hasattr(model, "feature_names_in_"):
            encoded["feature_names"] = model.feature_names_in_.tolist()
        if not isinstance(source, ExportMixin):
            source = "logits" if spec["is_logits"] else "probabilities"
    elif isinstance(model.cv, int | str):
        encoded["params"]["cv"] = model.cv
    encoded["estimator"] = _encode(source)
    return encoded


def digest(calibrator: Any) -> str:
    """Hash the content, whatever the spacing, key order or spelling of numbers."""
    plain = json.loads(json.dumps(calibrator), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()
