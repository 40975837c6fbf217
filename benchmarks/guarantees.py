"""Conformal coverage, bounded risk, caution and the shift test, over many draws.

A set of scored rows stands for the population. Draws from it are independent, so the
true coverage or risk of a fit is the one on the whole set.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from lightgbm import LGBMClassifier
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from mapie.risk_control import BinaryClassificationController
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skcredal as sc
from skcredal.shift import adjust_to_prior, estimate_prior, shift_test

from .data import as_proba, load_scores, read
from .tables import load_table
from .tools import Options, table


class ReadsProbabilities(ClassifierMixin, BaseEstimator):
    """A classifier whose input is a row's serial number, then its probabilities."""

    def fit(self, X: np.ndarray, y: Any = None) -> "ReadsProbabilities":
        self.classes_ = np.arange(X.shape[1] - 1)
        self.n_features_in_ = X.shape[1]
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X[:, 1:]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X[:, 1:].argmax(axis=1)


class Population(NamedTuple):
    """A model's probabilities for rows that it did not see, and their labels."""

    proba: np.ndarray
    y: np.ndarray

    @property
    def X(self) -> np.ndarray:
        return np.c_[np.arange(len(self.y)), self.proba]

    @property
    def head(self) -> FrozenEstimator:
        return FrozenEstimator(ReadsProbabilities().fit(self.X))

    def draw(self, n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw with replacement. `fit` is told by groups that repeats are no copies."""
        rng = np.random.default_rng(seed)
        rows = rng.integers(len(self.y), size=n_rows)
        serial = len(self.y) * (seed + 1) + np.arange(n_rows)
        return np.c_[serial, self.proba[rows]], self.y[rows]


def simulated(offset: float = 0.0) -> Population:
    """Return calibrated probabilities; an offset of -6 gives 4% positives."""
    rng = np.random.default_rng(0)
    proba = expit(rng.normal(offset, 3, size=50_000))
    return Population(np.c_[1 - proba, proba], 1 * (rng.random(len(proba)) < proba))


def flat(error_rate: float) -> Population:
    """Return the worst case for a bound: every cut-off has this same error rate."""
    proba = np.linspace(0.6, 0.999, 50_000)
    is_wrong = np.diff(np.floor(error_rate * np.arange(50_001) + 1 - 1e-9)) > 0
    return Population(np.c_[1 - proba, proba], 1 - is_wrong)


def saved(name: str) -> Population:
    split = load_scores(name)
    return Population(as_proba(split.source, split.X_test), split.y_test.astype(int))


@cache
def numeric_table(name: str) -> tuple[np.ndarray, np.ndarray]:
    if name == "simulated":
        return make_classification(8000, n_informative=8, n_classes=3, random_state=0)
    data = read(f"table_{name}")
    return np.nan_to_num(data["X"].astype(float)), data["y"].astype(int)


def classifier(name: str) -> Any:
    return {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)),
        "10 trees": RandomForestClassifier(10, random_state=0),
        "forest": RandomForestClassifier(50, random_state=0),
        "LightGBM": LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1),
        "neighbours": make_pipeline(
            StandardScaler(), KNeighborsClassifier(30, weights="distance")
        ),
    }[name]


def halves(name: str, n_train: int, seed: int = 0) -> list[np.ndarray]:
    X, y = numeric_table(name)
    return train_test_split(X, y, train_size=n_train, stratify=y, random_state=seed)


@cache
def scored(name: str, model: str) -> Population:
    X, X_new, y, y_new = halves(name, 3000)
    return Population(classifier(model).fit(X, y).predict_proba(X_new), y_new)


def percent(values: Any) -> str:
    return f"{np.mean(values):.1%}"


def covered(sets: np.ndarray, y: np.ndarray) -> np.ndarray:
    return sets[np.arange(len(y)), y]


def coverage_and_size(sets: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    return covered(sets, y).mean(), sets.sum(axis=1).mean()


def set_cells(outcomes: list) -> list[str]:
    """Format the mean over draws of each method's coverage and set size."""
    return [f"{share:.1%}, {size:.2f}" for share, size in np.mean(outcomes, axis=0)]


def frozen_sets(head: Any, coverage: float, *rows: np.ndarray) -> list[tuple]:
    X, y, X_new, y_new = rows
    sets = [
        sc.ConformalClassifier(head, coverage=coverage, allow_empty=allow_empty)
        .fit(X, y, groups=X[:, 0])
        .predict_set(X_new)
        for allow_empty in (False, True)
    ]
    peer = SplitConformalClassifier(head.estimator, confidence_level=coverage)
    sets.append(peer.conformalize(X, y).predict_set(X_new)[1][..., 0])
    return [coverage_and_size(mask, y_new) for mask in sets]


@cache
def clinc() -> tuple[LogisticRegression, dict[str, np.ndarray]]:
    data = read("clinc150_minilm")
    intents = np.unique(data["y_train"])
    for key, part in data.items():
        is_input = key.startswith("X")
        data[key] = part.astype(np.float32) if is_input else intents.searchsorted(part)
    return LogisticRegression(C=10).fit(data["X_train"], data["y_train"]), data


def conformal_frozen(options: Options) -> str:
    cases = {"simulated, 10 trees": (scored("simulated", "10 trees"), 0.9)}
    if not options.quick:
        cases |= {
            "CIFAR-10, VGG": (saved("probs_cifar10_vgg16"), 0.99),
            "CIFAR-100, ResNet": (saved("logits_cifar100_resnet50"), 0.9),
            "20 Newsgroups": (saved("probs_20news_cleanlab"), 0.95),
            "wine quality, 10 trees": (scored("wine_quality", "10 trees"), 0.9),
        }
    rows = []
    for name, (pool, coverage) in cases.items():
        outcomes = [
            frozen_sets(
                pool.head,
                coverage,
                *pool.draw(1000, seed),
                *pool.draw(2000, seed + 999),
            )
            for seed in range(5 if options.quick else 100)
        ]
        rows.append([name, f"{coverage:.0%}", *set_cells(outcomes)])
    if not options.quick:
        head, data = clinc()
        parts = (data[key] for key in ("X_val", "y_val", "X_test", "y_test"))
        outcome = frozen_sets(FrozenEstimator(head), 0.99, *parts)
        rows.append(["CLINC150, its own split", "99%", *set_cells([outcome])])
    header = ["scores", "target", "default", "allow_empty=True", "MAPIE"]
    return table("Frozen models: coverage and mean set size", header, rows)


def adaptive_sets(options: Options) -> str:
    """Compare the scores, and segments by difficulty, on the least confident fifth."""
    cases = {"simulated, 10 trees": scored("simulated", "10 trees")}
    if not options.quick:
        cases = {
            "CIFAR-100, ResNet": saved("logits_cifar100_resnet50"),
            "CIFAR-100, DenseNet": saved("probs_cifar100_densenet_bc_100"),
            "wine quality, forest": scored("wine_quality", "forest"),
        }
    rows = []
    for name, pool in cases.items():
        top, outcomes = pool.proba.max(axis=1), []
        fifth = np.digitize(top, np.quantile(top, [0.2, 0.4, 0.6, 0.8]))
        for seed in range(2 if options.quick else 20):
            old, new = np.split(
                np.random.default_rng(seed).permutation(len(top)), [2000]
            )
            masks = [
                sc.ConformalClassifier("probabilities", **choice)
                .fit(X[old], pool.y[old])
                .predict_set(X[new])
                for X, choice in [
                    (pool.proba, {}),
                    (pool.proba, {"conformity_score": "aps"}),
                    (np.c_[fifth, pool.proba], {"by": 0}),
                ]
            ]
            peer = SplitConformalClassifier(
                pool.head.estimator, conformity_score="aps", random_state=seed
            ).conformalize(pool.X[old], pool.y[old])
            masks.append(peer.predict_set(pool.X[new])[1][..., 0])
            is_hard, y = fifth[new] == 0, pool.y[new]
            outcomes.append(
                [
                    (*coverage_and_size(m, y), covered(m, y)[is_hard].mean())
                    for m in masks
                ]
            )
        means = np.mean(outcomes, axis=0)
        rows.append([name, *(f"{c:.1%} ({h:.1%}), {s:.2f}" for c, s, h in means)])
    header = ["scores", '"lac"', '"aps"', "by the fifth", 'MAPIE\'s "aps"']
    title = "At 90%: coverage (of the least confident fifth), and mean set size"
    return table(title, header, rows)


def rare_populations(options: Options) -> dict[str, Population]:
    cases = {"simulated": simulated(-6)}
    if not options.quick:
        cases["mammography, LightGBM"] = scored("mammography", "LightGBM")
        cases["bank marketing, LightGBM"] = scored("bank_marketing", "LightGBM")
    return cases


def conformal_by_class(options: Options) -> str:
    rows = []
    for name, pool in rare_populations(options).items():
        for by_class in (False, True):
            model, outcomes = sc.ConformalClassifier(pool.head, by_class=by_class), []
            for seed in range(5 if options.quick else 200):
                X, y = pool.draw(3000, seed)
                sets = model.fit(X, y, groups=X[:, 0]).predict_set(pool.X)
                hits = np.bincount(pool.y, covered(sets, pool.y))
                outcomes.append([*hits / np.bincount(pool.y), sets.sum(axis=1).mean()])
            common, rare, size = np.mean(outcomes, axis=0)
            cells = percent(common), percent(rare), f"{size:.2f}"
            rows.append([name, percent(pool.y), by_class, *cells])
    header = ["scores", "positives", "by_class", "negatives", "positives", "size"]
    return table("Coverage within each class, at 90%", header, rows)


def fitted_here(options: Options) -> Iterator[str]:
    cases = [("simulated", "logistic")]
    if not options.quick:
        cases = [
            ("dry_bean", "logistic"),
            ("spambase", "forest"),
            ("phoneme", "LightGBM"),
            ("pendigits", "neighbours"),
        ]
    set_rows, risk_rows = [], []
    for name, kind in cases:
        base, set_outcomes, outcomes = classifier(kind), [], []
        for seed in range(2 if options.quick else 40):
            X, X_new, y, y_new = halves(name, 1000, seed)
            X_new, y_new = X_new[:3000], y_new[:3000]
            if seed < 10:
                ours = sc.ConformalClassifier(base, coverage=0.97).fit(X, y)
                peer = CrossConformalClassifier(base, 0.97, random_state=seed)
                theirs = peer.fit_conformalize(X, y).predict_set(X_new)[1][..., 0]
                masks = ours.predict_set(X_new), theirs
                set_outcomes.append([coverage_and_size(m, y_new) for m in masks])
            model = sc.AbstainingClassifier(base, max_risk=0.05, confidence=0.95)
            answered = ~model.fit(X, y).predict_abstain(X_new)
            risk = error_rate(model.predict(X_new) != y_new, answered)
            outcomes.append([model.coverage_, answered.mean(), risk > 0.05])
        label = f"{name.replace('_', ' ')}, {kind}"
        set_rows.append([label, *set_cells(set_outcomes)])
        risk_rows.append([label, *map(percent, np.transpose(outcomes))])
    title = "Models that are not frozen: coverage and mean set size at 97%"
    yield table(title, ["data, model", "skcredal", "MAPIE, cross-conformal"], set_rows)
    title = "Models that are not frozen: max_risk=0.05, confidence=0.95"
    header = ["data, model", "coverage_", "new rows answered", "fits above max_risk"]
    yield table(title, header, risk_rows)


def error_rate(is_wrong: np.ndarray, answered: np.ndarray) -> float:
    return (is_wrong & answered).sum() / max(answered.sum(), 1)


def abstainer(pool: Population, **options: Any) -> Callable[..., np.ndarray]:
    model, everyone = sc.AbstainingClassifier(pool.head, **options), pool.X
    return lambda X, y: ~model.fit(X, y, groups=X[:, 0]).predict_abstain(everyone)


def mapie_abstainer(
    pool: Population, max_risk: float, method: str
) -> Callable[..., np.ndarray]:
    """Control the precision of "the prediction is right", at the loosest cut-off."""
    everyone = pool.proba.max(axis=1)

    def answer(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        peer = BinaryClassificationController(
            lambda top: np.c_[1 - top, top],
            "precision",
            1 - max_risk,
            0.95,
            fwer_method=method,
        ).calibrate(X[:, 1:].max(axis=1), 1 * (X[:, 1:].argmax(axis=1) == y))
        return everyone >= min(peer.valid_predict_params, default=np.inf)

    return answer


def bounded_risk(options: Options) -> str:
    cases = [("simulated", simulated(), 0.05), ("5.01% wrong", flat(0.0501), 0.05)]
    if not options.quick:
        cases += [
            ("CIFAR-10, VGG", saved("probs_cifar10_vgg16"), 0.02),
            ("CIFAR-100, ResNet", saved("logits_cifar100_resnet50"), 0.1),
            ("20 Newsgroups", saved("probs_20news_cleanlab"), 0.05),
            ("IMDb", saved("probs_imdb_cleanlab"), 0.05),
            ("adult, LightGBM", scored("adult", "LightGBM"), 0.05),
        ]
    rows = []
    for name, pool, max_risk in cases:
        bound = {"max_risk": max_risk, "confidence": 0.95}
        methods = [
            abstainer(pool, max_risk=max_risk),
            abstainer(pool, **bound),
            abstainer(pool, **bound, uncertainty="confidence"),
            mapie_abstainer(pool, max_risk, "bonferroni_holm"),
            mapie_abstainer(pool, max_risk, "fixed_sequence"),
        ]
        is_wrong, cells = pool.proba.argmax(axis=1) != pool.y, []
        for method in methods:
            seeds = range(5 if options.quick else 200)
            masks = (method(*pool.draw(2000, seed)) for seed in seeds)
            outcomes = [(m.mean(), error_rate(is_wrong, m) > max_risk) for m in masks]
            cells.append(", ".join(map(percent, np.transpose(outcomes))))
        rows.append([name, f"{max_risk:.0%}", *cells])
    header = ["scores", "max_risk", "no confidence", "confidence=0.95"]
    header += ['with uncertainty="confidence"', "MAPIE", "MAPIE, fixed sequence"]
    return table("Frozen models: rows answered, and fits above max_risk", header, rows)


def risk_by_class(options: Options) -> str:
    rows = []
    for name, pool in rare_populations(options).items():
        is_wrong = pool.proba.argmax(axis=1) != pool.y
        for by_class, confidence in [(False, None), (True, None), (True, 0.95)]:
            method = abstainer(
                pool, max_risk=0.05, by_class=by_class, confidence=confidence
            )
            outcomes = []
            for seed in range(3 if options.quick else 100):
                answered = method(*pool.draw(10_000, seed))
                risks = [error_rate(is_wrong, answered & (pool.y == k)) for k in (0, 1)]
                risk = risks[1] if answered.any() else np.nan
                outcomes.append([answered.mean(), risk, max(risks) > 0.05])
            cells = [
                "" if np.isnan(part).all() else percent(np.nanmean(part))
                for part in np.transpose(outcomes)
            ]
            rows.append([name, by_class, confidence, *cells])
    header = ["scores", "by_class", "confidence", "answered"]
    header += ["answered positives wrong", "fits above 5% in a class"]
    return table("A rare class, at max_risk=0.05", header, rows)


def caution_tasks(options: Options) -> Iterator[tuple]:
    """Yield a name, a credal model, familiar rows and labels, and unfamiliar rows."""
    X, y = load_digits(return_X_y=True) if options.quick else numeric_table("pendigits")
    X_old, X_new, y_old, y_new = train_test_split(X[y < 7], y[y < 7], random_state=0)
    model = sc.DistanceAwareClassifier(classifier("logistic"), random_state=0)
    yield "digits 0 to 6", model.fit(X_old, y_old), X_new, y_new, X[y >= 7]
    if not options.quick:
        head, data = clinc()
        model = sc.DistanceAwareClassifier(FrozenEstimator(head), random_state=0)
        model.fit(data["X_train"], data["y_train"])
        yield "CLINC150", model, data["X_test"], data["y_test"], data["X_oos"]


def caution(options: Options) -> str:
    rows = []
    for name, model, X, y, X_strange in caution_tasks(options):
        n_classes = len(model.classes_)
        costs = np.vstack([10 * (1 - np.eye(n_classes)), np.ones(n_classes)])
        both = np.vstack([X, X_strange])
        actions = {
            rule: sc.predict_action(model, both, costs, rule=rule)
            for rule in ("expected", "maximin")
        }
        is_novel = model.predict_novelty(both) > 0.95
        actions["expected, and ask if novelty > 0.95"] = np.where(
            is_novel, n_classes, actions["expected"]
        )
        for rule, action in actions.items():
            familiar = costs[action[: len(y)], y].mean()
            strange = np.where(action[len(y) :] == n_classes, 1, 10).mean()
            mixed = [familiar + s * (strange - familiar) for s in (0, 0.05, 0.2)]
            rows.append([name, rule, *(f"{cost:.2f}" for cost in mixed)])
    title = "Mean cost, where a mistake costs 10 and asking a person 1"
    return table(title, ["data", "rule", "no unfamiliar rows", "5%", "20%"], rows)


def shift_rates(options: Options) -> str:
    cases = [("simulated", "logistic")]
    if not options.quick:
        cases = [("adult", "LightGBM"), ("phoneme", "forest"), ("dry_bean", "logistic")]
    rows = []
    for name, kind in cases:
        X, X_new, y, y_new = halves(name, 2000)
        model, rng = classifier(kind).fit(X, y), np.random.default_rng(0)
        # Each cell of a damaged row has this chance to be that of another row.
        is_swapped = rng.random(X_new.shape) < 0.2
        damaged = np.where(is_swapped, rng.permuted(X_new, axis=0), X_new)
        proba, even = model.predict_proba(X_new), np.ones(len(y_new))
        changes = {
            "none": (proba, even),
            "odd classes twice as frequent": (proba, 1 + y_new % 2),
            "a fifth of the cells swapped": (model.predict_proba(damaged), even),
        }
        for change, (moved, odds) in changes.items():
            pvalues = []
            for seed in range(5 if options.quick else 400):
                old = rng.integers(len(y_new), size=2000)
                new = rng.choice(len(y_new), 2000, p=odds / odds.sum())
                test = shift_test(y_new[old], proba[old], moved[new], random_state=seed)
                pvalues.append(test[:2])
            alarms = np.transpose(pvalues) <= 0.05
            label = f"{name.replace('_', ' ')}, {kind}"
            rows.append([label, change, *map(percent, alarms)])
    header = ["data, model", "change", "pvalue", "pvalue_beyond_prior"]
    return table("shift_test: draws with a p-value of at most 0.05", header, rows)


def bank_marketing() -> str:
    frame, labels = load_table("bank_marketing")
    past = len(labels) * 4 // 5
    X, X_old, y, y_old = train_test_split(frame[:past], labels[:past], random_state=0)
    X_new, y_new, source = frame[past:], labels[past:], np.bincount(y) / len(y)
    rows = []
    for kind in ("LightGBM", "forest", "logistic"):
        encoder = make_column_transformer(
            (
                OneHotEncoder(handle_unknown="ignore", sparse_output=False),
                make_column_selector(dtype_include="category"),
            ),
            remainder=SimpleImputer(),
        )
        base = make_pipeline(encoder, classifier(kind))
        model = sc.BetaCalibration(base).fit(X, y)
        proba = model.predict_proba(X_new)
        prior = estimate_prior(proba, source)
        test = shift_test(y_old, model.predict_proba(X_old), proba, random_state=0)
        losses = [
            f"{log_loss(y_new, p):.2f}"
            for p in (proba, adjust_to_prior(proba, source, prior))
        ]
        rows.append([kind, percent(prior[1]), *losses, *test[:2]])
    title = f"The last fifth of bank marketing: {percent(y_new)} positives"
    header = ["model", "estimate_prior", "log loss", "adjusted"]
    return table(title, [*header, "pvalue", "pvalue_beyond_prior"], rows)


def run(options: Options) -> Iterator[str]:
    yield conformal_frozen(options)
    yield conformal_by_class(options)
    yield adaptive_sets(options)
    yield bounded_risk(options)
    yield risk_by_class(options)
    yield from fitted_here(options)
    yield caution(options)
    yield shift_rates(options)
    if not options.quick:
        yield bank_marketing()
