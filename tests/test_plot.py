import io
import sys
from itertools import pairwise
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skcredal as sc
from skcredal import metrics, plot
from tests.estimators import CALIBRATORS, logistic, name_of
from tests.scores import make_logits, make_proba, make_votes, make_weighted

X, Y = make_logits(200)
P = make_proba(200)[0]


@pytest.fixture(autouse=True)
def render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_reliability_equals_scikit_learn_and_skips_empty_bins():
    p, y = np.repeat([0.12, 0.55, 0.93], 40), np.arange(120) % 3 == 0
    display = plot.ReliabilityDisplay.from_predictions(y, p, n_bins=10)
    assert_allclose(
        display.lines_[0].get_data()[::-1], calibration_curve(y, p, n_bins=10)
    )
    assert [bar.get_height() for bar in display.count_ax_.patches] == [40, 40, 40]
    low, high = display.curves[0].band
    assert_allclose(
        [low[1], high[1]],
        0.55 + np.array([-1, 1]) * 1.645 * np.sqrt(0.55 * 0.45 / 40),
        atol=0.03,
    )


def test_reliability_kinds_and_shared_axes():
    model = logistic().fit(X, np.array(list("abc"))[Y])
    labels = model.classes_[Y]
    first = plot.ReliabilityDisplay.from_predictions(Y, {"one": P, "two": P})
    assert f"ECE {metrics.top_label_ece(Y, P):.3f}" in first.lines_[0].get_label()
    second = plot.ReliabilityDisplay.from_estimator(
        model, X, labels, kind="classwise", ax=first.ax_
    )
    assert second.count_ax_ is first.count_ax_
    assert len({line.get_color() for line in second.lines_}) == 3
    one = plot.ReliabilityDisplay.from_estimator(model, X, labels, pos_label="b")
    assert_array_equal(one.lines_[0].get_xydata(), second.lines_[1].get_xydata())
    many = plot.ReliabilityDisplay.from_predictions(
        *make_proba(400, 12)[::-1], kind="classwise"
    )
    assert len(many.ax_.get_legend().texts) == 2
    with pytest.raises(ValueError, match="pos_label"):
        plot.ReliabilityDisplay.from_predictions(Y, P, kind="binary")


@pytest.mark.parametrize("cls", CALIBRATORS, ids=name_of)
def test_map_is_the_calibrators_function(cls):
    votes, y = make_votes(200, 2)
    model = cls("probabilities", cv=2).fit(votes, y)
    for column in (0, 1):
        x, curve = plot.CalibrationMapDisplay.from_estimator(
            model, pos_label=column, latent=False
        ).line_.get_data()
        rows = np.c_[1 - x, x] if column else np.c_[x, 1 - x]
        assert_allclose(curve, model.predict_proba(rows)[:, column], atol=1e-9)
    points = plot.CalibrationMapDisplay.from_estimator(model, votes).line_.get_xydata()
    assert_allclose(points, np.c_[votes[:, 1], model.predict_proba(votes)[:, 1]])


@pytest.mark.parametrize("cls", [sc.HistogramBinning, sc.IMaxBinning], ids=name_of)
@pytest.mark.parametrize("K", [2, 3])
def test_bin_edges_are_where_the_map_steps(cls, K):
    model = cls("probabilities", n_bins=4).fit(*make_votes(400, K, n_votes=20))
    display = plot.CalibrationMapDisplay.from_estimator(model, pos_label=0)
    steps = display.x[np.flatnonzero(np.diff(display.y))]
    assert_allclose(np.sort(display.bin_edges), steps, atol=2e-3)


def test_latent_function():
    model = sc.GaussianProcessCalibration("logits").fit(X, Y)
    display = plot.CalibrationMapDisplay.from_estimator(model)
    assert_allclose([display.y, display.std], model.latent_function(display.x))
    assert_allclose(
        np.diff(display.reference[1]) / np.diff(display.x), 1 / model.temperature_
    )


def test_simplex_polygons_are_convex_and_arrows_end_at_the_predictions():
    sets = sc.CredalSet([[0.1, 0.2, 0.1], [0, 0, 0]], [[0.5, 0.6, 0.6], [1, 1, 1]])
    for polygon in plot.SimplexDisplay.from_predictions(sets).polygons_:
        x, y = polygon.get_xy().T
        area = abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
        assert area == pytest.approx(ConvexHull(polygon.get_xy()).volume)
    assert area == pytest.approx(np.sqrt(3) / 4)
    model = make_pipeline(FunctionTransformer(), sc.VennAbers("logits")).fit(X, Y)
    display = plot.SimplexDisplay.from_estimator(model, X[:5])
    arrows = display.arrows_
    assert_allclose(
        np.c_[arrows.X + arrows.U, arrows.Y + arrows.V], display.points_.get_offsets()
    )
    assert_allclose(display.before, P[:5])
    with pytest.raises(ValueError, match="3 classes, but there are 4"):
        plot.SimplexDisplay.from_predictions(make_proba(5, 4)[0])


def test_intervals_and_rejection():
    model = sc.CredalEnsembleClassifier(logistic(), random_state=0).fit(X, Y)
    display = plot.CredalIntervalDisplay.from_estimator(model, X, row=3, top_k=2)
    top = np.argsort(-model.predict_proba(X)[3])[:2]
    assert_allclose(
        np.c_[display.lower, display.upper], model.predict_interval(X)[3, top]
    )
    curve = metrics.accuracy_rejection_curve(
        Y, model.predict(X), model.predict_uncertainty(X).total
    )
    assert_allclose(
        plot.RejectionCurveDisplay.from_estimator(model, X, Y).line_.get_data(),
        curve[:2],
    )


def texts(display):
    """Return what the figure shows as plain text, which excludes formulas."""
    with plt.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(svg := io.StringIO(), format="svg")
    nodes = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
    return [(node.text or "").strip() for node in nodes]


def test_names_stay_text():
    names = np.array(["$$", "$a$", "_b"])
    sets = sc.CredalSet([[0.1, 0.2, 0.3]], [[0.5, 0.4, 0.6]])
    candidates = {name: sc.TemperatureScaling("logits") for name in names.tolist()}
    model = sc.CalibratorCV("logits", candidates=candidates, cv=2).fit(X, names[Y])
    segments = metrics.worst_segments(Y, P, X, n=3) | {"segment": names}
    rejection, curves = plt.subplots()[1], plt.subplots()[1]
    for name in names:
        last = (
            plot.RejectionCurveDisplay.from_predictions(
                Y, P, Y, name=name, ax=rejection
            ),
            plot.CalibrationMapDisplay.from_estimator(
                model, pos_label="$$", name=name, ax=curves
            ),
        )
    reliability = plot.ReliabilityDisplay.from_predictions
    for display in (
        *last,
        reliability(Y, dict.fromkeys(names, P)),
        reliability(names[Y], P, kind="classwise"),
        plot.SimplexDisplay.from_predictions(sets, labels=names),
        plot.CredalIntervalDisplay.from_predictions(sets, labels=names),
        plot.CalibratorRankingDisplay.from_estimator(model),
        plot.WorstSegmentsDisplay(segments).plot(),
    ):
        assert set(names) <= {text.split(" ")[0] for text in texts(display)}
    display = reliability(names[Y], P, pos_label="$a$")
    assert "Predicted probability of class $a$" in texts(display)


@pytest.mark.parametrize("labels", [None, ["ham", "spam"], ["spam", "ham"]])
def test_one_column_belongs_to_pos_label(labels):
    y, z, _ = make_weighted("plain")
    p, options = expit(z), {"pos_label": "ham", "labels": labels}
    draw = plot.ReliabilityDisplay.from_predictions
    named = draw(np.where(y, "ham", "spam"), p, **options)
    assert_allclose(named.curves[0][1:4], draw(y, p).curves[0][1:4])
    points = plot.CalibrationMapDisplay.from_predictions(p, p[:, None] ** 2, **options)
    assert_allclose([points.x, points.y], [p, p**2])


def test_numerals_stored_as_text_warn_once():
    proba, y = make_proba(200, 12)
    with pytest.warns(UserWarning, match="`labels`") as said:
        plot.ReliabilityDisplay.from_predictions(
            y.astype(str), {"a": proba, "b": proba}
        )
    assert len(said) == 1


@pytest.mark.parametrize("design", ["lognormal", "huge", "subsampled"])
def test_the_band_holds_calibrated_points_under_weights(design):
    y, z, weight = make_weighted(design, 3000)
    (curve,) = plot.ReliabilityDisplay.from_predictions(
        y, expit(z), sample_weight=weight, n_bins=60, strategy="quantile"
    ).curves
    low, high = curve.band
    assert np.mean((low <= curve.rate) & (curve.rate <= high + 1e-12)) >= 0.8
    assert np.median(high - low) < 0.4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", ["linear", "log", "logit"])
@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_rare_events_are_all_on_the_axes_and_bars_do_not_overlap(scale, strategy):
    rng = np.random.default_rng(0)
    p = np.r_[0, 1, expit(rng.normal(-4.5, 1.2, 3000))]
    y = rng.random(len(p)) < p
    display = plot.ReliabilityDisplay.from_predictions(
        y,
        {"a": p, "b": p if strategy == "quantile" else p / 2},
        scale=scale,
        strategy=strategy,
    )
    ax, bars = display.ax_, display.count_ax_.patches
    assert ax.get_xscale() == ax.get_yscale() == scale
    for line in display.lines_:
        points = (ax.transData - ax.transAxes).transform(line.get_xydata())
        assert ((points > 0) & (points < 1)).all()
        assert (
            scale == "linear" or np.sum((points[:, 0] > 0.2) & (points[:, 0] < 0.8)) > 6
        )
    assert sum(bar.get_height() for bar in bars) == 2 * len(p)
    ends = sorted((bar.get_x(), bar.get_x() + bar.get_width()) for bar in bars)
    assert (np.diff(np.ravel(ends)) > -1e-12).all()
    plot.ReliabilityDisplay.from_predictions(y, p**2, scale=scale, ax=ax)
    assert len(display.count_ax_.patches) == len(ends)


def test_venn_abers_shows_its_interval():
    model = sc.VennAbers("probabilities").fit(*make_proba(100, 2))
    display = plot.CalibrationMapDisplay.from_estimator(model, pos_label=0)
    bounds = model.predict_interval(np.c_[display.x, 1 - display.x])[:, 0]
    assert_allclose(np.transpose(display.interval), bounds, atol=1e-9)
    assert "Interval" in texts(display)


def test_fold_models_and_wrappers():
    model = sc.VennAbers(logistic(), cv=2, ensemble=True).fit(X, Y)
    assert plot.CalibrationMapDisplay.from_estimator(model).interval is not None
    display = plot.SimplexDisplay.from_estimator(model, X[:5])
    assert_allclose(display.proba, model.predict_proba(X[:5]))
    raw = np.mean([fold.predict_proba(X[:5]) for fold in model.estimators_], axis=0)
    assert_allclose(display.before, raw, atol=0.03)
    with pytest.raises(TypeError, match="AbstainingClassifier is no calibrator"):
        plot.CalibrationMapDisplay.from_estimator(sc.AbstainingClassifier(model))


def test_worst_segments():
    model = logistic().fit(X[:, :1], Y)
    table = metrics.worst_segments(Y, model.predict_proba(X[:, :1]), X, random_state=0)
    display = plot.WorstSegmentsDisplay(table, alpha=table["pvalue"][0] * 1.001).plot()
    assert_allclose(display.expected_.get_offsets()[:, 0], table["expected"])
    assert_allclose(display.observed_.get_offsets()[:, 0], table["observed"])
    colors = display.observed_.get_facecolors()
    assert (colors[0] != colors[-1]).any()
    display = plot.WorstSegmentsDisplay.from_estimator(model, X[:, :1], Y, n=2)
    assert len(display.ax_.get_yticklabels()) == 2


def test_only_a_lone_candidate_is_called_chosen():
    results = {
        "name": np.array(["late", "a", "b"]),
        "mean_test_score": np.array([np.nan, -0.3, -0.31]),
        "weight": np.array([0, 0.12, 0.88]),
        "note": np.array(["dropped", "", ""]),
        "split0_test_score": np.array([-2, -0.3, -0.3]),
        "split1_test_score": np.array([np.nan, -0.3, -0.32]),
    }
    shown = texts(plot.CalibratorRankingDisplay(results, best_name="a").plot())
    assert {"12%", "88%", "dropped"} <= set(shown)
    assert "chosen" not in " ".join(shown)
    assert "a (best alone)" in shown
    shown = texts(plot.CalibratorRankingDisplay(results, best_name="b").plot())
    assert "b (simpler, near tie)" in shown
    results["weight"] = np.array([0, 1, 0])
    assert "a (chosen)" in texts(
        plot.CalibratorRankingDisplay(results, best_name="a").plot()
    )


def test_ranking():
    model = sc.CalibratorCV("logits", cv=2).fit(X, Y)
    scores = model.cv_results_["mean_test_score"]
    bars = plot.CalibratorRankingDisplay.from_estimator(model).bars_
    assert_allclose(
        [bar.get_width() for bar in bars],
        np.sort(np.nanmax(scores) - scores[~np.isnan(scores)]),
    )


def test_missing_matplotlib_names_the_extra(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ImportError, match=r"\[plot\]"):
            plot.ReliabilityDisplay.from_predictions(Y, P)


@pytest.mark.parametrize("layout", ["constrained", "tight", None])
def test_reliability_labels_stay_on_the_figure(layout):
    figure, ax = plt.subplots(layout=layout)
    display = plot.ReliabilityDisplay.from_predictions(Y, P, ax=ax)
    figure.canvas.draw()
    assert display.count_ax_.xaxis.label.get_window_extent().y0 >= 0
    assert display.count_ax_.bbox.y1 < ax.bbox.y0


def test_long_names_stay_on_the_figure_and_apart():
    long = "boosted trees from a grid search, with a depth of 6, a rate of 0.05 and 400"
    names = np.array([f"{letter} {long}" for letter in "abc"])
    model = sc.VennAbers("logits").fit(X, names[Y])
    candidates = {name: sc.TemperatureScaling("logits") for name in names.tolist()}
    blend = sc.CalibratorCV("logits", candidates=candidates, cv=2).fit(X, Y)
    rules = [f"{name} = {long} and age > 55" for name in names]
    segments = metrics.worst_segments(Y, P, X, n=3) | {"segment": rules}
    reliability = plot.ReliabilityDisplay.from_predictions
    for display in (
        reliability(names[Y], P, kind="classwise"),
        reliability(names[Y], P, pos_label=names[0], name=long),
        plot.CalibrationMapDisplay.from_estimator(model, name=long),
        plot.RejectionCurveDisplay.from_estimator(model, X, names[Y], name=long),
        plot.CredalIntervalDisplay.from_estimator(model, X),
        plot.CalibratorRankingDisplay.from_estimator(blend),
        plot.WorstSegmentsDisplay(segments).plot(),
    ):
        figure, ax = display.figure_, display.ax_
        figure.canvas.draw()
        assert ax.get_position().width > 0.35
        parts = [ax.get_legend(), *(each.xaxis.label for each in figure.axes)]
        for box in (part.get_window_extent() for part in parts if part is not None):
            assert 0 <= box.x0 <= box.x1 <= figure.bbox.x1
        boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
        assert not any(a.overlaps(b) for a, b in pairwise(boxes))
