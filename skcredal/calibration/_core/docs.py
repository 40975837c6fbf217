"""The parts of docstrings that the calibrators share."""

from ..._utils.docs import FEATURES, docstring_filler

PARTS = {
    "estimator": """\
estimator : classifier, "logits" or "probabilities"
    Where the scores come from. A classifier is scored out of fold by `cv`, and the
    map keeps its ranking. A
    :class:`~sklearn.frozen.FrozenEstimator` is scored once.
    With a string, `X` holds the scores themselves: shape (n_samples, n_classes), or
    (n_samples,) for the second of two classes. A frame's columns are read by name
    if they are named after the classes.""",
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
    How a classifier's held-out scores are made. An integer deals runs of
    consecutive rows to so many folds, and keeps `groups` and other related rows
    together. ``"in_sample"`` chains this calibrator after another calibrator of
    precomputed scores without folds, which is faster, and sound if that one has few
    parameters.
ensemble : bool, default=True
    Whether to keep the classifiers of the folds and combine their calibrated
    predictions, which is more accurate. False refits one classifier on all rows,
    which predicts faster. With a frozen classifier or precomputed scores it changes
    nothing.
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
    The classifier without calibration, unless the scores are precomputed. With
    `ensemble`, it is the plain mean of `estimators_`, and can only predict.
estimators_ : list of classifiers
    With `ensemble`, the classifier of each fold. The prediction is the softmax of
    their mean calibrated log-probability.
"""
    + FEATURES,
}

fill_docstring = docstring_filler(PARTS)
