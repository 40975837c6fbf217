import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import config_context
from sklearn import metrics as reference
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

from skcredal import metrics
from tests.scores import make_logits, make_proba, make_votes

seeds = st.integers(0, 9999)


def naive_gaps(p, hit, n_bins=15, strategy="uniform"):
    """Return each filled bin's count, signed gap and rate."""
    edges = {
        "uniform": np.arange(1, n_bins + 1) / n_bins,
        "quantile": np.sort(p)[
            [-(-len(p) * b // n_bins) - 1 for b in range(1, n_bins + 1)]
        ],
        "unique": np.unique(p),
    }[strategy]
    bins = np.array([np.argmax(value <= edges) for value in p])
    rows = [
        (np.sum(bins == b), hit[bins == b].mean(), p[bins == b].mean())
        for b in set(bins)
    ]
    count, rate, forecast = np.array(rows).T
    return count, rate - forecast, rate


def naive_ece(*args, **options):
    count, gap, _ = naive_gaps(*args, **options)
    return np.average(np.abs(gap), weights=count)


@given(seeds, st.integers(1, 20), st.sampled_from(["uniform", "quantile", "unique"]))
def test_errors_equal_their_definitions(seed, n_bins, strategy):
    proba, y = (make_votes if strategy == "unique" or seed % 2 else make_proba)(
        200, 4, seed=seed
    )
    bins = {"n_bins": n_bins, "strategy": strategy}
    count, gap, rate = naive_gaps(proba.max(axis=1), proba.argmax(axis=1) == y, **bins)
    top = partial(metrics.top_label_ece, y, proba, **bins)
    assert top() == pytest.approx(np.average(np.abs(gap), weights=count))
    assert top(norm="l2") ** 2 == pytest.approx(np.average(gap**2, weights=count))
    unbiased = (gap**2 - rate * (1 - rate) / np.maximum(count - 1, 1)) * (count > 1)
    assert top(norm="l2", debias=True) ** 2 == pytest.approx(
        max(np.average(unbiased, weights=count), 0)
    )
    assert metrics.maximum_calibration_error(y, proba, **bins) == pytest.approx(
        np.abs(gap).max()
    )
    assert metrics.binary_ece(y == 1, proba[:, 1], **bins) == pytest.approx(
        naive_ece(proba[:, 1], y == 1, **bins)
    )
    for threshold, limits in [
        (0.0, [-1] * 4),
        ("uniform", [0.25] * 4),
        ("prior", np.bincount(y) / 200),
    ]:
        above = proba > limits
        each = [
            naive_ece(proba[above[:, k], k], y[above[:, k]] == k, **bins)
            for k in range(4)
        ]
        assert metrics.classwise_ece(
            y, proba, threshold=threshold, **bins
        ) == pytest.approx(np.mean(each))


def test_probability_of_one_belongs_to_the_last_bin():
    assert metrics.binary_ece([1, 0], [0.95, 1.0], n_bins=10) == pytest.approx(0.475)
    assert metrics.binary_ece([True, True], [0.5, 0.5]) == 0.5


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("densenet40_c100", 0.21156285),
        ("densenet40_c10", 0.05500270),
        ("resnet110_c100", 0.18480454),
        ("resnet110_c10", 0.04750352),
        ("resnet50_birds", 0.02353498),
    ],
)
def test_published_errors(load_data, name, published):
    data = load_data("top1_kull")
    error = metrics.binary_ece(data[f"{name}_correct"], data[f"{name}_conf"])
    assert error == pytest.approx(published, abs=1e-6)


@given(seeds, st.integers(2, 7))
def test_brier_parts_and_report_equal_scikit_learn(seed, K):
    proba, y = make_proba(200, K, seed)
    brier = np.mean(np.sum((proba - np.eye(K)[y]) ** 2, axis=1)) / (2 if K == 2 else 1)
    reliability, resolution, uncertainty = metrics.brier_decomposition(y, proba)
    assert reliability - resolution + uncertainty == pytest.approx(brier)
    constant = metrics.brier_decomposition(y, np.tile(np.bincount(y) / 200, (200, 1)))
    assert_allclose(constant, [0, 0, uncertainty], atol=1e-12)
    row = metrics.calibration_report(y, proba, output_dict=True)["model"]
    top_5 = reference.top_k_accuracy_score(y, proba, k=5) if K > 5 else 1
    expected = [
        np.mean(proba.argmax(axis=1) == y),
        top_5,
        reference.log_loss(y, proba),
        brier,
    ]
    assert_allclose(list(row.values())[:4], expected)


def test_calibration_test_holds_its_level_and_has_power():
    rng = np.random.default_rng(0)

    def pvalue(temperature):
        p = rng.uniform(size=150)
        y, stated = rng.random(150) < p, p ** (1 / temperature)
        seed = rng.integers(999)
        return metrics.calibration_test(y, stated, n_resamples=49, random_state=seed)[1]

    assert 0.1 < np.mean([pvalue(1) <= 0.2 for _ in range(150)]) < 0.3
    assert pvalue(4) == 0.02


def test_bootstrap_interval_matches_the_normal_one():
    logits, y = make_logits(2000, temperature=1)
    proba = softmax(logits, axis=1)
    losses = -np.log(proba[np.arange(2000), y])
    result = metrics.bootstrap_interval(
        reference.log_loss, y, proba, n_resamples=300, random_state=0
    )
    margin = 1.96 * losses.std() / np.sqrt(2000)
    assert_allclose(
        result, losses.mean() + margin * np.array([0, -1, 1]), atol=0.2 * margin
    )
    estimate, low, high = metrics.bootstrap_interval(
        metrics.top_label_ece, y, proba, n_resamples=50, n_bins=40
    )
    assert 0 <= low < estimate < high


MEASURES = {
    "top": metrics.top_label_ece,
    "quantile": partial(
        metrics.top_label_ece, strategy="quantile", norm="l2", debias=True
    ),
    "binary": metrics.binary_ece,
    "classwise": partial(metrics.classwise_ece, threshold="prior"),
    "maximum": partial(metrics.maximum_calibration_error, kind="classwise"),
    "brier": metrics.brier_decomposition,
    "test": lambda *a, **k: metrics.calibration_test(*a, n_resamples=2, **k).statistic,
    "bootstrap": lambda *a, **k: metrics.bootstrap_interval(
        metrics.top_label_ece, *a, n_resamples=2, **k
    )[0],
    "report": lambda *a, **k: [
        *metrics.calibration_report(*a, output_dict=True, **k)["model"].values()
    ][:6],
    "rejection": lambda y, p, **k: (
        metrics.accuracy_rejection_curve(y, p, np.zeros(len(p)), **k).area
    ),
}
every_measure = pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
P, Y = make_proba(80, 2)


@every_measure
def test_same_result_as_clean_input(measure):
    expected, names = measure(Y, P), np.array(["no", "yes"])
    for y, proba, options in [
        (Y.tolist(), P[:, 1].tolist(), {}),
        (Y[:, None] + 1, P[:, 1:], {}),
        (Y == 1, np.asfortranarray(P), {"sample_weight": np.full(80, 1.0)}),
        (
            pd.Series(names[Y], np.arange(80)[::-1], "category"),
            pd.DataFrame(P).astype("Float64"),
            {},
        ),
        (pl.Series(names[Y]), pl.DataFrame(P), {}),
        (
            pa.chunked_array([names[Y]]).dictionary_encode(),
            pa.table({"a": P[:, 0], "b": P[:, 1]}),
            {"sample_weight": pa.array([3] * 80)},
        ),
        (
            pd.Series(Y, dtype="int8[pyarrow]"),
            pd.DataFrame(P, dtype="double[pyarrow]"),
            {},
        ),
        (torch.tensor(Y), torch.tensor(P, requires_grad=True), {}),
        (Y, P * 1.00002, {}),
    ]:
        assert_allclose(measure(y, proba, **options), expected, atol=1e-9)
    if measure is not metrics.binary_ece:
        assert_allclose(measure(names[Y], P[:, ::-1], labels=["yes", "no"]), expected)
    half = torch.tensor(P).bfloat16()
    assert_allclose(measure(Y, half), measure(Y, half.float().numpy()))
    weight = np.arange(80) % 3
    assert_allclose(
        measure(Y, P, sample_weight=weight),
        measure(Y.repeat(weight), P.repeat(weight, axis=0)),
    )
    assert np.isfinite(measure(np.full(3, "no"), [0, 1, 1e-320], labels=names)).all()


@every_measure
@pytest.mark.parametrize(
    ("y", "proba", "options", "message"),
    [
        (Y, 8 * P - 4, {}, "look like logits"),
        (Y, P / 2, {}, "multilabel"),
        (Y, np.where(np.arange(80) == 5, np.nan, P[:, 0]), {}, "NaN.*row 5"),
        (Y, np.c_[P, 0 * Y], {}, "3 classes.*Pass `labels`"),
        (Y + 1, P, {"labels": [0, 1]}, "unknown label 2"),
        (Y, P, {"labels": [0, 0]}, "each once"),
        (np.full(80, "a"), P, {}, "only one class"),
        (P[:, 0], P, {}, "continuous"),
        (np.eye(2)[Y], P, {}, "MultiOutputClassifier"),
        ([None, *Y[1:]], P, {}, "missing label.*row 0"),
        (Y[1:], P, {}, "80 rows.*79"),
        (Y[:0], P[:0], {}, "1 .*row"),
        (Y, P, {"sample_weight": -Y}, "negative"),
        (Y, P, {"sample_weight": 0 * Y}, "zero"),
    ],
)
def test_refused(measure, y, proba, options, message):
    with pytest.raises(ValueError, match=message):
        measure(y, proba, **options)


@pytest.mark.parametrize(
    "measure",
    [
        *(measure for name, measure in MEASURES.items() if name != "binary"),
        lambda y, p, **k: metrics.set_accuracy(y, p > 0.1, **k),
        lambda y, p, **k: metrics.worst_segments(y, p, p[:, :1], n=1, **k),
    ],
)
def test_numerals_stored_as_text_warn_once(measure, recwarn):
    proba, y = make_proba(200, 12)
    measure(y.astype(str), proba, labels=np.arange(12).astype(str))
    assert not recwarn
    measure(y.astype(str), proba)
    assert ["`labels`" in str(warning.message) for warning in recwarn] == [True]


@every_measure
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_read_by_name(measure, frame):
    y, proba = np.array(["no", "yes"])[Y], frame({"yes": P[:, 1], "no": P[:, 0]})
    for found in (
        measure(y, proba),
        measure(y, proba, labels=["no", "yes"]),
        measure(y, frame({"no": P[:, 0]})),
        measure(1.0 * Y, frame({"1": P[:, 1], "0": P[:, 0]})),
    ):
        assert_allclose(found, measure(Y, P))
    no = Y == 0
    assert_allclose(
        measure(y[no], frame({"yes": P[no, 1], "no": P[no, 0]})),
        measure(Y[no], P[no], labels=[0, 1]),
    )


@pytest.mark.filterwarnings("error")
@given(st.permutations(range(12)))
def test_any_order_of_named_columns(order):
    proba, y = make_proba(200, 12)
    frame = pd.DataFrame(proba, columns=np.arange(1, 13)).iloc[:, order]
    for labels in (y + 1, (y + 1).astype(str)):
        assert metrics.classwise_ece(labels, frame) == pytest.approx(
            metrics.classwise_ece(y, proba)
        )
        assert metrics.set_accuracy(labels, frame > 0.1) == pytest.approx(
            metrics.set_accuracy(y, proba > 0.1)
        )
    # A frame's default header names nothing.
    assert metrics.top_label_ece(
        y, pd.DataFrame(proba[:, order]), labels=order
    ) == pytest.approx(metrics.top_label_ece(y, proba))


def test_messages_stay_short_with_many_classes():
    proba, labels = np.full((2, 900), 1 / 900), np.arange(900)
    for call in (
        partial(metrics.top_label_ece, [0, 900], proba, labels=labels),
        partial(metrics.top_label_ece, [0, 1], proba, labels=labels // 2),
        partial(metrics.set_accuracy, [0, 1], proba, labels=labels),
    ):
        with pytest.raises(ValueError, match="more") as error:
            call()
        assert len(str(error.value)) < 400


def test_options():
    assert (
        metrics.top_label_ece([0, 1], [[0.5, 0.1], [0.1, 0.5]], check_sum=False) == 0.5
    )
    with pytest.warns(UserWarning, match="Most probabilities are distinct"):
        metrics.top_label_ece(Y, P, strategy="unique")
    for options, message in [
        ({"strategy": "x"}, "'quantile'"),
        ({"n_bins": 0}, r"\[1, inf"),
        ({"debias": True}, "l2"),
    ]:
        with pytest.raises(ValueError, match=message):
            metrics.top_label_ece(Y, P, **options)


@pytest.mark.parametrize(
    "name",
    [n for n in metrics.get_scorer_names() if n.startswith("neg_") and "ood" not in n],
)
def test_scorers_take_strings_and_folds_that_lack_a_class(name):
    X, y = load_iris(return_X_y=True)
    y = y > 0 if "binary" in name else y
    scorer = pickle.loads(pickle.dumps(metrics.get_scorer(name)))
    scores = [
        cross_val_score(
            GaussianNB(),
            X,
            labels,
            scoring=scorer,
            cv=KFold(5 if "binary" in name else 3),
            error_score="raise",
        )
        for labels in (y, np.array(["a", "b", "c"])[y.astype(int)])
    ]
    assert (scores[0] <= 0).all()
    assert_allclose(*scores)


@pytest.mark.parametrize("routing", [False, True])
def test_scorers_in_a_weighted_search(routing):
    X, y = load_iris(return_X_y=True)
    weight = 1 + np.arange(150) % 4
    with config_context(enable_metadata_routing=routing):
        model, theirs = GaussianNB(), reference.get_scorer("neg_log_loss")
        if routing:
            model, theirs = (
                model.set_fit_request(sample_weight=True),
                theirs.set_score_request(sample_weight=True),
            )
        scoring = {"ours": metrics.get_scorer("neg_log_loss"), "theirs": theirs}
        results = (
            GridSearchCV(model, {}, scoring=scoring, refit=False)
            .fit(X, y, sample_weight=weight)
            .cv_results_
        )
    assert_allclose(results["mean_test_ours"], results["mean_test_theirs"])


def test_bad_scorer_fails_at_once():
    with pytest.raises(ValueError, match="neg_top_label_ece"):
        metrics.get_scorer("ece")
    with pytest.raises(ValueError, match="n_bins"):
        metrics.get_scorer("neg_top_label_ece", n_bins=0)
    with pytest.raises(TypeError, match="bins"):
        metrics.get_scorer("ood_auroc", bins=3)


def test_a_scorer_refuses_reordered_columns():
    lightgbm = pytest.importorskip("lightgbm")
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1).fit(X, y)
    with pytest.raises(ValueError, match="another order"):
        metrics.get_scorer("neg_log_loss")(model, X.iloc[:, ::-1], y)
