"""Decisions through pipelines, searches and frozen estimators."""

from typing import Any

from numpy.typing import ArrayLike, NDArray

from .._meta.source import ScoreClassifier
from .._meta.unwrap import call_inner
from .._utils.sklearn_compat import StrOptions, validate_params
from .._utils.validation import column_names
from ..credal._predict import RULES, cheapest_actions


def predict_abstain(model: Any, X: Any) -> NDArray:
    """Predict abstention through pipelines, searches and frozen estimators.

    Parameters
    ----------
    model : estimator
        A fitted :class:`AbstainingClassifier`, inside any nesting of those wrappers.
    X : array-like of shape (n_samples, ...)
        Input for `model`.

    Returns
    -------
    ndarray of shape (n_samples,)
        True where the classifier declines to answer.
    """
    remedy = "Wrap it in AbstainingClassifier."
    return call_inner(model, "predict_abstain", X, remedy=remedy)


@validate_params(
    {"rule": [StrOptions(set(RULES))]},
    prefer_skip_nested_validation=True,
)
def predict_action(
    model: Any, X: Any, costs: ArrayLike, *, rule: str = "expected"
) -> NDArray:
    """Choose the cheapest action for each row.

    Parameters
    ----------
    model : classifier, "logits" or "probabilities"
        A fitted classifier with probabilities, inside any pipelines, searches and
        frozen estimators. The choice is as good as their calibration.
    X : array-like of shape (n_samples, ...)
        Input for `model`. With a string, the scores themselves: a column for each
        column of `costs`, or one for the second of two classes.
    costs : array-like of shape (n_actions, n_classes)
        ``costs[a, k]`` is the cost of action ``a`` when the class is
        ``model.classes_[k]``; a gain is negative. There may be more actions than
        classes, such as asking a person. Columns of a frame that are named after the
        classes are read by name. Infinity forbids an action wherever that class is
        possible; if that leaves none, the one least likely to cost infinity is taken.
    rule : {"expected", "maximin", "maximax"}, default="expected"
        ``"expected"`` takes the smallest expected cost, which is the cheapest rule
        on rows like the training rows. For a credal classifier, ``"maximin"`` takes
        the smallest worst case over the credal set, which pays where unfamiliar rows
        turn up and one action is safe, and ``"maximax"`` the smallest best case.

    Returns
    -------
    ndarray of shape (n_samples,)
        The index of the action; of equally cheap ones, the first.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skcredal import predict_action
    >>> model = LogisticRegression().fit([[0.0], [10.0]], ["ham", "spam"])
    >>> deliver, delete, ask = [0, 2], [20, 0], [0.5, 0.5]
    >>> predict_action(model, [[0.0], [6.0], [12.0]], [deliver, delete, ask])
    array([0, 2, 1])
    """
    if isinstance(model, str):
        names = column_names(X)
        is_named = names and sorted(names) == sorted(column_names(costs) or ())
        model = ScoreClassifier(model, names if is_named else None).fit(X)
    return cheapest_actions(model, X, costs, rule)
