"""Loading the maps that ``to_json`` wrote."""

import json
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._utils.sklearn_compat import check_parameters
from .._utils.validation import check_class_names
from ._core.base import BaseCalibrator
from ._core.export import CLASSES, FORMAT, INPUT_TYPES, VERSION, digest, is_fitted_name
from ._core.reader import ScoreReader
from ._core.scores import Scores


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
    model = CLASSES[encoded["class"]](_decode(encoded["estimator"]), **params)
    check_parameters(model)
    if "fitted" not in encoded:
        return model
    columns = check_class_names(_decode(encoded["columns"]), "columns")
    fields: dict[str, Any] = {
        key: kind(encoded["input"][key]) for key, kind in INPUT_TYPES.items()
    }
    method = None if isinstance(model.estimator, str) else "predict_proba"
    model._reader_ = ScoreReader(method, columns, **fields)
    model.classes_, model.n_features_in_ = np.sort(columns), len(columns)
    if isinstance(model.estimator, str):
        model.classes = columns.tolist()
    else:
        check_is_fitted(model.estimator)
        model.estimator_ = model.estimator
    if "feature_names" in encoded:
        model.feature_names_in_ = np.array(encoded["feature_names"], dtype=object)
    for name, value in encoded["fitted"].items():
        if not is_fitted_name(name):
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
        if "class" in node and str(node["class"]) not in CLASSES:
            raise ValueError(
                f"The JSON names the unknown class {node['class']!r}. Known are "
                f"{sorted(CLASSES)}; a newer skcredal may have it."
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
        if document.get("sha256") not in (None, digest(encoded)):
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
