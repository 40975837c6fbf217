"""Cross-validating the candidates, with those that add nothing dropped early."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from ..._meta.folds import Split
from ..._utils.numerics import at_labels
from .._core.base import BaseCalibrator, chain_start
from .._core.inner import InnerData, predict_inner
from .._core.rows import sample_rows
from .results import Trial, find_redundant

Candidates = dict[str, BaseCalibrator]

# These cost next to nothing, and are what the others are read against.
_BASELINES = ("uncalibrated", "temperature")
# The log-likelihood that a candidate must add to the blend on the first fold.
_LEAST_GAIN = 0.1
# With more classes than rows, a sample of this many scores screens the candidates
# first. It holds few rows, so a gain must be beyond their noise.
_SCREEN_SIZE = 2**21
_LEAST_GAIN_ON_SAMPLE = 2.0


def _try(
    chains: Candidates, data: InnerData, fold: Split, keep_proba: bool
) -> dict[str, Trial]:
    """Fit candidates on one side of a fold, and predict the other."""
    train, test = map(data.take, fold)
    fitted: dict[int, BaseCalibrator] = {}
    trials = {}
    for name, candidate in chains.items():
        start = perf_counter()
        model = train.fit(candidate, fitted)
        seconds = perf_counter() - start
        proba = predict_inner(model, test.logits)
        likelihood = np.maximum(at_labels(proba, test.y), np.finfo(np.float64).eps)
        trials[name] = Trial(likelihood, proba if keep_proba else None, seconds)
    return trials


def _fit(chains: Candidates, data: InnerData) -> Candidates:
    fitted: dict[int, BaseCalibrator] = {}
    return {name: data.fit(candidate, fitted) for name, candidate in chains.items()}


@dataclass(frozen=True)
class CrossValidation:
    """Candidates, and the rows on which they are fitted and compared."""

    candidates: Candidates
    data: InnerData
    n_jobs: int | None
    verbose: int

    def refit(self, names: list[str]) -> Candidates:
        """Fit these candidates on all the rows."""
        return self._run(_fit, names, [()], "Refitting")[0]

    def cross_validate(
        self, names: list[str], folds: list[Split], keep_proba: bool = False
    ) -> list[dict[str, Trial]]:
        """Return the trials of these candidates on each fold."""
        jobs = [(fold, keep_proba) for fold in folds]
        return self._run(_try, names, jobs, "Cross-validating")

    def screen(
        self, names: list[str], folds: list[Split]
    ) -> tuple[list[dict[str, Trial]], dict[str, str]]:
        """Cross-validate only what proves useful on one fold; say what was dropped."""
        notes: dict[str, str] = {}
        index = int(np.argmax([len(train) for train, _ in folds]))
        train, test = folds[index]
        n_classes = self.data.logits.shape[1]
        if _SCREEN_SIZE < len(train) * n_classes < n_classes**2:
            sample = train[sample_rows(len(train), max(50, _SCREEN_SIZE // n_classes))]
            (trials,) = self.cross_validate(names, [(sample, test)])
            note = f"dropped: no gain when fitted on {len(sample)} rows"
            notes |= dict.fromkeys(
                self._without_gain(trials, test, is_sample=True), note
            )
        (first,) = self.cross_validate(_without(names, notes), [folds[index]])
        if len(folds) == 1:
            return [first], notes
        note = "dropped after one fold: it added nothing to the blend"
        notes |= dict.fromkeys(self._without_gain(first, test, is_sample=False), note)
        rest = self.cross_validate(
            _without(names, notes), folds[:index] + folds[index + 1 :]
        )
        return [*rest[:index], first, *rest[index:]], notes

    def _without_gain(
        self, trials: dict[str, Trial], test: NDArray, is_sample: bool
    ) -> list[str]:
        names, weight = np.array([*trials]), self.data.weight[test]
        likelihood = np.column_stack([trial.likelihood for trial in trials.values()])
        is_kept = np.isin(names, _BASELINES)
        is_kept[np.argmax(weight @ np.log(likelihood))] |= not is_sample
        gain = _LEAST_GAIN_ON_SAMPLE if is_sample else _LEAST_GAIN
        return names[find_redundant(likelihood, weight, is_kept, gain)].tolist()

    def _run(
        self, work: Callable[..., dict], names: list[str], jobs: list[Any], label: str
    ) -> list[dict[str, Any]]:
        """Do each job for all candidates; chains that start alike share that fit."""
        by_start: dict[int, Candidates] = defaultdict(dict)
        for name in names:
            candidate = self.candidates[name]
            by_start[id(chain_start(candidate))][name] = candidate
        tasks = [
            delayed(work)(chains, self.data, *job)
            for job in jobs
            for chains in by_start.values()
        ]
        results = Parallel(
            n_jobs=self.n_jobs, return_as="generator" if self.verbose else "list"
        )(tasks)
        merged: list[dict[str, Any]] = [{} for _ in jobs]
        for index, result in enumerate(
            tqdm(results, label, len(tasks), unit="fit") if self.verbose else results
        ):
            merged[index // len(by_start)] |= result
        return [{name: results[name] for name in names} for results in merged]


def _without(names: list[str], notes: dict[str, str]) -> list[str]:
    return [name for name in names if name not in notes]
