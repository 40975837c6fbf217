import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from skcredal.metrics import calibration_report
from tests.scores import make_proba, make_weighted

Y, Z, _ = make_weighted("plain", 600)
P = expit(Z)
REGION = np.array(["south", "north", "east"])[np.arange(600) % 3]
INTERVAL = "observed_over_expected_low", "observed_over_expected_high"


def numbers(*args, **options):
    return calibration_report(*args, output_dict=True, **options)


@pytest.mark.parametrize("design", ["plain", "lognormal"])
def test_two_class_columns_equal_independent_fits(design):
    y, z, weight = make_weighted(design, 600)
    p = expit(1.7 * z - 1)
    row = numbers(y, p, sample_weight=weight)["model"]
    fit = LogisticRegression(C=1e12, tol=1e-10).fit(1.7 * z[:, None] - 1, y, weight)
    assert_allclose(row["calibration_slope"], fit.coef_[0, 0], 1e-5)
    assert_allclose(row["calibration_intercept"], fit.intercept_[0], 1e-5)
    assert_allclose(row["auc"], roc_auc_score(y, p, sample_weight=weight))
    assert_allclose(row["observed_over_expected"], (weight @ y) / (weight @ p))


def test_the_interval_of_a_constant_forecast_is_wilsons():
    row = numbers(np.arange(200) < 7, np.full(200, 0.02))["model"]
    wilson = binomtest(7, 200).proportion_ci(method="wilson")
    assert_allclose([row[end] for end in INTERVAL], np.divide(wilson, 0.02))


@pytest.mark.parametrize("design", ["plain", "survey", "subsampled"])
def test_the_interval_covers_and_is_no_wider_than_needed(design):
    y, z, weight = make_weighted(design, 30_000)
    by = np.arange(len(y)) % 100
    table = pd.DataFrame(numbers(y, expit(z), sample_weight=weight, by=by)).T
    low, high = (table[end] for end in INTERVAL)
    assert ((low < 1) & (high > 1)).mean() >= 0.9
    assert (high - low).mean() < 1.3 * 2 * 1.96 * table["observed_over_expected"].std()


def test_each_segment_is_the_report_of_its_rows():
    weight = np.arange(600) % 4
    table = numbers(Y, {"a": P, "b": P**2}, sample_weight=weight, by=REGION)
    assert list(table)[:3] == [("a", "east"), ("b", "east"), ("a", "north")]
    rows = np.flatnonzero(REGION == "north").repeat(weight[REGION == "north"])
    alone = numbers(Y[rows], P[rows] ** 2)["model"]
    for end in INTERVAL:
        assert table["b", "north"].pop(end) == pytest.approx(alone.pop(end), rel=0.01)
    assert table["b", "north"] == pytest.approx(alone | {"n_rows": 150})


@pytest.mark.parametrize(
    "container",
    [
        list,
        lambda values: [np.nan if value is None else value for value in values],
        pl.Series,
        lambda values: pl.Series(values, dtype=pl.Categorical),
        lambda values: pd.Series(values, np.arange(600)[::-1], "string"),
        pd.Categorical,
        lambda values: pa.chunked_array([values]).dictionary_encode(),
        lambda values: pd.Series(values, dtype="string[pyarrow]"),
        lambda values: pd.DataFrame({"region": values}),
    ],
)
def test_containers_and_missing_values(container):
    by = [None] * 30 + REGION[30:].tolist()
    table = numbers(Y, P, by=container(by))
    assert list(table) == ["east", "north", "south", None]
    assert table[None] == pytest.approx(
        numbers(Y[:30], P[:30])["model"] | {"n_rows": 30}
    )


def test_segments_keep_their_natural_order():
    levels = ["south", "unused", "north", "east"]
    for by in (
        pd.Categorical(REGION, levels),
        pl.Series(REGION, dtype=pl.Enum(levels)),
    ):
        assert list(numbers(Y, P, by=by)) == ["south", "north", "east"]
    assert list(numbers(Y, P, by=[10, 2, np.nan] * 200)) == [2, 10, None]


@pytest.mark.filterwarnings("error")
def test_what_a_segment_does_not_determine_is_nan():
    y, p = [1, 0, 0, 0, 1, 0, 1], [0.5, 0.0, 0.0, 0.2, 0.7, 0.4, 0.4]
    by = ["one row", "zeros", "zeros", "separable", "separable", "tied", "tied"]
    table = pd.DataFrame(numbers(y, p, by=by)).T
    assert table["calibration_slope"].isna().all()
    assert table["auc"].dropna().to_dict() == {"separable": 1, "tied": 0.5}
    assert "nan" not in calibration_report(y, p, by=by)


def test_text():
    by = np.where(np.arange(600) < 50, "a long name " * 5, REGION)
    report = calibration_report(Y, {"raw": P, "calibrated": P}, by=by)
    assert repr(report) == str(report)
    assert max(map(len, report.splitlines())) <= 100
    assert type(pickle.loads(pickle.dumps(report))) is str
    header, east, *_ = calibration_report(Y, P, by=REGION).splitlines()
    auc = numbers(Y, P, by=REGION)["east"]["auc"]
    assert east[: header.index("AUC") + 3].endswith(f"{auc:.4f}")
    for n_classes in (2, 5, 6):
        text = calibration_report(*make_proba(200, n_classes)[::-1])
        assert ("top-5" in text, "AUC" in text) == (n_classes > 5, n_classes == 2)


def test_names_stay_text_in_a_notebook():
    report = calibration_report(Y, {"<b>&": P}, by=np.where(Y, "$1-$2", "</td>"))
    rows = ElementTree.fromstring(report._repr_html_()).findall("tbody/tr")
    names = [[cell.text for cell in row.findall("th")] for row in rows]
    assert names == [["$1-$2", "<b>&"], ["</td>", "<b>&"], ["all", "<b>&"]]


def test_bad_segments():
    with pytest.raises(ValueError, match="600 rows but by has 599"):
        calibration_report(Y, P, by=REGION[1:])
    for by in ("region", np.c_[REGION, REGION]):
        with pytest.raises(ValueError, match="one value for each row"):
            calibration_report(Y, P, by=by)
    with pytest.warns(UserWarning, match="Cut a numeric column"):
        calibration_report(Y[:60], P[:60], by=Z[:60])
