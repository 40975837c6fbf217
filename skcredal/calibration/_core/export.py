"""Writing fitted maps as JSON. The format is described in doc/saving.md."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .json_values import as_integer_if_whole, encode_array, encode_value

FORMAT = "skcredal.calibrator"
VERSION = 2

# These say how scores were made and the fit was run, which no exported map needs.
_FIT_ONLY = (
    "estimator",
    "classes",
    "cv",
    "ensemble",
    "response_method",
    "n_jobs",
    "verbose",
)
_NOT_OF_THE_MAP = (
    "classes_",
    "estimator_",
    "estimators_",
    "n_features_in_",
    "feature_names_in_",
)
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
            calibrators is exported whole, and equal fits give equal text.
        """
        check_is_fitted(self)
        calibrator = _encode_fitted(self, with_intervals=True)
        head = {"format": FORMAT, "version": VERSION, "sha256": digest(calibrator)}
        return json.dumps(
            head | {"calibrator": calibrator}, allow_nan=False, separators=(",", ": ")
        )

    def _exported_attributes(self, with_intervals: bool) -> dict[str, Any]:
        """Return the fitted attributes for JSON; override to leave some out."""
        return {k: v for k, v in vars(self).items() if is_fitted_name(k)}

    def _check_loaded(self) -> None:
        """Raise ValueError if the attributes that JSON gave are no valid map."""


def is_fitted_name(name: str) -> bool:
    """Say whether an attribute of this name is part of a fitted map."""
    return (
        name.isidentifier()
        and name[0] != "_"
        and name[-1] == "_"
        and name not in _NOT_OF_THE_MAP
    )


def _encode_option(value: Any) -> Any:
    """Write an option in one way, whichever container or type of number it came in."""
    if isinstance(value, ExportMixin):
        model: Any = value
        encoded = _encode_class(model)
        if isinstance(model.cv, int | str):
            encoded["params"]["cv"] = model.cv
        return {"calibrator": encoded | {"estimator": _encode_option(model.estimator)}}
    if isinstance(value, dict):
        return {"items": [[key, _encode_option(item)] for key, item in value.items()]}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_encode_option(item) for item in value]
    # A random generator has done its work in fit.
    return encode_value(as_integer_if_whole(value), lambda _: None)


def _encode_class(model: Any) -> dict[str, Any]:
    name = type(model).__name__
    if CLASSES.get(name) is not type(model):
        raise TypeError(
            f"{name} is not one of skcredal's calibrators. Pickle it instead."
        )
    params = {
        key: _encode_option(value)
        for key, value in model.get_params(deep=False).items()
        if key not in _FIT_ONLY and not callable(value)
    }
    return {"class": name, "params": params}


def _encode_member(member: Any) -> dict[str, Any]:
    """Write a calibrator that a fitted attribute holds, for its probabilities alone."""
    return {"calibrator": _encode_fitted(member, with_intervals=False)}


def _encode_fitted(model: Any, with_intervals: bool) -> dict[str, Any]:
    reader = model._reader_
    columns = encode_array(reader.columns)
    encoded = _encode_class(model)
    encoded["input"] = {k: kind(getattr(reader, k)) for k, kind in INPUT_TYPES.items()}
    encoded["columns"] = columns
    fitted = model._exported_attributes(with_intervals)
    encoded["fitted"] = {
        name: encode_value(fitted[name], _encode_member) for name in sorted(fitted)
    }
    if isinstance(model.estimator, str) and hasattr(model, "feature_names_in_"):
        encoded["feature_names"] = model.feature_names_in_.tolist()
    source = (
        None if hasattr(model, "estimators_") else getattr(model, "estimator_", None)
    )
    while isinstance(source, FrozenEstimator):
        source = source.estimator
    # The pooled output of fold models is more than the inner calibrator's map gives.
    if isinstance(source, ExportMixin) and not hasattr(source, "estimators_"):
        encoded["estimator"] = {"calibrator": _encode_fitted(source, with_intervals)}
    else:
        encoded["estimator"] = "logits" if reader.is_logits else "probabilities"
    return encoded


def digest(calibrator: Any) -> str:
    """Hash the content, whatever the spacing, key order or spelling of numbers."""
    plain = json.loads(json.dumps(calibrator), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()
