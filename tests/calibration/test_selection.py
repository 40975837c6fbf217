import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, make_scorer
from sklearn.model_selection import (
    GroupKFold,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB

import skcredal as sc
from skcredal.calibration._comparison.candidates import default_candidates
from tests.scores import make_logits, make_votes

CANDIDATES = {
    "raw": "passthrough",
    "temperature": sc.TemperatureScaling("logits"),
    "isotonic": sc.IsotonicCalibration("logits"),
}


def test_scores_are_those_of_cross_validation_and_the_blend_is_as_stated():
    logits, y = make_logits(400)
    model = sc.CalibratorCV("logits", candidates=CANDIDATES, cv=StratifiedKFold())
    model.fit(logits, y)
    table = pd.DataFrame(model.cv_results_).set_index("name")
    outputs = {"raw": softmax(logits, axis=1)}
    assert table.mean_test_score["raw"] == pytest.approx(-log_loss(y, outputs["raw"]))
    for name in ("temperature", "isotonic"):
        held_out = cross_val_predict(
            CANDIDATES[name], logits, y, method="predict_proba"
        )
        assert table.mean_test_score[name] == pytest.approx(-log_loss(y, held_out))
        assert not hasattr(CANDIDATES[name], "classes_")
        outputs[name] = (
            type(CANDIDATES[name])("logits").fit(logits, y).predict_proba(logits)
        )
    assert model.best_name_ == "temperature"
    assert table.note["temperature"] == "best score"
    assert_allclose(
        model.best_calibrator_.predict_proba(logits), outputs["temperature"]
    )
    blend = sum(share * outputs[name] for name, share in model.weights_.items())
    assert_allclose(model.predict_proba(logits), blend)


def test_one_candidate_is_that_calibrator_even_with_zeros():
    votes, y = make_votes()
    for cls in (sc.TemperatureScaling, sc.HistogramBinning):
        model = sc.CalibratorCV(
            "probabilities", candidates={"only": cls("logits")}
        ).fit(votes, y)
        expected = cls("probabilities").fit(votes, y).predict_proba(votes)
        assert_allclose(model.predict_proba(votes), expected, atol=1e-9)


def test_calibrated_scores_are_left_alone():
    logits, y = make_logits(3000, temperature=1)
    model = sc.CalibratorCV("logits", blend=False).fit(logits, y)
    assert model.weights_ == {"uncalibrated": 1.0}
    assert_allclose(model.predict_proba(logits), softmax(logits, axis=1))


def test_classifier_is_fitted_once_a_fold_and_once_more():
    class Counting(GaussianNB):
        def fit(self, X, y):
            sizes.append(len(y))
            return super().fit(X, y)

    sizes = []
    sc.CalibratorCV(Counting(), cv=3).fit(*make_logits(90))
    assert (len(sizes), sum(sizes)) == (3, 180)
    sc.CalibratorCV(Counting(), cv=3, ensemble=False).fit(*make_logits(90))
    assert (len(sizes), sum(sizes)) == (7, 450)


@pytest.mark.filterwarnings("ignore:.*repeats of training rows")
def test_groups_keep_a_memorising_candidate_from_winning():
    logits, y = make_logits(60, 2)
    rows = np.arange(60).repeat(10)
    candidates = {
        "temperature": sc.TemperatureScaling("logits"),
        "memory": sc.HistogramBinning("logits", n_bins=100, strategy="quantile"),
    }
    shuffled = StratifiedKFold(shuffle=True, random_state=0)
    for cv, groups, winner in [
        (shuffled, None, "memory"),
        (GroupKFold(), rows, "temperature"),
        (5, rows, "temperature"),
    ]:
        model = sc.CalibratorCV("logits", candidates=candidates, cv=cv)
        assert model.fit(logits[rows], y[rows], groups=groups).best_name_ == winner


def test_balanced_class_weights_are_undone():
    X, y = make_classification(3000, weights=[0.92], class_sep=0.6, random_state=0)
    model = sc.CalibratorCV(LogisticRegression(class_weight="balanced")).fit(X, y)
    assert model.estimator_.predict_proba(X)[:, 1].mean() > 0.25
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.005)


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_top_label_ece",
        "neg_brier_score",
        "roc_auc_ovr",
        make_scorer(accuracy_score),
    ],
)
def test_other_scoring(scoring):
    logits, y = make_logits(300)
    model = sc.CalibratorCV("logits", candidates=CANDIDATES, scoring=scoring)
    model.fit(logits, np.array(list("abc"))[y], 1 + y)
    scores = model.cv_results_["mean_test_score"]
    assert model.best_score_ >= scores.max() - 0.002 * abs(scores.max())
    assert sum(model.weights_.values()) == pytest.approx(1)


def test_parallel_equals_serial_and_shows_progress(capsys):
    logits, y = make_logits(100)
    serial = sc.CalibratorCV("logits", cv=2).fit(logits, y)
    assert not capsys.readouterr().err
    parallel = sc.CalibratorCV("logits", cv=2, n_jobs=2, verbose=1).fit(logits, y)
    assert "Cross-validating" in capsys.readouterr().err
    assert_allclose(parallel.predict_proba(logits), serial.predict_proba(logits))


def test_unsuitable_candidates_are_left_out_and_recorded():
    model = sc.CalibratorCV("logits").fit(make_logits(12, 12)[0], np.arange(12))
    row = pd.DataFrame(model.cv_results_).set_index("name").loc["isotonic"]
    assert (row.note, row.weight) == ("left out: fewer than 5 rows a class", 0)
    assert np.isnan(row.mean_test_score)
    # At ImageNet's size, nothing that costs the square of the classes is tried.
    candidates, notes = default_candidates((25_000, 1000), 25_000)
    tried = {type(model) for name, model in candidates.items() if name not in notes}
    assert sc.VectorScaling in tried
    assert sc.MatrixScaling not in tried
    # Nor is it with many classes and few rows, where each fit alone seems affordable.
    candidates, notes = default_candidates((200, 3000), 200)
    assert all(name in notes for name in candidates if "matrix" in name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": {}}, "one or more"),
        ({"candidates": {"a": GaussianNB()}}, "'a' must be a calibrator"),
        ({"candidates": {"a": sc.PlattScaling("probabilities")}}, 'built on "logits"'),
        ({"candidates": {"a": sc.HistogramBinning("logits", n_bins=0)}}, "n_bins"),
        ({"scoring": "best"}, "not a valid scoring"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        sc.CalibratorCV("logits", **options).fit(*make_logits())


# The test log loss of the best of scikit-learn 1.9 and probmetrics 1.3 on each file.
BEST_PEER = {
    "logits_cifar100_resnet50": 0.9778,
    "logits_cifar10_resnet110_focal": 0.1752,
    "logits_cifar10_resnet50_brier": 0.1766,
    "logits_cifar10_wide_resnet_brier": 0.1482,
    "probs_20news_cleanlab": 0.3246,
    "probs_cifar100_densenet_bc_100": 0.8578,
    "probs_cifar100_wideresnet_16_4": 0.9233,
    "probs_cifar10_vgg16": 0.1807,
    "probs_cifar10_wideresnet_16_4": 0.2373,
    "probs_imdb_cleanlab": 0.2586,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_beats_the_best_peer_on_real_scores(load_data):
    ratios = []
    for name, peer in BEST_PEER.items():
        data = load_data(name)
        if "probs" in data:
            source, parts = (
                "probabilities",
                [data[k][i::2] for i in (0, 1) for k in ("probs", "y")],
            )
        else:
            source, parts = (
                "logits",
                [data[f"{k}_{s}"] for s in ("val", "test") for k in ("logits", "y")],
            )
        model = sc.CalibratorCV(source).fit(*parts[:2])
        ratios.append(log_loss(parts[3], model.predict_proba(parts[2])) / peer)
    assert np.mean(ratios) <= 0.98
    assert max(ratios) <= 1.01
