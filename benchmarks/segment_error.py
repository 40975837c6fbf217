"""How much of a planted segment error Multicalibration removes, and its false alarms.

The true probabilities are known, so the errors on new rows hold no label noise.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import expit

from skcredal import Multicalibration, PlattScaling

from .tools import Options, table

Column = Callable[[pd.DataFrame], pd.Series]

# What the scores miss in the log-odds, and the segments in which that shows.
MISSED: dict[str, tuple[Column, Column]] = {
    "a category of 4 levels": (
        lambda f: (f["c0"].cat.codes - 1.5) / 1.5,
        lambda f: f["c0"],
    ),
    "a category of 20 levels": (
        lambda f: np.cos(f["c1"].cat.codes) * 1.5,
        lambda f: f["c1"],
    ),
    "a linear effect": (lambda f: f["x0"], lambda f: pd.qcut(f["x0"], 5)),
    "a U-shaped effect": (
        lambda f: f["x0"].abs() * 1.5 - 1,
        lambda f: pd.qcut(f["x0"], 5),
    ),
    "two columns' interaction": (
        lambda f: 2.0 * ((f["x0"] > 0.5) & (f["c0"] == 2)),
        lambda f: (f["x0"] > 0.5) & (f["c0"] == 2),
    ),
}


def draw_frame(n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Draw a score, 10 numbers and 2 categories, all independent."""
    frame = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("x")
    return frame.assign(
        c0=pd.Categorical(rng.integers(4, size=n_rows), range(4)),
        c1=pd.Categorical(rng.integers(20, size=n_rows), range(20)),
        score=rng.normal(-0.5, 1.2, n_rows),
    )


def fit(n_rows: int, missed: Column, rng: np.random.Generator) -> Multicalibration:
    frame = draw_frame(n_rows, rng)
    y = rng.random(n_rows) < expit(frame["score"] + missed(frame))
    model = Multicalibration(
        "logits",
        calibrator=PlattScaling("logits"),
        score_columns="score",
        random_state=0,
    )
    return model.fit(frame, y)


def share_removed(n_rows: int, missed: Column, segments: Column, seed: int) -> float:
    """Compare the mean gap of a row's segment with and without the correction."""
    rng = np.random.default_rng(seed)
    model, new = fit(n_rows, missed, rng), draw_frame(10_000, rng)
    truth = expit(new["score"] + missed(new))

    def error(proba: np.ndarray) -> float:
        gaps = (proba[:, 1] - truth).groupby(segments(new), observed=True)
        return gaps.transform("mean").abs().mean()

    before = error(model.calibrator_.predict_proba(new[["score"]]))
    after = error(model.predict_proba(new))
    return 1 - after / before


def run(options: Options) -> Iterator[str]:
    sizes = [300] if options.quick else [1000, 5000]
    rows = []
    for name, task in MISSED.items():
        shares = [[share_removed(n, *task, s) for s in options.seeds] for n in sizes]
        rows.append([name, *(f"{share:.0%}" for share in np.mean(shares, axis=1))])
    yield table(
        f"Segment error removed on new rows, mean of {len(options.seeds)} draws.",
        ["The scores ignore", *(f"{n:,} rows" for n in sizes)],
        rows,
    )

    n_draws, rng = 5 if options.quick else 100, np.random.default_rng(0)
    models = (fit(sizes[0], lambda f: 0 * f["score"], rng) for _ in range(n_draws))
    n_corrected = sum(model.loss_after_ < model.loss_before_ for model in models)
    yield (
        f"With nothing to correct in {sizes[0]:,} rows, {n_corrected} of {n_draws} "
        "fits kept a correction.\n"
    )
