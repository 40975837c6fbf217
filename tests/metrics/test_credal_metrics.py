import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skcredal as sc
from skcredal import metrics
from tests.estimators import logistic

seeds = st.integers(0, 9999)


@given(seeds)
def test_ood_scores_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    inner, outer = rng.integers(0, 10, 50), rng.integers(3, 13, 40)
    auroc, auprc, fpr = metrics.ood_scores(inner, outer)
    assert auroc == pytest.approx(np.mean(np.sign(outer[:, None] - inner) + 1) / 2)
    assert auprc == pytest.approx(
        np.mean([np.sum(outer >= t) / np.sum(np.r_[inner, outer] >= t) for t in outer])
    )
    assert fpr == np.mean(inner >= max(t for t in outer if np.mean(outer >= t) >= 0.95))


@given(seeds)
def test_rejection_curve_equals_brute_force(seed):
    y, predicted, score, weight = np.random.default_rng(seed).integers(0, 4, (4, 80))
    names = np.array(list("abcd"))
    curve = metrics.accuracy_rejection_curve(
        names[y], names[predicted], score, sample_weight=weight
    )
    for rate, accuracy, threshold in zip(*curve, strict=True):
        kept = score <= threshold
        assert rate == pytest.approx(np.average(~kept, weights=weight))
        assert accuracy == pytest.approx(
            np.average((y == predicted)[kept], weights=weight[kept])
        )


def test_set_accuracy():
    sets = [[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 1, 1], [0, 0, 0]]
    for utility, expected in [
        ("u65", [1, 0.65, 1.4 / 3, 0, 0]),
        ("u80", [1, 0.8, 0.6, 0, 0]),
    ]:
        each = [
            metrics.set_accuracy(["z"], [row], labels=list("zab"), utility=utility)
            for row in sets
        ]
        assert_allclose(each, expected)


@pytest.mark.parametrize(
    "name", [n for n in metrics.get_scorer_names() if "ood" in n or "accuracy" in n]
)
def test_scorers_tune_a_credal_pipeline(name):
    X, y = load_iris(return_X_y=True)
    labels, rows = np.array(list("abc"))[y], np.arange(150)
    train, test = rows[50::2], rows[1::2]
    model = make_pipeline(
        StandardScaler(), sc.CredalEnsembleClassifier(logistic(), random_state=0)
    )
    grid = {"credalensembleclassifier__n_members": [4]}
    search = GridSearchCV(
        model,
        grid,
        scoring=metrics.get_scorer(name),
        cv=[(train, test)],
        error_score="raise",
    )
    fitted = model.set_params(credalensembleclassifier__n_members=4).fit(
        X[train], labels[train]
    )
    total, _, epistemic = sc.predict_uncertainty(fitted, X[test])
    mask = np.c_[np.zeros(75), sc.predict_set(fitted, X[test])]
    ood = metrics.ood_scores(epistemic[25:], epistemic[:25])
    expected = {
        "ood_auroc": ood.auroc,
        "ood_auprc": ood.auprc,
        "neg_ood_fpr_at_95_tpr": -ood.fpr_at_95_tpr,
        "set_accuracy_u65": metrics.set_accuracy(y[test], mask),
        "set_accuracy_u80": metrics.set_accuracy(y[test], mask, utility="u80"),
        "accuracy_rejection_auc": metrics.accuracy_rejection_curve(
            labels[test], fitted.predict(X[test]), total
        ).area,
    }[name]
    assert search.fit(X, labels).best_score_ == pytest.approx(expected)
    if "ood" in name:
        assert (
            metrics.get_scorer(name, X_out=X[1:50:2])(fitted, X[51::2], labels[51::2])
            == expected
        )
        with pytest.raises(ValueError, match="X_out"):
            metrics.get_scorer(name)(fitted, X[train], labels[train])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.ood_scores([], [1]), "1 or more rows"),
        (lambda: metrics.ood_scores([0, np.nan], [1]), "NaN.*row 1"),
        (lambda: metrics.ood_scores(np.ones((3, 9)), [1]), "epistemic"),
        (lambda: metrics.accuracy_rejection_curve(["a"], [0], [1]), "strings"),
        (lambda: metrics.accuracy_rejection_curve([0], [0, 1], [1]), "1 rows.*2"),
        (lambda: metrics.set_accuracy([0, 1], [[1, 0], [0.4, 0.6]]), "mask.*row 1"),
        (lambda: metrics.set_accuracy([0, 1], np.eye(2), utility="u"), "u80"),
    ],
)
def test_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
