"""Loading the maps that ``to_json`` wrote."""

import inspect
import json
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._utils.numerics import softmax
from .._utils.probabilities import BASE_TOLERANCE
from .._utils.sklearn_compat import check_parameters
from .._utils.validation import check_class_names
from ._core.base import BaseCalibrator
from ._core.checks import check_numbers
from ._core.export import CLASSES, FORMAT, INPUT_TYPES, VERSION, digest, is_fitted_name
from ._core.json_values import as_integer_if_whole, decode_value
from ._core.reader import ScoreReader

# A chain of this many levels of JSON still predicts far from Python's recursion limit.
_MAX_DEPTH = 100


class _Decoder:
    """Build calibrators from the JSON of one format version."""

    def __init__(self, version: int) -> None:
        self.version = version

    def value(self, encoded: Any) -> Any:
        return decode_value(encoded, lambda node: self.calibrator(node["calibrator"]))

    def calibrator(self, encoded: dict[str, Any]) -> BaseCalibrator:
        cls = CLASSES[encoded["class"]]
        options = inspect.signature(cls).parameters
        params = {}
        for name, value in encoded["params"].items():
            is_float = isinstance(options[name].default, float)
            params[name] = self.value(value) if is_float else _whole(self.value(value))
        model = cls(self.value(encoded["estimator"]), **params)
        check_parameters(model)
        if "fitted" not in encoded:
            return model
        self._set_input(model, encoded)
        for name, value in encoded["fitted"].items():
            if not is_fitted_name(name):
                raise ValueError(f"{name!r} is not a fitted attribute")
            setattr(model, name, self.value(value))
        if self.version < VERSION:
            # Attributes that came later are filled in as they are for old pickles.
            model.__setstate__(model.__getstate__() | {"_state_version": 0})
        model._check_loaded()
        _probe(model)
        return model

    def _set_input(self, model: BaseCalibrator, encoded: dict[str, Any]) -> None:
        """Tell a calibrator what its scores are, and check that their source agrees."""
        columns = self.value(encoded["columns"])
        if not isinstance(columns, np.ndarray) or columns.ndim != 1:
            raise ValueError("columns must be an array with one axis")
        columns = check_class_names(columns, "columns")
        fields = {key: self.value(encoded["input"][key]) for key in INPUT_TYPES}
        for key, kind in INPUT_TYPES.items():
            if not isinstance(fields[key], kind):
                raise ValueError(f"{key} must be a {kind.__name__}")
        check_numbers("log_floor", fields["log_floor"], (), (-1e32, 0))
        source = model.estimator
        if fields["is_logits"] != (source == "logits"):
            raise ValueError("is_logits contradicts the estimator")
        least = 0 if fields["is_logits"] else BASE_TOLERANCE
        check_numbers("tolerance", fields["tolerance"], (), (least, 1e9))
        if isinstance(source, str):
            model.classes = columns.tolist()
        else:
            check_is_fitted(source)
            if source.classes_.tolist() != columns.tolist():
                raise ValueError("columns differs from the inner calibrator's classes")
            model.estimator_ = source
        method = None if isinstance(source, str) else "predict_proba"
        model._reader_ = ScoreReader(method, columns, **fields)
        model.classes_, model.n_features_in_ = np.sort(columns), len(columns)
        if "feature_names" in encoded:
            names = encoded["feature_names"]
            is_text = isinstance(names, list) and set(map(type, names)) == {str}
            if not is_text or max(len(names), 2) != len(columns):
                raise ValueError("feature_names must name each column of scores")
            # Older scikit-learn fits on repeated names, but newer cannot read them.
            if len(set(names)) == len(names):
                model._columns_ = names
                model.feature_names_in_ = np.array(names, dtype=object)


def _whole(value: Any) -> Any:
    """Turn an option's whole numbers into integers."""
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return as_integer_if_whole(value)


def _probe(model: BaseCalibrator) -> None:
    """Check that the map turns mild and extreme scores into distributions."""
    pattern = np.linspace(0, 1, len(model.classes_))
    scales = np.array([0, 1, 5, 500, 4e29])
    logits = np.outer(np.r_[scales, -scales], pattern)
    logits[1, 0] = logits[-1, -1] = -np.inf
    reader = model._reader_
    scores = reader.read(logits if reader.is_logits else softmax(logits))
    with np.errstate(all="raise", under="ignore"):
        proba = model._apply_map(scores)
        if model._has_intervals:
            model._apply_intervals(scores[-2:], proba[-2:])
    if (
        proba.shape != logits.shape
        or proba.min() < 0
        or not np.allclose(proba.sum(axis=1), 1, rtol=0, atol=1e-9)
    ):
        raise ValueError("its map does not give probabilities")


def _check_tree(node: Any, depth: int = 0) -> None:
    """Refuse endless nesting, and a class that this version lacks wherever it is."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
    if isinstance(node, dict):
        if "class" in node and str(node["class"]) not in CLASSES:
            raise ValueError(
                f"The JSON names the unknown class {node['class']!r}. Known are "
                f"{sorted(CLASSES)}; a newer skcredal may have it."
            )
        node = [value for key, value in node.items() if key != "array"]
    for child in node if isinstance(node, list) else ():
        _check_tree(child, depth + 1)


def _parse(text: str | bytes) -> dict[str, Any]:
    """Return the document, if it is ours and of a version that can be read."""
    if not isinstance(text, str | bytes):
        raise TypeError(
            f"text must be the JSON as str or bytes, got {type(text).__name__}. For a "
            "file, pass path.read_bytes()."
        )
    try:
        document = json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text
        )
    except UnicodeDecodeError as error:
        raise ValueError(
            f"The bytes are not UTF-8 text ({error}). Save the file as UTF-8, or "
            "decode it and pass a str."
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"The text is cut short or is not valid JSON ({error}). Pass all that "
            "to_json returned, not a file name."
        ) from None
    if isinstance(document, str):
        raise ValueError(
            "This JSON holds one string, as when the text of to_json is passed through "
            "json.dump. Write that text as it is, or undo the step with json.loads."
        )
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(
            f'This JSON is not from to_json: it lacks "format": "{FORMAT}".'
        )
    version = document.get("version")
    if version not in range(1, VERSION + 1) or isinstance(version, bool):
        raise ValueError(
            f"The JSON has format version {version!r}, but this skcredal reads the "
            f"versions 1 to {VERSION}. If it is newer, upgrade skcredal."
        )
    return document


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
    document = _parse(text)
    try:
        encoded = document["calibrator"]
        _check_tree(encoded)
        if document.get("sha256") not in (None, digest(encoded)):
            raise ValueError(
                "its content does not match its sha256 checksum, which even a rounded "
                'number breaks (remove "sha256" to load it all the same)'
            )
        model = _Decoder(document["version"]).calibrator(encoded)
        check_is_fitted(model)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = str(error).rstrip(".")
        if isinstance(error, KeyError):
            cause = f"the key or name {cause} is missing or unknown"
        raise ValueError(
            f"The JSON cannot be loaded: {cause}. It was damaged or edited; export the "
            "calibrator again."
        ) from None
    return model
