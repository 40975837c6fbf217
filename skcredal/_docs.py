"""The parts of docstrings that many estimators, metrics or displays share."""

from textwrap import indent
from typing import TypeVar

_FEATURES = """\
n_features_in_ : int
    The number of columns of `X` in `fit`, where that is known.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if they had string names."""

_PARTS = {
    "estimator": """\
estimator : classifier, "logits" or "probabilities"
    Where the scores come from. A classifier is scored out of fold by `cv` and then
    refitted on all rows. A :class:`~sklearn.frozen.FrozenEstimator` is scored once.
    With a string, `X` holds the scores themselves: shape (n_samples, n_classes), or
    (n_samples,) for the second of two classes.""",
    "shared": """\
shared : bool, default=False
    Whether all classes share one map, which needs far fewer rows than one map for
    each. Two classes always have one map.""",
    "scaler": """\
scaler : calibrator on "logits", default=None
    If given, a bin's output is the mean of its members' probabilities after this
    calibrator, which varies less than their rate of positives.""",
    "common": """\
cv : int, splitter, iterable of splits or "in_sample", default=5
    How a classifier's held-out scores are made. An integer means stratified folds,
    which keep `groups` together if `fit` gets them. ``"in_sample"`` chains this
    calibrator after another calibrator of precomputed scores without folds, which
    is faster, and sound if that one has few parameters.
classes : array-like of shape (n_classes,), default=None
    The class of each column of precomputed scores. Needed when `y` lacks a class
    or the columns are not in sorted order.
response_method : {"auto", "decision_function", "predict_proba"}, default="auto"
    The classifier's method to calibrate; ``"auto"`` takes the first that it has.
n_jobs : int, default=None
    The number of joblib workers for the folds.""",
    "map_index": """\
map_index_ : ndarray of shape (n_classes,) or (1,)
    The map of each class; of two classes, only the second has one.""",
    "attributes": """\
classes_ : ndarray of shape (n_classes,)
    The sorted labels, which is the order of every output's columns.
estimator_ : classifier
    The fitted classifier, unless the scores are precomputed.
"""
    + _FEATURES,
    "features": _FEATURES,
    "network_options": """\
hidden_layer_sizes : "auto", int or sequence of int, default="auto"
    Widths of the built-in ReLU layers. "auto" is (128, 128), or (256, 256) for
    more than 256 classes. Ignored with `module`.
module : callable or torch.nn.Module, default=None
    Your own backbone. ``module(**module_params)`` must map a batch to features
    of shape ``(batch, width)``; the output layer is added. `X` may then have
    any number of dimensions, and reaches the module as floats, unscaled. An
    instance is copied for each member, with its weights.
module_params : dict, default=None
    Arguments of `module`. `get_params` and `set_params` expose them as
    ``module__<name>``.
max_epochs : "auto" or int, default="auto"
    Length of the training. "auto" goes from 100 epochs for small data down to
    20 for large data, or from 80 to 8 with more than 256 features.
batch_size : "auto" or int, default="auto"
    Largest number of rows in a batch. "auto" is one batch for up to 256 rows,
    then 128, and 256 above 30,000 rows.
learning_rate : "auto" or float, default="auto"
    Adam's first step size, which decays along a cosine unless `callbacks` has
    an ``LRScheduler``. "auto" is 0.01, and 0.003 for the layers of `module`.
early_stopping : "auto" or bool, default="auto"
    Whether each member holds out its own tenth of the rows (2,000 at most).
    If the log loss on those clearly rises, training returns to the best
    weights and ends with a short decay. "auto" is true if `max_epochs` is
    "auto" or a callback monitors a validation score.
batch_norm : bool, default=True
    Whether to normalise the output layer over each batch.
device : str or torch.device, default="auto"
    "cpu", "cuda" or "cuda:<index>". "auto" takes a GPU if there is one.
dtype : {"auto", "float32", "float64"}, default="auto"
    Precision of the networks. "auto" trains in float32, and on the CPU it
    predicts in float64, so that a row's result does not depend on its batch.
    Data of a single batch is float64 throughout. A `module` sees float64 only
    if `X` is float64.
callbacks : list of skorch.callbacks.Callback, default=None
    Callbacks of the skorch nets. ``EarlyStopping`` ends the training; any
    other ``KeyboardInterrupt`` aborts `fit`.
n_jobs : int, default=None
    Number of joblib workers for members with a `module`. Threads of one
    process take turns, since they share torch's random state. The built-in
    members train as one network, on torch's own threads.
verbose : int, default=0
    Whether to show a progress bar.
random_state : int, RandomState instance or None, default=None
    Seeds all the randomness. An int repeats a fit on the same hardware with
    the same number of torch threads. Torch's global state is left as it was.""",
    "network_attributes": """\
history_ : list of dict
    For each epoch, the members' mean ``train_loss``, their log loss on held-out
    rows ``valid_loss`` (with early stopping) and the learning rate ``lr``. It
    loads into a data frame.
nets_ : list of skorch.NeuralNet
    The trained nets: one for all the built-in members, or one for each member
    with a `module`.
device_ : str
    Where the nets are. A model from a GPU unpickles to the CPU if need be.""",
    "uncertainty": """\
uncertainty : str, default="total"
    What ranks the rows. ``"total"``, ``"aleatoric"`` and ``"epistemic"`` are those of
    a credal classifier. For any classifier, ``"entropy"`` is that of its prediction,
    ``"margin"`` is 1 minus the lead of its top class, and ``"confidence"`` is 1 minus
    its top probability; ``"total"`` then means ``"entropy"``.
measure : str, default="entropy"
    The measure of a credal classifier's ``predict_uncertainty``.""",
    "ax": """\
ax : matplotlib.axes.Axes, default=None
    The axes to draw on; by default those of a new figure.""",
    "display": """\
ax_ : matplotlib.axes.Axes
    The axes.
figure_ : matplotlib.figure.Figure
    Their figure.""",
    "predictions": """\
y_true : array-like of shape (n_samples,)
    The labels.
y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
    The probabilities; one column is the second of two classes.""",
    "labels": """\
labels : array-like of shape (n_classes,), default=None
    The class of each column, in the order given. By default, the sorted labels of
    `y_true`, which must then hold every class.
sample_weight : array-like of shape (n_samples,), default=None
    How many times each row counts.""",
    "bins": """\
n_bins : int, default=15
    The number of bins. A bin holds its upper edge.
strategy : {"uniform", "quantile", "unique"}, default="uniform"
    Bins of equal width, of equal mass, or one for each distinct value, which is exact
    for the ``predict_one_vs_rest`` of a binning calibrator.""",
    "norm": """\
norm : {"l1", "l2"}, default="l1"
    The mean of the bins' gaps, or their root mean square.
debias : bool, default=False
    Whether to take the bins' sampling variance out of the L2 error, as in Kumar,
    Liang and Ma, "Verified uncertainty calibration", NeurIPS 2019.""",
    "check_sum": """\
check_sum : bool, default=True
    If False, rows need not sum to 1 and are used as they are.""",
    "resamples": """\
n_resamples : int, default=999
    The number of draws.
random_state : int, RandomState instance or None, default=None
    The seed of the draws.""",
}

Documented = TypeVar("Documented")


def fill_docstring(target: Documented) -> Documented:
    """Replace each ``%(part)s`` line in a docstring by the shared text."""
    lines = []
    for line in (target.__doc__ or "").splitlines():
        key = line.strip()
        if key.startswith("%(") and key.endswith(")s"):
            line = indent(_PARTS[key[2:-2]], line[: line.index("%")])
        lines.append(line)
    target.__doc__ = "\n".join(lines)
    return target
