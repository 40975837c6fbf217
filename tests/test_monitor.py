import datetime

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from skcredal.plot import MonitorDisplay
from skcredal.shift import monitor
from skcredal.shift._performance import METRICS
from tests.metrics.related import make_related

pytestmark = pytest.mark.filterwarnings("error")


def make_log(shifts, size=400, n_classes=2, seed=0):
    """Return labels, probabilities and periods; each period shifts one true logit."""
    rng, period = np.random.default_rng(seed), np.arange(len(shifts)).repeat(size)
    z = 1.2 * rng.normal(size=(len(period), n_classes))
    proba = softmax(z, axis=1)
    z[:, -1] += np.asarray(shifts)[period]
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1), proba, period


def assert_same(found, expected):
    for key in expected.keys() - {"period"}:
        assert_allclose(found[key], expected[key], atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_labelled_periods_equal_scikit_learn(n_classes):
    y, proba, period = make_log([0, 1], n_classes=n_classes)
    proba = (proba.round(1) + 0.01) / (proba.round(1) + 0.01).sum(axis=1, keepdims=True)
    row = pd.DataFrame(monitor(y, proba, period, metrics=METRICS)).iloc[1]
    y, proba = y[400:], proba[400:]
    predicted, truth = proba.argmax(axis=1), np.eye(n_classes)[y]
    average = "binary" if n_classes == 2 else "macro"
    expected = [
        reference.accuracy_score(y, predicted),
        *reference.precision_recall_fscore_support(y, predicted, average=average)[:3],
        reference.roc_auc_score(
            *((y, proba[:, 1]) if n_classes == 2 else (truth, proba))
        ),
        reference.log_loss(y, proba),
        ((truth - proba) ** 2).sum(axis=1).mean() / (1 + (n_classes == 2)),
    ]
    for end in ("", "_low", "_high"):
        assert_allclose([row[name + end] for name in METRICS], expected)


@pytest.mark.parametrize("name", METRICS)
def test_derivatives_equal_finite_differences(name):
    _, proba, _ = make_log([0], 12, 3)
    numeric = approx_fprime(
        proba.ravel(), lambda truth: METRICS[name](truth.reshape(12, 3), proba)[0]
    )
    assert_allclose(METRICS[name](proba, proba)[1].ravel(), numeric, atol=1e-6)


def test_the_gain_is_that_of_a_logistic_regression():
    y, proba, period = make_log([1], 5000)
    z = np.log(proba[:, 1:] / proba[:, :1])
    after = reference.log_loss(y, LogisticRegression(C=1e9).fit(z, y).predict_proba(z))
    assert monitor(y, proba, period)["recalibration_gain"][0] == pytest.approx(
        1 - after / reference.log_loss(y, proba), abs=1e-3
    )


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 5), st.integers(2, 3))
def test_a_row_uses_only_its_own_and_earlier_periods(seed, n_kept, n_classes):
    y, proba, period = make_log([0, 0, 2, 2, 0, 1], 60, n_classes, seed)
    has_label = np.random.default_rng(seed).random(360) < np.repeat([0, 1, 0.5] * 2, 60)
    y, options = (
        np.where(has_label, y, np.nan),
        {"metrics": METRICS, "labels": range(n_classes)},
    )
    whole, rows = monitor(y, proba, period, **options), period < n_kept
    found = monitor(y[rows], proba[rows], period[rows], **options)
    assert_same(found, {key: column[:n_kept] for key, column in whole.items()})
    for name in METRICS:
        assert (
            np.diff(
                [whole[f"{name}_low"], whole[name], whole[f"{name}_high"]], axis=0
            ).min()
            >= 0
        )


@pytest.mark.parametrize("step", [0, 0.5])
def test_estimates_beat_the_expected_value_under_drift_and_intervals_hold(step):
    rows = []
    for seed in range(30):
        shifts = step * np.random.default_rng(seed).normal(size=12).cumsum()
        y, proba, period = make_log(shifts, seed=seed)
        late = np.where(period < 11, y, np.nan)
        found = pd.DataFrame(monitor(late, proba, period, metrics=["recall"])).iloc[-1]
        y, p = y[-400:], proba[-400:, 1]
        naive = p[p > 0.5].sum() / p.sum()
        rows.append([*found[3:6], naive, reference.recall_score(y, p > 0.5)])
    value, low, high, naive, true = np.transpose(rows)
    assert np.mean((low <= true) & (true <= high)) >= 0.85
    assert np.mean(high - low) < 0.25
    assert abs(value - true).mean() < (0.6 if step else 1.2) * abs(naive - true).mean()


def test_intervals_hold_if_a_period_drifts_after_its_first_labels():
    holds = []
    for seed in range(20):
        shifts = np.random.default_rng(seed).normal(size=16)
        y, proba, half = make_log(shifts, seed=seed)
        true, found = (
            monitor(labels, proba, half // 2, metrics="recall")
            for labels in (y, np.where(half < 15, y, np.nan))
        )
        low, high = found["recall_low"][-1], found["recall_high"][-1]
        holds.append(low <= true["recall"][-1] <= high)
    assert np.mean(holds) >= 0.85


def test_intervals_narrow_with_history_and_with_labels():
    y, proba, period = make_log([0] * 20)

    def widths(n_labelled):
        found = monitor(
            np.where(np.arange(8000) < n_labelled, y, np.nan), proba, period
        )
        return found["accuracy_high"] - found["accuracy_low"]

    assert widths(0)[-1] > widths(2000)[-1] > widths(7600)[-1] > widths(7900)[-1] > 0
    assert (np.diff(widths(2000)[4:]) > 0).all()


def test_the_alarm_starts_with_a_break_and_ends_with_its_repair():
    y, proba, period = make_log([0] * 4 + [1.2] * 4 + [0] * 2, 1500)
    assert_array_equal(np.flatnonzero(monitor(y, proba, period)["alarm"]), [4, 5, 6, 7])
    assert not monitor(y, proba, period, tolerance=0.3)["alarm"].any()
    late = monitor(np.where(period < 6, y, np.nan), proba, period)
    assert late["alarm"][4:].all()
    assert np.ptp(late["recalibration_gain"][5:]) == 0


def test_small_periods_add_up_but_a_harmless_error_never_does():
    assert monitor(*make_log([1] * 40, 20))["alarm"][-1]
    assert not monitor(*make_log([0.2] * 8, 20_000))["alarm"].any()


@pytest.mark.parametrize("order", ["label", "score"])
def test_a_sorted_log_alarms_too(order):
    y, proba, period = make_log([0] * 6 + [1.5] * 3, 1000)
    rows = np.argsort(y if order == "label" else proba[:, 1])
    alarm = monitor(y[rows], proba[rows], period[rows])["alarm"]
    assert (alarm[:6].any(), alarm[-1]) == (False, True)


@pytest.mark.parametrize("design", ["copies", "customers", "days"])
def test_false_alarms_are_rare_on_related_rows(design):
    alarms = []
    for seed in range(20):
        y, z, day = make_related(design, seed=seed)
        rows = np.argsort(day, kind="stable")
        log = y[rows], expit(z[rows]), day[rows] % 5
        found = (monitor(*log, tolerance=0, groups=g) for g in (None, day[rows]))
        alarms.append([each["alarm"].any() for each in found])
    # At a rate of 5%, more than 3 in 20 has a chance of 1.6%.
    assert np.sum(alarms, axis=0).max() <= 3


def test_forms_of_input_agree():
    y, proba, period = make_log([0, 1, 1], 50)
    has_label, p = np.arange(150) < 120, proba[:, 1]
    late = np.where(has_label, y, np.nan)
    text = np.where(has_label, np.array(["no", "yes"], object)[y], None)
    expected = monitor(late, proba, period)
    for labels in (
        text,
        [np.nan if label is None else label for label in text],
        pd.Series(late, np.arange(150)[::-1]).astype("boolean"),
        pd.Series(text, dtype="string[pyarrow]"),
        pd.Categorical(text, ["yes", "no"]),
        pl.Series(text.tolist()),
        pa.chunked_array([text]).dictionary_encode(),
    ):
        assert_same(monitor(labels, p, period), expected)
    assert_same(monitor(text, pd.DataFrame({"yes": p, "no": 1 - p}), period), expected)
    days = [datetime.date(2024, 9 + int(month), 1) for month in period]
    rows = np.argsort(-period, kind="stable")
    for times in (
        pd.Series(days),
        pd.Series(pd.to_datetime(days)).dt.tz_localize("Europe/Paris"),
        pd.to_datetime(days).to_period("M"),
        np.array(days, "datetime64[ns]"),
        np.array(days, str),
        pl.Series(days),
        pd.Categorical.from_codes(period, ["Sep", "Oct", "Nov"], ordered=True),
    ):
        found = monitor(late[rows], p[rows], times[rows])
        assert_same(found, expected)
        assert (
            pd.DataFrame(found)["period"].astype(str)[2].startswith(("2024-11", "Nov"))
        )


@pytest.mark.parametrize("y", [[1, 1, None, 0], [None] * 4, [0, 0, 0, 0]])
@pytest.mark.parametrize("p", [[0, 1, 1e-320, 1], [0.3] * 4])
def test_degenerate_logs(y, p):
    found = monitor(y, p, [1, 2, 2, 3], metrics=METRICS)
    assert np.isfinite([found["accuracy_low"], found["log_loss_high"]]).all()
    assert not (found["recalibration_gain"] > 1).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metrics": ["auc"]}, "roc_auc"),
        ({"tolerance": 2}, "tolerance"),
        ({"period": [1, None, 2]}, "missing in row 1"),
        ({"period": [1, 2]}, "3 rows but period has 2"),
        ({"period": ["Jan", "Feb", "Feb"]}, "order in time"),
        ({"y_true": [0, 1, -1]}, "3 classes"),
        ({"y_true": ["a", "a", None]}, "Pass `labels`"),
        ({"y_proba": [0.1, np.nan, 0.3]}, "row 1"),
        ({"y_proba": np.full((3, 1001), 1 / 1001)}, "at most 1000 classes"),
        (
            dict.fromkeys(["y_true", "y_proba"], np.ones(10_001))
            | {"period": range(10_001)},
            "Round the times",
        ),
    ],
)
def test_refused(changes, message):
    log = {"y_true": [0, 1, None], "y_proba": [0.1, 0.2, 0.3], "period": [1, 1, 2]}
    with pytest.raises(ValueError, match=message):
        monitor(**log | changes)


def test_display():
    y, proba, period = make_log([0, 0, 2, 2, 2], 600)
    late, names = np.where(period < 4, y, np.nan), np.array(["$a$", *"bcde"])[period]
    table = pd.DataFrame(monitor(late, proba, names, metrics=["f1", "brier"]))
    display = MonitorDisplay(table).plot()
    _, measured, estimated = display.metric_axes_["brier"].lines
    assert_allclose([*measured.get_ydata(), *estimated.get_ydata()], table["brier"])
    assert len(estimated.get_ydata()) == 1
    (bar,) = display.ax_.patches
    assert_allclose(
        bar.get_bbox().intervaly, table.loc[4, ["f1_low", "f1_high"]].tolist()
    )
    calm, alarms = display.gain_ax_.containers
    assert (len(calm), len(alarms)) == (2, 2)
    display.figure_.canvas.draw()
    assert len({ax.bbox.x0.round() for ax in display.figure_.axes}) == 1
    assert r"\$a\$" in [tick.get_text() for tick in display.gain_ax_.get_xticklabels()]

    model, ax = LogisticRegression().fit(proba, y), plt.subplots()[1]
    display = MonitorDisplay.from_estimator(model, proba, late, period, ax=ax)
    assert display.ax_ is ax
    assert_allclose(display.table["accuracy"][0], model.score(proba[:600], y[:600]))
    plt.close("all")
