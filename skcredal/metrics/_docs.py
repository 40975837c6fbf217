"""The parts of docstrings that the metrics share."""

from .._utils.docs import docstring_filler

PARTS = {
    "uncertainty": """\
uncertainty : str, default="total"
    What ranks the rows. ``"total"``, ``"aleatoric"`` and ``"epistemic"`` are those of
    a credal classifier. For any classifier, ``"entropy"`` is that of its prediction,
    ``"margin"`` is 1 minus the lead of its top class, and ``"confidence"`` is 1 minus
    its top probability; ``"total"`` then means ``"entropy"``.
measure : str, default=None
    The measure for ``predict_uncertainty``; by default the classifier's own.""",
    "predictions": """\
y_true : array-like of shape (n_samples,)
    The labels.
y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
    The probabilities; one column is the second of two classes.""",
    "labels": """\
labels : array-like of shape (n_classes,), default=None
    The class of each column, in the order given. By default, the sorted labels of
    `y_true`. Columns that are named after the classes are read by name.
sample_weight : array-like of shape (n_samples,), default=None
    The weight of each row. Only their ratios matter, so they never add evidence.""",
    "groups": """\
groups : array-like of shape (n_samples,), default=None
    What related rows share, such as a customer or a day. The rows of one group count
    as one unit of evidence. By default, evident copies and related neighbours do.""",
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

fill_docstring = docstring_filler(PARTS)
