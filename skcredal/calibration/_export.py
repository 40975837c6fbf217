"""Fitted calibration maps as JSON. The format is described in doc/saving.md."""

import hashlib
import json
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._sklearn_compat import check_parameters
from .._validation import check_class_names
from ._base import BaseCalibrator
from ._scores import Scores
from ._uncalibrated import Uncalibrated

FORMAT = "skcredal.calibrator"
VERSION = 1

# These say how scores were made, which an exported map no longer does.
_FIT_ONLY = ("estimator", "classes", "cv", "response_method", "n_jobs")
_REBUILT = ("classes_", "estimator_", "n_features_in_", "feature_names_in_")
_DTYPES = {"f": "float", "i": "int", "u": "int", "b": "bool", "U": "str", "O": "str"}
_INPUT_TYPES = {
    "is_logits": bool,
    "tolerance": float,
    "log_floor": float,
    "add_floor": bool,
}


def _known_classes() -> dict[str, type[BaseCalibrator]]:
    from .. import calibration

    public = (getattr(calibration, name) for name in calibration.__all__)
    return {c.__name__: c for c in (Uncalibrated, *public) if isinstance(c, type)}


def _is_fitted_name(name: str) -> bool:
    return (
        name.isidentifier()
        and name[0] != "_"
        and name[-1] == "_"
        and name not in _REBUILT
    )


def _encode(value: Any) -> Any:
    if isinstance(value, BaseCalibrator):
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


def _encode_calibrator(model: BaseCalibrator) -> dict[str, Any]:
    name = type(model).__name__
    if _known_classes().get(name) is not type(model):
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
        spec = model._input_
        encoded["input"] = {key: kind(spec[key]) for key, kind in _INPUT_TYPES.items()}
        encoded["columns"] = _encode(spec["columns"])
        encoded["fitted"] = {
            k: _encode(v) for k, v in vars(model).items() if _is_fitted_name(k)
        }
        if isinstance(source, str) and hasattr(model, "feature_names_in_"):
            encoded["feature_names"] = model.feature_names_in_.tolist()
        if not isinstance(source, BaseCalibrator):
            source = "logits" if spec["is_logits"] else "probabilities"
    elif isinstance(model.cv, int | str):
        encoded["params"]["cv"] = model.cv
    encoded["estimator"] = _encode(source)
    return encoded


def _digest(calibrator: Any) -> str:
    """Hash the content, whatever the spacing, key order or spelling of numbers."""
    plain = json.loads(json.dumps(calibrator), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def to_json(model: BaseCalibrator) -> str:
    """Write a fitted calibrator's map."""
    check_is_fitted(model)
    calibrator = _encode_calibrator(model)
    head = {"format": FORMAT, "version": VERSION, "sha256": _digest(calibrator)}
    return json.dumps(head | {"calibrator": calibrator}, allow_nan=False)


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "calibrator" in value:
        return _decode_calibrator(value["calibrator"])
    if "array" in value:
        dtype = {"float": np.float64, "int": np.int64, "bool": np.bool_, "str": np.str_}
        flat: np.ndarray = np.array(_decode(value["array"]), dtype[value["dtype"]])
        return flat.reshape(value["shape"])
    if "items" in value:
        return {key: _decode(item) for key, item in value["items"]}
    return float(value["float"])


def _decode_calibrator(encoded: dict[str, Any]) -> BaseCalibrator:
    params = {name: _decode(value) for name, value in encoded["params"].items()}
    model = _known_classes()[encoded["class"]](_decode(encoded["estimator"]), **params)
    check_parameters(model)
    if "fitted" not in encoded:
        return model
    columns = check_class_names(_decode(encoded["columns"]), "columns")
    model._input_ = {
        key: kind(encoded["input"][key]) for key, kind in _INPUT_TYPES.items()
    }
    model._input_ |= {"columns": columns, "method": None}
    model.classes_, model.n_features_in_ = np.sort(columns), len(columns)
    if isinstance(model.estimator, str):
        model.classes = columns.tolist()
    else:
        check_is_fitted(model.estimator)
        model.estimator_, model._input_["method"] = model.estimator, "predict_proba"
    if "feature_names" in encoded:
        model.feature_names_in_ = np.array(encoded["feature_names"], dtype=object)
    for name, value in encoded["fitted"].items():
        if not _is_fitted_name(name):
            raise ValueError(f"{name!r} is not a fitted attribute")
        setattr(model, name, _decode(value))
    _probe(model)
    return model


def _probe(model: BaseCalibrator) -> None:
    """Check that the map turns mild and extreme scores into distributions."""
    pattern = np.linspace(-1, 1, len(model.classes_))
    logits = np.outer([0, 1, -1, 5, -5, 500, -500], pattern)
    with np.errstate(all="ignore"):
        proba = model._apply_map(Scores(logits, is_logits=True))
    if (
        proba.shape != logits.shape
        or proba.min() < 0
        or not np.allclose(proba.sum(axis=1), 1)
    ):
        raise ValueError("its map does not give probabilities")


def _check_class_names(node: Any) -> None:
    """Refuse a class that this version lacks, wherever the document names it."""
    if isinstance(node, dict):
        if "class" in node and str(node["class"]) not in _known_classes():
            raise ValueError(
                f"The JSON names the unknown class {node['class']!r}. Known are "
                f"{sorted(_known_classes())}; a newer skcredal may have it."
            )
        node = [value for key, value in node.items() if key != "array"]
    for child in node if isinstance(node, list) else ():
        _check_class_names(child)


def from_json(text: str | bytes) -> BaseCalibrator:
    """Load a calibration map that ``to_json`` wrote.

    Nothing in the text is executed or imported, so unlike a pickle it can come from
    a source that you do not control.

    Parameters
    ----------
    text : str or bytes
        The JSON itself, not a file name.

    Returns
    -------
    calibrator
        A fitted calibrator of precomputed scores. If the original wrapped a
        classifier, pass this one the output of that classifier's response method;
        its `estimator` says whether that is ``"logits"`` or ``"probabilities"``.

    Examples
    --------
    >>> from skcredal.calibration import TemperatureScaling, from_json
    >>> model = TemperatureScaling("logits").fit([2.0, 2.0, 2.0, -2.0], [1, 1, 0, 0])
    >>> from_json(model.to_json()).temperature_ == model.temperature_
    True
    """
    if not isinstance(text, str | bytes):
        raise TypeError(
            f"text must be the JSON as str or bytes, got {type(text).__name__}. For a "
            "file, pass path.read_bytes()."
        )
    try:
        document = json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text
        )
        is_ours = isinstance(document, dict) and document.get("format") == FORMAT
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"The text is cut short or is not valid JSON ({error}). Pass all that "
            "to_json returned, not a file name."
        ) from None
    if not is_ours:
        raise ValueError(
            f'This JSON is not from to_json: it lacks "format": "{FORMAT}".'
        )
    version = document.get("version")
    if version != VERSION or isinstance(version, bool):
        raise ValueError(
            f"The JSON has format version {version!r}, but this skcredal reads version "
            f"{VERSION}. If it is newer, upgrade skcredal."
        )
    try:
        encoded = document["calibrator"]
        _check_class_names(encoded)
        if document.get("sha256") not in (None, _digest(encoded)):
            raise ValueError("its content does not match its sha256 checksum")
        model = _decode_calibrator(encoded)
        check_is_fitted(model)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(
            f"The JSON cannot be loaded: {type(error).__name__}: {error}. It was "
            "damaged or edited; export the calibrator again."
        ) from None
    return model
