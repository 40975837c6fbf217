"""Store a small model of every kind of fitted state, for later releases to load.

Run ``python -m tests.stored.make_archive NAME`` at a release. An archive is never
made again, since its point is that today's code did not write it.
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
import skops.io
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skcredal as sc
from tests.stored.archive import call, pack_input, write_archive
from tests.stored.backbone import Backbone

METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "predict_one_vs_rest",
    "predict_credal_set",
    "predict_interval",
    "predict_uncertainty",
    "predict_set",
    "predict_abstain",
    "predict_novelty",
    "explain_novelty",
    "score_samples",
)
NUMBERS = ["a", "b", "c"]
# The pickles of these parts load only in the scikit-learn that wrote them, or later.
VERSION_BOUND = (b"ColumnTransformer", b"sklearn.tree")


def draw(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def make_frame(n_rows, n_classes=2, effect=None, seed=0):
    """Return a frame with scores and features, and labels that follow both."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=NUMBERS)
    X["gaps"] = np.where(rng.random(n_rows) < 0.15, np.nan, rng.normal(size=n_rows))
    X["region"] = pd.Categorical(rng.choice(["east", "north", "west"], n_rows))
    X["shop"] = [f"shop {i}" for i in rng.integers(40, size=n_rows)]
    X["member"] = rng.random(n_rows) < 0.4
    logits = 1.5 * rng.normal(size=(n_rows, n_classes))
    X[[f"s{k}" for k in range(n_classes)]] = logits
    logits[:, 1] += np.asarray(2 * X.a - X.b if effect is None else effect(X))
    return X, draw(logits, rng)


def new_rows(X):
    """Return training rows, rows ever farther from them, and an unseen level."""
    if sparse.issparse(X):
        return sparse.vstack([X[:4], X[4:8] + 3 * X[8:12], 0 * X[:1]], format="csr")
    if not isinstance(X, pd.DataFrame):
        return np.concatenate([X[:4] * factor for factor in (1, -1.3, 2.5, 30)])
    new = X[:16].copy()
    for name in X.select_dtypes(float):
        new[name] *= np.repeat([1, -1.3, 2.5, 30], 4)
    if "shop" in new:
        new.loc[[5, 9], "shop"] = "unseen", None
    return new


def make_words(n_rows, n_columns=300):
    X = sparse.random_array(
        (n_rows, n_columns), density=0.03, random_state=0, format="lil"
    )
    y = np.arange(n_rows) % 2
    X[np.flatnonzero(y)[: n_rows // 3], 2:6] = 1.0
    return X.tocsr(), y


def booster(**options):
    return LGBMClassifier(n_estimators=5, num_leaves=4, verbose=-1, n_jobs=1, **options)


def encoded(classifier):
    columns = make_column_transformer(
        (StandardScaler(), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["region"]),
    )
    return make_pipeline(columns, classifier)


def corrections():
    effects = {
        "additive": lambda X: X.a + X.b - X.c + X.member + X.gaps.fillna(1),
        "one_column": lambda X: 3.0 * (X.region == "north"),
        "smooth": lambda X: 3 * X.a * X.b,
        "rule": lambda X: 8.0 * ((X.region == "east") == X.gaps.isna()) - 4,
        "mixed": lambda X: 2 * X.a * X.b + 2 * X.c + 4 * (X.member & (X.a > 0)),
        "none": lambda X: 0 * X.a,
    }
    platt, temperature = sc.PlattScaling("logits"), sc.TemperatureScaling("logits")
    seed = {"random_state": 0, "cv": 3}
    for name, effect in effects.items():
        for n_classes in (2, 3):
            X, y = make_frame(700, n_classes, effect)
            scores = [f"s{k}" for k in range(n_classes)]
            model = sc.Multicalibration(
                "logits", score_columns=scores, calibrator=temperature, **seed
            )
            yield f"correction_{name}_{n_classes}", model, X, y

    X, y = make_frame(600, 2, effects["mixed"])
    X = X.drop(columns="shop")
    yield "correction_booster", sc.Multicalibration(booster(), **seed), X, y
    model = sc.Multicalibration(booster(), ensemble=False, calibrator=platt, **seed)
    yield "correction_refitted", model, X, y
    model = sc.Multicalibration(encoded(GaussianNB()), calibrator=platt, **seed)
    yield "correction_pipeline", model, X, y
    model = sc.Multicalibration(
        booster(monotone_constraints=[1] + [0] * 7), calibrator=platt, **seed
    )
    yield "correction_constrained", model, X, y
    model = sc.Multicalibration(
        "probabilities", score_columns="p", features=["c", "member"], calibrator=platt
    )
    yield "correction_columns", model, X.assign(p=expit(X.s1)), y
    X = X[NUMBERS]
    frozen = FrozenEstimator(GaussianNB().fit(X[:50], y[:50]))
    model = sc.Multicalibration(frozen, features=StandardScaler(), calibrator=platt)
    yield "correction_transformer", model, X, y
    model = sc.Multicalibration(GaussianNB(), calibrator=sc.VennAbers("logits"), **seed)
    yield "correction_intervals", model, X.to_numpy(), y
    model = sc.Multicalibration("logits", score_columns=1, calibrator=platt, **seed)
    X, y = make_words(600)
    order = np.random.default_rng(0).permutation(600)
    yield "correction_sparse", model, X[order], y[order]
    X = np.random.default_rng(0).normal(size=(300, 140))
    model = sc.Multicalibration("logits", score_columns=0, calibrator=platt, **seed)
    yield "correction_wide", model, X, X[:, 0] + 2 * X[:, 1] > 0


def maps():
    rng = np.random.default_rng(0)
    score = rng.normal(size=400)
    y = rng.logistic(size=400) < score + 3 * np.sin(3 * score)
    bins = {"bins": sc.HistogramBinning("logits"), "platt": sc.PlattScaling("logits")}
    yield "map_projected", sc.CalibratorCV("logits", candidates=bins), score, y
    yield "map_monotone", sc.CalibratorCV("logits"), score, y
    model = sc.CalibratorCV("logits", candidates=bins, monotone=False)
    yield "map_falling", model, score, y
    model = sc.CalibratorCV("logits", candidates=bins, blend=False)
    yield "map_single", model, score, y
    yield "map_reversed", sc.CalibratorCV("logits", candidates=bins), -score, score > 0
    proba = np.round(expit(3 * score), 2)
    yield "map_probabilities", sc.CalibratorCV("probabilities"), proba, y
    model = sc.IsotonicCalibration(sc.TemperatureScaling("logits"))
    yield "map_chain", model, score, y
    X, y = make_frame(120, 3)
    model = sc.VectorScaling("logits", classes=[2, 0, 1])
    yield "map_named_columns", model, X[["s2", "s0", "s1"]], y


def wrappers():
    """Yield every wrapper on a frame, with two classes and with three."""
    calibrators = [
        getattr(sc.calibration, name)
        for name in sc.calibration.__all__
        if hasattr(getattr(sc.calibration, name), "to_json")
    ]
    for n_classes in (2, 3):
        X, y = make_frame(90, n_classes)
        mixed, X = X.drop(columns="shop"), X[NUMBERS]
        y = np.array(["cat", "dog", "fox"])[y]
        bayes, linear = GaussianNB(), LinearDiscriminantAnalysis()
        frozen = FrozenEstimator(GaussianNB().fit(X[:30], y[:30]))
        forest = RandomForestClassifier(10, max_depth=2, random_state=0)
        models = {
            cls.__name__: cls(bayes, cv=2, ensemble=n_classes == 2)
            for cls in calibrators
        } | {
            "folds_margins": sc.TemperatureScaling(linear, cv=3, ensemble=True),
            "folds_intervals": sc.VennAbers(bayes, cv=3, ensemble=True),
            "frozen": sc.PlattScaling(frozen),
            "calibrated_ensemble": sc.PlattScaling(
                sc.CredalEnsembleClassifier(bayes, n_members=2), cv=2, ensemble=True
            ),
            "bootstrap": sc.CredalEnsembleClassifier(bayes, n_members=3),
            "listed_members": sc.CredalEnsembleClassifier([bayes, linear]),
            "forest": sc.CredalEnsembleClassifier(forest),
            "conformal": sc.ConformalClassifier(bayes, coverage=0.8),
            "conformal_frozen": sc.ConformalClassifier(frozen, allow_empty=True),
            "conformal_calibrated": sc.ConformalClassifier(
                sc.VennAbers(bayes, cv=2), by_class=True, cv=2
            ),
            "abstaining": sc.AbstainingClassifier(bayes, coverage=0.7),
            "abstaining_risk": sc.AbstainingClassifier(frozen, max_risk=0.3),
            "abstaining_by_class": sc.AbstainingClassifier(
                bayes, max_risk=0.4, by_class=True
            ),
            "abstaining_novel": sc.AbstainingClassifier(
                sc.DistanceAwareClassifier(bayes), uncertainty="epistemic", cv=2
            ),
        }
        for name, model in models.items():
            yield f"frame_{name}_{n_classes}", model, X, y
        for cls in (
            sc.PlattScaling,
            sc.ConformalClassifier,
            sc.AbstainingClassifier,
            sc.CredalEnsembleClassifier,
            sc.DistanceAwareClassifier,
        ):
            yield f"booster_{cls.__name__}_{n_classes}", cls(booster()), mixed, y
    scores = mixed[["s0", "s1", "s2"]].to_numpy()
    yield "conformal_scores", sc.ConformalClassifier("logits"), scores, y
    model = sc.AbstainingClassifier("logits", coverage=0.7)
    yield "abstaining_scores", model, scores, y
    model = sc.ConformalClassifier(booster(), by="region", conformity_score="aps", cv=2)
    yield "conformal_by_column", model, mixed, y
    yield "centered_without_labels", sc.CenteredScaling("logits"), scores, None


def streams():
    """Yield models whose last third of the rows comes through `partial_fit`."""
    online = sc.OnlineCalibration
    for n_classes in (2, 3):
        X, y = make_frame(450, n_classes)
        scores = [f"s{k}" for k in range(n_classes)]
        model = online("logits", score_columns=scores, delay=20)
        yield f"stream_features_{n_classes}", model, X, y
        model = online("logits", score_columns=scores, features=[])
        yield f"stream_scores_{n_classes}", model, X, y
    X, bayes = X[NUMBERS], GaussianNB()
    yield "stream_conformal", sc.ConformalClassifier(online(bayes, cv=2), cv=2), X, y
    yield "stream_by_class", sc.ConformalClassifier(bayes, by_class=True, delay=9), X, y
    yield "stream_abstaining", sc.AbstainingClassifier(bayes, max_risk=0.3), X, y


def distances():
    aware, bayes = sc.DistanceAwareClassifier, GaussianNB()
    X, y = make_frame(150, 3)
    numbers, rng = X[NUMBERS], np.random.default_rng(0)
    yield "distance_table", aware(DummyClassifier()), X, y
    yield "distance_pipeline", aware(encoded(bayes)), X, y
    yield "distance_margins", aware(LinearDiscriminantAnalysis()), numbers, y
    yield "distance_columns", aware(bayes, features=["a", "c"]), numbers, y
    yield "distance_transformer", aware(bayes, features=StandardScaler()), numbers, y
    yield "distance_credal", aware(sc.VennAbers(bayes, cv=2)), numbers, y
    yield "distance_frozen", aware(FrozenEstimator(bayes.fit(numbers, y))), numbers, y
    copies = np.repeat(numbers.to_numpy()[:50], 3, axis=0)
    yield "distance_copies", aware(bayes), copies, np.repeat(y[:50], 3)
    near = copies + rng.normal(scale=0.01, size=copies.shape)
    yield "distance_near_copies", aware(bayes), near, np.repeat(y[:50], 3)
    yield "distance_sparse", aware(MultinomialNB()), *make_words(80)
    yield "distance_wide", aware(bayes), rng.normal(size=(40, 200)), y[:40]
    X = rng.normal(size=(220, 20))
    yield "distance_embedding", aware(bayes), X, X[:, :3].argmax(axis=1)


def networks():
    small = {"n_members": 2, "hidden_layer_sizes": (8, 8)}
    short = {"max_epochs": 4, **small}
    crenet, deep = sc.CreNetClassifier, sc.DeepEnsembleClassifier
    X, y = make_frame(150, 3)
    numbers, is_second = X[NUMBERS].to_numpy(), y == 1
    yield "network_smooth", crenet(**small), X, y
    yield "network_smooth_2", crenet(**small), numbers, is_second
    yield "network_smooth_ensemble", deep(**small), X, y
    yield "network_sharp", crenet(**short), X, y
    yield "network_sharp_2", crenet(**short, dtype="float32"), numbers, is_second
    yield "network_no_novelty", crenet(**short, distance_aware=False), X, y
    model = crenet(**short, credal_set="mean", numeric_embedding=False)
    yield "network_plain", model, numbers, y
    yield "network_dropout", deep(**short, dropout=0.2, n_dropout_samples=3), X, y
    yield "network_sparse", crenet(**short), *make_words(80, 600)
    wide = np.random.default_rng(0).normal(size=(60, 150))
    yield "network_wide", crenet(**short), wide, y[:60]
    model = crenet(module=Backbone, n_members=2, max_epochs=4)
    yield "network_custom", model, numbers, y
    yield "network_conformal", sc.ConformalClassifier(crenet(**short), cv=2), X, y


def sample_files(name, model, X, with_skops):
    """Return a fitted model as a pickle and in other formats, and its outputs."""
    outputs = {m: call(model, m, X) for m in METHODS if hasattr(model, m)}
    pickled = pickle.dumps(model)
    assert b"pandas.core" not in pickled
    is_bound = any(part in pickled for part in VERSION_BOUND)
    needs = sklearn.__version__ if is_bound else "0"
    files = {
        f"{name}.expected": pickle.dumps((pack_input(X), outputs, needs)),
        f"{name}.pkl": pickled,
    }
    if with_skops:
        files[f"{name}.skops"] = skops.io.dumps(model)
    if hasattr(model, "to_json") and isinstance(model.estimator, str):
        files[f"{name}.json"] = model.to_json().encode()
    return files


def main(release):
    warnings.simplefilter("ignore")
    files = {}
    for kind in (corrections, maps, wrappers, streams, distances, networks):
        seen = set()
        for name, model, X, y in kind():
            model = sklearn.clone(model)
            seeds = [p for p in model.get_params() if p.endswith("random_state")]
            model.set_params(**dict.fromkeys(seeds, 0))
            if kind is streams:
                model.fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
            else:
                model.fit(X, y)
            is_scaled = getattr(model, "estimator", None) != "probabilities"
            rows = new_rows(X) if is_scaled else X[:16]
            # A skops file holds the same state and is slow to load, so few are kept.
            files |= sample_files(name, model, rows, type(model) not in seen)
            seen.add(type(model))
    write_archive(Path(__file__).parent / f"{release}.tar.xz", files)


if __name__ == "__main__":
    main(sys.argv[1])
