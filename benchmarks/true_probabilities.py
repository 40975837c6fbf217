"""How often CreNet's intervals hold the true probability, and how wide they are."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from skcredal import CreNetClassifier

from .tools import Options, table

SIZES = (500, 2000, 10_000)
N_TEST_ROWS = 2000
# Draws with lower seeds are for choosing the intervals' constants.
FIRST_SEED = 20


class Task(NamedTuple):
    """Standard normal columns, and the logits of all classes but the first."""

    n_columns: int
    logits: Callable[[np.ndarray], list[np.ndarray]]


TASKS = {
    "linear": Task(8, lambda x: [1.5 * x[0] - x[1] + 0.5 * x[2]]),
    "curved": Task(6, lambda x: [2 * np.sin(1.5 * x[0]) + x[1] * x[2]]),
    "rare positives": Task(8, lambda x: [x[0] + 0.8 * x[1] - 0.5 * x[2] - 3.8]),
    "three classes": Task(6, lambda x: [1.5 * x[0] + x[1], x[2] ** 2 - x[1] - 1]),
}
# Steep boundaries, on which the default fit usually keeps the sharp networks.
STEEP_TASKS = {
    "chequered": Task(4, lambda x: [5 * np.sin(2 * x[0]) * np.sin(2 * x[1])]),
    "kinked": Task(6, lambda x: [6 * abs(x[0]) - 5 * abs(x[1] + x[2])]),
    "five classes": Task(
        5,
        lambda x: [
            4 * x[0] * x[1],
            4 * abs(x[2]) - 3,
            3 * x[1] - 2 * x[3] ** 2,
            3 * np.sin(3 * x[0]),
        ],
    ),
}
# Curves so gentle that a few hundred rows hardly show them.
GENTLE_TASKS = {
    "gently curved": Task(6, lambda x: [x[0] + np.sin(1.5 * x[1]) + 0.4 * x[2] * x[3]]),
    "bowl": Task(4, lambda x: [0.6 * x[0] ** 2 - x[1] - 0.6]),
}


def draw(
    task: Task, n_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return rows, their labels, and the probabilities that those were drawn from."""
    X = rng.normal(size=(n_rows, task.n_columns))
    proba = softmax(np.column_stack([np.zeros(n_rows), *task.logits(X.T)]), axis=1)
    return X, rng.multinomial(1, proba).argmax(axis=1), proba


def coverage_and_width(model: Any, X: np.ndarray, proba: np.ndarray) -> list[float]:
    """Give the share of rows whose set holds all of `proba`, and the median width."""
    sets = model.predict_credal_set(X)
    return [sets.contains(proba).mean(), np.median(sets.upper - sets.lower)]


def measure(task: Task, n_rows: int, seed: int, device: str = "cpu") -> np.ndarray:
    """Fit once, and measure the default sets and the published ones."""
    rng = np.random.default_rng([FIRST_SEED + seed, n_rows])
    (X, y, _), (X_test, _, proba) = (draw(task, n, rng) for n in (n_rows, N_TEST_ROWS))
    model = CreNetClassifier(device=device, random_state=seed).fit(X, y)
    published = copy.copy(model).set_params(credal_set="mean", distance_aware=False)
    return np.array([coverage_and_width(m, X_test, proba) for m in (model, published)])


def run(options: Options) -> Iterator[str]:
    if options.quick:
        yield summarise({"linear": TASKS["linear"]}, (300,), options)
        return
    yield summarise(TASKS, SIZES, options)
    yield summarise(STEEP_TASKS, SIZES, options)
    yield summarise(GENTLE_TASKS, SIZES[:1], options)


def summarise(tasks: dict[str, Task], sizes: tuple[int, ...], options: Options) -> str:
    rows, means = [], []
    for name, task in tasks.items():
        for n_rows in sizes:
            found = np.array(
                [measure(task, n_rows, s, options.device) for s in options.seeds]
            )
            means.append(found.mean(axis=0))
            rows.append([name, f"{n_rows:,}", *_cells(means[-1], found[:, 0, 0].min())])
    published = ["Published: held", "Published: width"]
    return table(
        "Rows whose intervals hold the true probabilities, and the median width",
        ["Task", "Rows", "Held", "In the worst fit", "Width", *published],
        [*rows, ["Mean", "", *_cells(np.mean(means, axis=0), None)]],
    )


def _cells(mean: np.ndarray, worst: float | None) -> list[str]:
    (held, width), (published_held, published_width) = mean
    return [
        f"{held:.1%}",
        "" if worst is None else f"{worst:.1%}",
        f"{width:.3f}",
        f"{published_held:.1%}",
        f"{published_width:.3f}",
    ]
