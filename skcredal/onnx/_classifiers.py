"""scikit-learn's trees, ensembles, linear and Gaussian classifiers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn import ensemble, linear_model
from sklearn.discriminant_analysis import (
    LinearDiscriminantAnalysis,
    QuadraticDiscriminantAnalysis,
)
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from .._utils.columns import Columns
from ._dispatch import converts, trace, transform
from ._graph import Tensor, cannot_export
from ._inputs import Column, Rows, join_columns, split_columns
from ._numpy import softmax, take
from ._trees import Tree, bits_set, sum_trees
from ._variants import first_rows, refuse_like

FORESTS = (
    DecisionTreeClassifier,
    ExtraTreeClassifier,
    ensemble.ExtraTreesClassifier,
    ensemble.RandomForestClassifier,
)


def both_columns(second: Tensor) -> Tensor:
    """Complete the column of the second class's probabilities."""
    return np.concatenate([1 - second, second], axis=1)


def from_proba(proba: Tensor, method: str) -> Tensor:
    """Answer `method` for a classifier that predicts its most probable class."""
    return proba.argmax(axis=1) if method == "predict" else proba


def from_margins(margins: Tensor, method: str) -> Tensor:
    """Answer `method` from log-odds in one column, or from logits in several."""
    is_binary = margins.shape[1] == 1
    if method == "decision_function":
        return margins[:, 0] if is_binary else margins
    if method == "predict":
        return (margins[:, 0] > 0).astype(int) if is_binary else margins.argmax(axis=1)
    return both_columns(expit(margins)) if is_binary else softmax(margins)


def _read_tree(model: Any, value: NDArray, first_output: int = 0) -> Tree:
    tree = model.tree_
    children = (tree.children_left, tree.children_right)
    splits = (tree.feature, tree.threshold, tree.missing_go_to_left)
    return Tree(*children, *splits, value, first_output)


def _tree_input(model: Any, rows: Rows) -> Tensor:
    """Return the rows as trees see them: in float32, against float64 thresholds."""
    refuse_like(model.predict_proba, rows)
    return rows.numbers(dtype=np.float32).astype(np.float64)


@converts(*FORESTS)
def _forest(model: Any, method: str, rows: Rows) -> Tensor:
    members = getattr(model, "estimators_", [model])
    trees = [_read_tree(member, member.tree_.value[:, 0]) for member in members]
    votes = sum_trees(trees, _tree_input(model, rows), len(model.classes_))
    return from_proba(votes / len(trees), method)


@converts(ensemble.GradientBoostingClassifier)
def _gradient_boosting(model: Any, method: str, rows: Rows) -> Tensor:
    if not isinstance(model.init_, DummyClassifier | str):
        raise cannot_export(model, "its init is an estimator. Leave that out.")
    stages, rate = model.estimators_, model.learning_rate
    trees = [
        _read_tree(member, rate * member.tree_.value[:, 0], output)
        for (_, output), member in np.ndenumerate(stages)
    ]
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
    margins = start + sum_trees(trees, _tree_input(model, rows), stages.shape[1])
    is_halved = model.loss == "exponential" and method == "predict_proba"
    return from_margins(2 * margins if is_halved else margins, method)


@converts(ensemble.HistGradientBoostingClassifier)
def _histogram_boosting(model: Any, method: str, rows: Rows) -> Tensor:
    refuse_like(model.predict_proba, rows)
    columns, n_levels = list(rows.columns), []
    if model.is_categorical_ is not None:
        # The trees see the categories' codes first, and then the other columns.
        encoder = model._preprocessor.named_transformers_["encoder"]
        columns = [
            rows.columns[j] for j in np.argsort(~model.is_categorical_, stable=True)
        ]
        for j, levels in enumerate(encoder.categories_):
            # Its encoder takes None, unlike NaN, for a level.
            missing = next((i for i, v in enumerate(levels) if v is None), np.nan)
            codes = np.r_[np.arange(len(levels)), np.nan, missing]
            columns[j] = Column(take(codes, columns[j].look_up(levels)))
            n_levels.append(len(levels))
    trees = [
        _histogram_tree(predictor, output, n_levels)
        for stage in model._predictors
        for output, predictor in enumerate(stage)
    ]
    sums = sum_trees(trees, join_columns(columns), model.n_trees_per_iteration_)
    return from_margins(model._baseline_prediction + sums, method)


def _histogram_tree(predictor: Any, output: int, n_levels: list[int]) -> Tree:
    """Read a tree whose first columns hold codes, below these numbers."""
    nodes, members = predictor.nodes, {}
    left, right = (
        np.where(nodes["is_leaf"], -1, nodes[side].astype(int))
        for side in ("left", "right")
    )
    for node in np.flatnonzero(nodes["is_categorical"]):
        codes = bits_set(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        members[node] = codes[codes < n_levels[nodes["feature_idx"][node]]]
    splits = nodes["feature_idx"], nodes["num_threshold"], nodes["missing_go_to_left"]
    return Tree(left, right, *splits, nodes["value"][:, None], output, members)


@converts(ensemble.AdaBoostClassifier)
def _adaboost(model: Any, method: str, rows: Rows) -> Any:
    if not isinstance(model.estimator_, DecisionTreeClassifier):
        return NotImplemented
    n_classes = len(model.classes_)
    votes = np.where(np.eye(n_classes), 1, -1 / (n_classes - 1))
    weights = model.estimator_weights_ / model.estimator_weights_.sum()
    trees = [
        _read_tree(member, weight * votes[member.tree_.value[:, 0].argmax(axis=1)])
        for member, weight in zip(model.estimators_, weights, strict=False)
    ]
    margins = sum_trees(trees, _tree_input(model, rows), n_classes)
    if method == "predict_proba":
        return softmax(margins / (n_classes - 1))
    return from_margins(2 * margins[:, 1:] if n_classes == 2 else margins, method)


@converts(ensemble.BaggingClassifier)
def _bagging(model: Any, method: str, rows: Rows) -> Any:
    if method == "decision_function" or not hasattr(model.estimator_, "predict_proba"):
        return NotImplemented
    total, spread = 0, np.eye(len(model.classes_))
    for member, seen in zip(model.estimators_, bagged_rows(model, rows), strict=True):
        total = total + trace(member, "predict_proba", seen) @ spread[member.classes_]
    return from_proba(total / len(model.estimators_), method)


def bagged_rows(model: Any, rows: Rows) -> list[Rows]:
    """Return what each member of a bagging classifier sees: some columns, unnamed."""
    everything = np.arange(len(rows.columns))
    rows = rows.then(rows.columns, lambda X: Columns(X).numbers(everything))
    return [rows.select(features) for features in model.estimators_features_]


@converts(ensemble.VotingClassifier)
def _voting(model: Any, method: str, rows: Rows) -> Any:
    if method == "transform":
        return NotImplemented
    is_kept = [member != "drop" for _, member in model.estimators]
    weights = np.ones(len(is_kept)) if model.weights is None else model.weights
    weights, one_hot = np.array(weights)[is_kept], np.eye(len(model.classes_))
    total = 0
    for member, weight in zip(model.estimators_, weights, strict=True):
        if model.voting == "soft":
            total = total + weight * trace(member, "predict_proba", rows)
        else:
            total = total + weight * take(one_hot, trace(member, "predict", rows))
    return from_proba(total / weights.sum(), method)


@converts(ensemble.StackingClassifier)
def _stacking(model: Any, method: str, rows: Rows) -> Any:
    if method != "transform":
        return trace(model.final_estimator_, method, transform(model, rows))
    columns = []
    methods = [name for name in model.stack_method_ if name != "drop"]
    for member, name in zip(model.estimators_, methods, strict=True):
        scores = trace(member, name, rows)
        # Of two classes' probabilities, only the second is passed on.
        is_pair = name == "predict_proba" and scores.shape[1] == 2
        columns += split_columns(scores if scores.ndim > 1 else scores[:, None])[
            is_pair:
        ]
    return columns + rows.columns * model.passthrough


@converts(
    LinearDiscriminantAnalysis,
    LinearSVC,
    linear_model.LogisticRegression,
    linear_model.Perceptron,
    linear_model.RidgeClassifier,
    linear_model.RidgeClassifierCV,
    linear_model.SGDClassifier,
)
def _linear(model: Any, method: str, rows: Rows) -> Any:
    if method == "transform":
        return NotImplemented
    refuse_like(model.decision_function, rows)
    coefficients = np.atleast_2d(model.coef_).T.astype(np.float64)
    margins = rows.numbers() @ coefficients + model.intercept_
    margins = _round_like(model.decision_function, margins, rows)
    loss = getattr(model, "loss", None)
    if method != "predict_proba":
        return from_margins(margins, method)
    if loss == "modified_huber":
        proba = (np.clip(margins, -1, 1) + 1) / 2
    elif margins.shape[1] > 1 and (
        loss == "log_loss"
        or getattr(model, "solver", None) == "liblinear"
        or getattr(model, "multi_class", None) == "ovr"
    ):
        proba = expit(margins)
    else:
        return from_margins(margins, method)
    if proba.shape[1] == 1:
        return both_columns(proba)
    total = proba.sum(axis=1, keepdims=True)
    return np.where(total == 0, 1 / proba.shape[1], proba / total)


@converts(GaussianNB)
def _naive_bayes(model: Any, method: str, rows: Rows) -> Tensor:
    refuse_like(model.predict_proba, rows)
    squares = np.square(rows.numbers()[:, None] - model.theta_) / model.var_
    deviance = (squares + np.log(model.var_)).sum(axis=2)
    proba = softmax(np.log(model.class_prior_) - deviance / 2)
    return from_proba(_round_like(model.predict_proba, proba, rows), method)


@converts(QuadraticDiscriminantAnalysis)
def _quadratic(model: Any, method: str, rows: Rows) -> Tensor:
    refuse_like(model.decision_function, rows)
    x, deviances = rows.numbers(), []
    for mean, axes, variances in zip(
        model.means_, model.rotations_, model.scalings_, strict=True
    ):
        squares = np.square((x - mean) @ axes) / variances
        deviances.append((squares + np.log(variances)).sum(axis=1))
    margins = np.log(model.priors_) - np.stack(deviances, axis=1) / 2
    if len(deviances) == 2:
        margins = margins[:, 1:] - margins[:, :1]
    return from_margins(_round_like(model.decision_function, margins, rows), method)


def _round_like(function: Any, scores: Tensor, rows: Rows) -> Tensor:
    """Give scores the precision of a method's, which decides where they saturate."""
    dtype = function(first_rows(rows.example)).dtype
    rows.graph.is_exact &= dtype == np.float64
    return scores.astype(dtype)
