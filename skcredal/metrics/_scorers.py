"""Scorers for model selection that take the classes from the fitted model."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.metadata_routing import MetadataRequest

from .._meta.responses import classifier_proba
from .._meta.unwrap import call_inner
from .._meta.wrapper import check_order_of_columns
from .._utils.numerics import at_labels
from .._utils.validation import check_labels, is_text, relative_weights
from ..credal._decision import check_costs
from ..credal._predict import RULES, cheapest_actions, predict_set
from ._calibration import (
    binary_ece,
    classwise_ece,
    maximum_calibration_error,
    top_label_ece,
)
from ._credal import accuracy_rejection_curve, ood_scores, predict_labels, set_accuracy
from ._inputs import read_columns, read_predictions
from ._ranking import KINDS, MEASURES, uncertainty_of
from ._report import brier_score_of, log_loss_of


def _with_unseen_classes(
    model: Any, table: NDArray, y: NDArray
) -> tuple[NDArray, NDArray]:
    """Add a column of zeros for each label that the training fold lacked."""
    classes = np.asarray(model.classes_)
    # Labels of another type are a mistake, which the metric reports.
    unseen = np.setdiff1d(y, classes) if is_text(y) == is_text(classes) else classes[:0]
    return np.pad(table, ((0, 0), (0, len(unseen)))), np.concatenate([classes, unseen])


def _negated(
    metric: Callable[..., float],
    model: Any,
    X: Any,
    y: NDArray,
    weight: Any,
    **options: Any,
) -> float:
    proba, labels = _with_unseen_classes(model, classifier_proba(model, X), y)
    return -metric(y, proba, labels=labels, sample_weight=weight, **options)


def _loss(
    loss: Callable, y: NDArray, proba: NDArray, labels: NDArray, sample_weight: Any
) -> float:
    return loss(read_predictions(y, proba, labels, sample_weight))


def _set_score(utility: str, model: Any, X: Any, y: NDArray, weight: Any) -> float:
    mask, labels = _with_unseen_classes(model, predict_set(model, X), y)
    return set_accuracy(y, mask, labels=labels, sample_weight=weight, utility=utility)


def _mean(values: NDArray, weight: Any) -> float:
    return float(np.average(values, weights=relative_weights(weight, len(values))))


def _mean_at_labels(table: NDArray, classes: NDArray, y: NDArray, weight: Any) -> float:
    rows = read_columns(y, table, classes, weight, name="X")
    return _mean(at_labels(rows.proba, rows.y), rows.weight)


def _set_coverage(model: Any, X: Any, y: NDArray, weight: Any) -> float:
    mask, labels = _with_unseen_classes(model, predict_set(model, X), y)
    return _mean_at_labels(mask, labels, y, weight)


def _set_efficiency(model: Any, X: Any, y: NDArray, weight: Any) -> float:
    return 1 - _mean(predict_set(model, X).mean(axis=1), weight)


def _is_answered(model: Any, X: Any) -> NDArray:
    remedy = "Wrap it in AbstainingClassifier."
    return ~call_inner(model, "predict_abstain", X, remedy=remedy)


def _answered_share(model: Any, X: Any, y: NDArray, weight: Any) -> float:
    return _mean(_is_answered(model, X), weight)


def _answered_precision(model: Any, X: Any, y: NDArray, weight: Any) -> float:
    counts = _is_answered(model, X) * relative_weights(weight, len(y))
    if not counts.any():
        # A perfect score would make a search prefer the model that answers nothing.
        return np.nan
    predicted = predict_labels(model, X)
    curve = accuracy_rejection_curve(y, predicted, 0 * counts, sample_weight=counts)
    return float(curve.accuracy[0])


def _action_utility(
    model: Any,
    X: Any,
    y: NDArray,
    weight: Any,
    costs: ArrayLike,
    rule: str = "expected",
) -> float:
    action = cheapest_actions(model, X, costs, rule)
    table = check_costs(costs, len(model.classes_), model.classes_)
    return -_mean_at_labels(table[action], model.classes_, y, weight)


def _rejection_score(
    model: Any,
    X: Any,
    y: NDArray,
    weight: Any,
    uncertainty: str = "total",
    measure: str | None = None,
) -> float:
    predicted = predict_labels(model, X)
    score = uncertainty_of(uncertainty, measure, model, X)
    return accuracy_rejection_curve(y, predicted, score, sample_weight=weight).area


def _ood_score(
    field: str,
    model: Any,
    X: Any,
    y: NDArray,
    weight: Any,
    X_out: Any = None,
    uncertainty: str = "epistemic",
    measure: str | None = None,
) -> float:
    if weight is not None:
        raise ValueError("The out-of-distribution scorers take no sample_weight.")
    score = uncertainty_of(uncertainty, measure, model, X)
    is_known = np.isin(y, model.classes_)
    outside = score[~is_known]
    if X_out is not None:
        outside = np.r_[outside, uncertainty_of(uncertainty, measure, model, X_out)]
    if not len(outside) or not is_known.any():
        raise ValueError(
            "An out-of-distribution scorer needs both familiar and unfamiliar rows. "
            "Pass X_out to get_scorer, or use splits that keep some classes out of "
            "training."
        )
    sign = -1 if field.startswith("fpr") else 1
    return sign * getattr(ood_scores(score[is_known], outside), field)


_SCORERS: dict[str, Callable[..., float]] = {
    "neg_log_loss": partial(_negated, partial(_loss, log_loss_of)),
    "neg_brier_score": partial(_negated, partial(_loss, brier_score_of)),
    "neg_binary_ece": partial(_negated, binary_ece),
    "neg_top_label_ece": partial(_negated, top_label_ece),
    "neg_classwise_ece": partial(_negated, classwise_ece),
    "neg_maximum_calibration_error": partial(_negated, maximum_calibration_error),
    "set_accuracy_u65": partial(_set_score, "u65"),
    "set_accuracy_u80": partial(_set_score, "u80"),
    "set_coverage": _set_coverage,
    "set_efficiency": _set_efficiency,
    "answered_share": _answered_share,
    "answered_precision": _answered_precision,
    "action_utility": _action_utility,
    "accuracy_rejection_auc": _rejection_score,
    "ood_auroc": partial(_ood_score, "auroc"),
    "ood_auprc": partial(_ood_score, "auprc"),
    "neg_ood_fpr_at_95_tpr": partial(_ood_score, "fpr_at_95_tpr"),
}


class _Scorer:
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y_true: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        check_order_of_columns(estimator, X)
        y = check_labels(y_true, "y_true", warn_on_column=False)
        return _SCORERS[self.name](estimator, X, y, sample_weight, **self.options)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"get_scorer({self.name!r}{options})"

    def _accept_sample_weight(self) -> bool:
        """Answer scikit-learn's searches, which ask each of several scorers."""
        return "ood" not in self.name

    def get_metadata_routing(self) -> MetadataRequest:
        """Request the weights whenever they are routed."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(
            param="sample_weight", alias=self._accept_sample_weight()
        )
        return request


def get_scorer_names() -> list[str]:
    """List the names that :func:`get_scorer` takes.

    Returns
    -------
    list of str
        The names, sorted.
    """
    return sorted(_SCORERS)


def get_scorer(name: str, **options: Any) -> Callable[..., float]:
    """Make a scorer for ``GridSearchCV`` or ``cross_validate``; higher is better.

    The scorers take any labels and folds that lack a class, and see through
    pipelines.

    Parameters
    ----------
    name : str
        - For probabilities: ``"neg_log_loss"``, ``"neg_brier_score"``,
          ``"neg_binary_ece"``, ``"neg_top_label_ece"``, ``"neg_classwise_ece"`` or
          ``"neg_maximum_calibration_error"``.
        - For conformal or credal sets: ``"set_coverage"``, ``"set_efficiency"`` (the
          share of the classes that a set rules out), ``"set_accuracy_u65"`` or
          ``"set_accuracy_u80"``.
        - For abstention: ``"answered_share"``, or ``"answered_precision"`` (1 minus
          the risk, and NaN if no row is answered).
        - For :func:`~skcredal.predict_action`: ``"action_utility"``, which is minus the
          mean cost.
        - For an uncertainty or novelty: ``"accuracy_rejection_auc"``, ``"ood_auroc"``,
          ``"ood_auprc"`` or ``"neg_ood_fpr_at_95_tpr"``.
    **options : dict
        Arguments of the metric, such as ``n_bins``. The action scorer needs ``costs``
        and takes ``rule``. The rejection and out-of-distribution scorers take
        ``uncertainty`` (``"total"`` and ``"epistemic"`` by default; also
        ``"novelty"``) and ``measure``. The latter count as outside the rows of
        ``X_out``, and test rows of classes that the model never saw.

    Returns
    -------
    callable
        A function ``(estimator, X, y, sample_weight=None)``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal.metrics import get_scorer
    >>> scorer = get_scorer("neg_top_label_ece", n_bins=5)
    >>> cross_val_score(GaussianNB(), *load_iris(return_X_y=True), scoring=scorer).shape
    (5,)
    """
    if not isinstance(name, str) or name not in _SCORERS:
        raise ValueError(f"name must be one of {get_scorer_names()}, got {name!r}.")
    # A wrong option fails here: in a search it would only give scores of NaN.
    function = _SCORERS[name]
    if isinstance(function, partial) and function.func is _negated:
        function.args[0](
            [0, 1], [0.0, 1.0], labels=[0, 1], sample_weight=None, **options
        )
    else:
        signature(function).bind("model", "X", "y", "weight", **options)
    choices = {"uncertainty": KINDS, "measure": (*MEASURES, None), "rule": RULES}
    for option, allowed in choices.items():
        if option in options and options[option] not in allowed:
            raise ValueError(
                f"{option} must be one of {allowed}, got {options[option]!r}."
            )
    return _Scorer(name, options)
