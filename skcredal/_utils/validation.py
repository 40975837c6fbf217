"""Checks of labels, weights and arrays that every estimator and metric shares."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from .sklearn_compat import check_parameters, num_samples
from .warnings import warn, without_repeats

Fit = TypeVar("Fit", bound=Callable[..., Any])


def atomic_fit(fit: Fit) -> Fit:
    """Make `fit` check its parameters, start afresh, and undo itself if it fails."""

    @functools.wraps(fit)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        check_parameters(self)
        state = vars(self)
        before = state.copy()
        for name in before:
            if name.endswith("_") and not name.startswith("__"):
                del state[name]
        try:
            with without_repeats():
                return fit(self, *args, **kwargs)
        except BaseException:
            state.clear()
            state.update(before)
            raise

    return cast(Fit, wrapper)


def to_numpy(x: Any) -> Any:
    """Turn tensors into arrays and half floats into float32; pass the rest on.

    Data frames stay as they are, so that their column names reach scikit-learn,
    whose `check_array` also reads nullable columns.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        x = x.detach().cpu()
        if x.is_floating_point() and x.element_size() < 4:
            x = x.float()
        return x.numpy()
    if isinstance(x, np.ndarray) and x.dtype == np.float16:
        return x.astype(np.float32)
    return x


def to_float_array(x: Any, name: str) -> NDArray:
    """Read numbers of any container as float32 or float64, with NaN if missing."""
    x = to_numpy(x)
    # For one row, check_array would be a large part of a prediction's time.
    if type(x) is np.ndarray and x.dtype in (np.float64, np.float32) and x.ndim:
        return x
    if np.isscalar(x) or x is None:
        raise ValueError(f"{name} must be an array, got {x!r}.")
    array = check_array(
        x,
        dtype=[np.float64, np.float32, np.float16],
        ensure_2d=False,
        allow_nd=True,
        ensure_all_finite=False,
        ensure_min_samples=0,
        ensure_min_features=0,
        input_name=name,
    )
    return to_numpy(array)


def num_rows(X: Any) -> int:
    """Count the rows of an array, frame, list, tensor or sparse matrix."""
    return num_samples(X)


def check_same_length(n_rows: int, other: Any, name: str, of: str = "X") -> None:
    """Refuse empty input, and an `other` that does not have `n_rows` rows."""
    if num_rows(other) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {of} has {n_rows} rows but "
            f"{name} has {num_rows(other)}. Pass one entry for each row."
        )
    if n_rows == 0:
        raise ValueError(f"{of} has 0 rows (0 samples), but at least 1 is required.")


def check_finite_rows(X: Any, name: str) -> None:
    """Refuse NaN and infinity in a dense or sparse array, naming the first row."""
    values = X.data if sparse.issparse(X) else X
    if values.size == 0 or np.isfinite([values.min(), values.max()]).all():
        return
    if sparse.issparse(X):
        entries = X.tocoo()
        row = entries.row[~np.isfinite(entries.data)].min()
    else:
        row = np.argmin(np.isfinite(X).reshape(len(X), -1).all(axis=1))
    raise ValueError(
        f"{name} contains NaN or infinity, first in row {row}. Drop such rows or "
        "fill them in, for example with sklearn.impute.SimpleImputer."
    )


def check_labels(y: Any, name: str = "y", *, warn_on_column: bool = True) -> NDArray:
    """Return class labels as a one-dimensional array, read by position."""
    if y is None:
        raise ValueError(
            f"This requires y to be passed, but the target {name} is None."
        )
    if sparse.issparse(y):
        raise ValueError(
            f"{name} is sparse, as multilabel targets are. Pass 1d labels, or wrap "
            "the estimator in MultiOutputClassifier."
        )
    # NumPy would turn a list's NaN or numbers into text if it also holds strings.
    is_text_list = isinstance(y, list | tuple) and any(isinstance(v, str) for v in y)
    labels = np.asarray(to_numpy(y), dtype=object if is_text_list else None)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = column_or_1d(labels, warn=warn_on_column)
    if labels.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array of class labels, got shape {labels.shape}. "
            "Multilabel and multi-output targets need the estimator wrapped in "
            "MultiOutputClassifier. Turn one-hot rows into labels with argmax(axis=1)."
        )
    if labels.dtype.kind in "OT":
        labels = _from_objects(labels.astype(object, copy=False), name)
        if is_text_list:
            labels = labels.astype(str)
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold class labels.")
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise _missing_label(name, np.argmin(np.isfinite(labels)))
        if (labels != np.round(labels)).any():
            raise ValueError(
                f"Unknown label type: {name} is continuous. Pass class labels, such "
                "as integers or strings."
            )
    return labels


def _missing_label(name: str, row: Any) -> ValueError:
    return ValueError(
        f"{name} has a missing label (NaN, None or infinity), first in row {row}. "
        "Drop the rows that have no label."
    )


def _from_objects(labels: NDArray, name: str) -> NDArray:
    """Keep an array of strings, and unbox one of numbers or booleans."""
    types = set(map(type, labels))
    if all(issubclass(kind, str) for kind in types):
        return labels
    for row, label in enumerate(labels):
        # pandas.NA compares as NA, which is neither True nor False.
        equal = label == label
        if label is None or not (equal is True or equal is np.True_):
            raise _missing_label(name, row)
    unboxed = np.array(labels.tolist())
    if unboxed.dtype.kind not in "biuf":
        raise ValueError(
            f"Unknown label type: {name} holds {sorted(t.__name__ for t in types)}. "
            "Use only strings or only numbers."
        )
    return unboxed


def is_text(labels: NDArray) -> bool:
    """Say whether checked labels are strings rather than numbers."""
    return labels.dtype.kind in "OUST"


def describe_classes(classes: ArrayLike) -> str:
    """List classes for a message: all of a few, or the first few of many."""
    names = np.asarray(classes)
    if len(names) <= 12:
        return str(names.tolist())
    return f"{str(names[:8].tolist())[:-1]}, and {len(names) - 8:,} more]"


def warn_if_numerals(classes: NDArray, option: str) -> None:
    """Warn if sorted classes are numbers stored as text, and out of numeric order.

    Call it where score columns are taken to follow `classes`, because the user did not
    name them with the argument `option`.
    """
    if not is_text(classes):
        return
    try:
        numbers = np.array([float(name) for name in classes])
    except ValueError:
        return
    if len(falls := np.flatnonzero(np.diff(numbers) < 0)):
        first, second = classes[falls[0] : falls[0] + 2].tolist()
        warn(
            f"The labels are numbers stored as text, so {first!r} sorts before "
            f"{second!r}, and the score columns are read in that order. Pass "
            f"`{option}` to name the class of each column, or convert the labels to "
            "numbers."
        )


def label_codes(y: NDArray, classes: NDArray, name: str = "y") -> NDArray[np.intp]:
    """Return the position of each label in `classes`, which may be in any order."""
    is_range = y.dtype.kind == "i" and np.array_equal(classes, np.arange(len(classes)))
    if is_range and len(y) and y.min() >= 0 and y.max() < len(classes):
        return y.astype(np.intp, copy=False)
    if is_text(y) == is_text(classes):
        if y.dtype.kind in "iu" and np.result_type(y, classes).kind == "f":
            # NumPy would search these as floats, which merge labels above 2**53.
            y, classes = y.astype(object), classes.astype(object)
        order = np.argsort(classes)
        found = np.searchsorted(classes[order], y)
        codes = order.take(found, mode="clip")
        unknown = classes[codes] != y
        if not unknown.any():
            return codes
        y = y[unknown]
    raise ValueError(
        f"{name} holds the unknown label {y[:1].tolist()[0]!r}; the known classes "
        f"are {describe_classes(classes)}. Drop those rows, or use scores that cover "
        "every class."
    )


def check_class_names(names: ArrayLike, name: str) -> NDArray:
    """Check a list that names score columns: distinct labels, two or more."""
    classes = check_labels(names, name)
    if len(classes) < 2 or len(np.unique(classes)) != len(classes):
        raise ValueError(
            f"{name} must name two or more classes, each once, got "
            f"{describe_classes(classes)}."
        )
    return classes


def encode_labels(
    y: Any, sample_weight: NDArray | None = None
) -> tuple[NDArray, NDArray[np.intp]]:
    """Return the sorted classes and each row's index among them.

    A row of weight zero counts as dropped: a class that only such rows carry is
    left out, and their code is 0.
    """
    y = check_labels(y)
    kept: Any = slice(None)
    if sample_weight is not None:
        check_same_length(len(y), sample_weight, "sample_weight", of="y")
        kept = sample_weight > 0
    classes = _seen_classes(y[kept])
    codes = np.zeros(len(y), dtype=np.intp)
    codes[kept] = np.searchsorted(classes, y[kept])
    return classes, codes


def sorted_classes(y: NDArray) -> NDArray:
    """Return the distinct labels; small integers are counted, which beats a sort."""
    if y.dtype.kind == "i" and len(y) and y.min() >= 0 and y.max() < len(y):
        return np.flatnonzero(np.bincount(y)).astype(y.dtype)
    return np.unique(y)


def _seen_classes(y: NDArray) -> NDArray:
    classes = sorted_classes(y)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()}, among the rows of positive "
            "weight. Pass rows of at least two classes."
            if len(classes)
            else "y has 0 rows (0 samples), but at least 2 are required."
        )
    return classes


def check_targets(
    X: Any, y: Any, sample_weight: Any
) -> tuple[NDArray, NDArray | None, NDArray]:
    """Check what a wrapper can without reading X: return labels, weights, classes."""
    labels = check_labels(y)
    check_same_length(num_rows(X), labels, "y")
    weight = check_sample_weight(sample_weight, len(labels))
    classes = _seen_classes(labels if weight is None else labels[weight > 0])
    return labels, weight, classes


def check_sample_weight(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """Return the weights for a fit as float64, or None if there are none.

    They are counts of rows. If the positive ones have a mean below 1, as when they
    sum to 1, they are scaled up to that mean.
    """
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = to_float_array(sample_weight, "sample_weight").astype(np.float64)
    if weight.ndim != 1:
        raise ValueError(
            f"sample_weight must be 1d, one weight a row, got shape {weight.shape}."
        )
    check_same_length(n_rows, weight, "sample_weight", of="the data")
    for problem, bad in (
        ("NaN or infinite", ~np.isfinite(weight)),
        ("negative", weight < 0),
    ):
        if bad.any():
            raise ValueError(
                f"sample_weight is {problem} in row {bad.argmax()}. Weights are "
                "counts of rows: use finite values of 0 or more."
            )
    if not weight.any():
        raise ValueError("All weights are zero. Give some rows a positive weight.")
    mean = weight[weight > 0].mean()
    return weight / mean if mean < 1 else weight


def are_counts(weight: NDArray) -> bool:
    """Say whether weights are whole numbers whose sum a float holds exactly."""
    return not (weight % 1).any() and weight.sum() < 2**53


def relative_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
    """Return the weights for a test or a guarantee: the positive ones have mean 1.

    Only their ratios matter there, so no weight adds evidence. None gives ones.
    """
    weight = check_sample_weight(sample_weight, n_rows)
    return np.ones(n_rows) if weight is None else weight / weight[weight > 0].mean()


def column_names(X: Any) -> list[str] | None:
    """Return a data frame's column names as text, or None for any other input."""
    # The `columns` of a pyarrow table are its values.
    for attribute in ("column_names", "columns"):
        if hasattr(type(X), attribute):
            return list(map(str, getattr(X, attribute)))
    return None
