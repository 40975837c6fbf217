"""Cross-validated choice and blending of calibrators."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import get_scorer as get_sklearn_scorer
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._utils.mixture import mixture_weights
from ..metrics import get_scorer, get_scorer_names
from ._comparison.candidates import check_candidates, default_candidates
from ._comparison.folds import selection_folds
from ._comparison.trials import HeldOut, run_trial
from ._core.base import BaseCalibrator, chain_start
from ._core.checks import PROBABILITY, check_numbers
from ._core.docs import fill_docstring
from ._core.inner import InnerData
from ._core.reader import RawLogits
from ._core.rows import CalibrationRows
from ._core.steps import Chain, Clip, Mixture, Step

# A simpler candidate wins if its score is within this share of the best.
_NEAR_TIE = 2e-3
# Each candidate's pseudo-count in the blend, and the least share that is kept.
_BLEND_PRIOR = 0.3
_LEAST_SHARE = 0.01


@fill_docstring
class CalibratorCV(BaseCalibrator):
    """Choose and blend calibrators by cross-validation. Start with this one.

    The classifier is scored once, as for any calibrator. The candidates are then
    cross-validated on those scores, with the same splits.

    Parameters
    ----------
    %(estimator)s
    candidates : dict, default=None
        Names mapped to calibrators built on ``"logits"``, simplest first, or to
        ``"passthrough"`` for no calibration. The default list runs from
        ``"uncalibrated"`` to Gaussian processes followed by matrix scaling, and
        leaves out what the data is too small or too large for.
    scoring : str or callable, default="neg_log_loss"
        A name from :func:`skcredal.metrics.get_scorer` or scikit-learn, or a scorer;
        higher is better. It picks `best_name_`, which is the earliest candidate
        within 0.2% of the best score. Calibration errors make poor targets, since
        predicting the base rate wins them.
    blend : bool, default=True
        Whether to predict with a mixture of the candidates, weighted by held-out
        likelihood. That is much safer than one pick on small data. Under another
        `scoring`, the mixture is used only if it scores no worse than the pick.
    verbose : int, default=0
        Whether to show a progress bar.
    %(common)s

    Attributes
    ----------
    cv_results_ : dict of ndarray
        A table for ``pandas.DataFrame`` with a row for each candidate: its scores,
        rank, fit time and weight, and a ``"note"`` on why it won or was left out.
    best_name_ : str
        The name of the best single candidate.
    best_score_ : float
        Its held-out score.
    best_calibrator_ : calibrator
        That candidate, refitted on all the scores. It takes logits or
        log-probabilities in the order of `classes_`, and its classes are 0, 1, ...
    calibrators_ : dict
        The refitted candidates by name: the best, and all that have a weight.
    weights_ : dict
        Each name's share of the prediction, largest first.
    %(attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skcredal import CalibratorCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = CalibratorCV(GaussianNB()).fit(X, y)
    >>> model.predict(X[:2]), round(sum(model.weights_.values()), 6)
    (array([0, 0]), 1.0)
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BaseCalibrator._parameter_constraints,
        "candidates": [dict, None],
        "scoring": [str, callable],
        "blend": ["boolean"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        candidates: dict[str, Any] | None = None,
        scoring: str | Callable[..., float] = "neg_log_loss",
        blend: bool = True,
        verbose: int = 0,
        cv: Any = 5,
        ensemble: bool = False,
        classes: ArrayLike | None = None,
        response_method: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            estimator,
            cv=cv,
            ensemble=ensemble,
            classes=classes,
            response_method=response_method,
            n_jobs=n_jobs,
        )
        self.candidates = candidates
        self.scoring = scoring
        self.blend = blend
        self.verbose = verbose

    @property
    def best_calibrator_(self) -> BaseCalibrator:
        """The best single candidate, refitted."""
        return self.calibrators_[self.best_name_]

    def _get_scorer(self) -> Callable[..., float] | None:
        """Return the scorer, or None for the log loss, which the likelihoods give."""
        if callable(self.scoring):
            return self.scoring
        if self.scoring == "neg_log_loss":
            return None
        if self.scoring in get_scorer_names() and self.scoring.startswith("neg_"):
            return get_scorer(self.scoring)
        return get_sklearn_scorer(self.scoring)

    def _check_options(self, n_classes: int) -> None:
        self._get_scorer()
        if self.candidates is not None:
            for candidate in check_candidates(self.candidates).values():
                candidate._check_options(n_classes)

    def _run(self, tasks: list[Any], label: str) -> list[Any]:
        if not self.verbose:
            return Parallel(n_jobs=self.n_jobs)(tasks)
        results = Parallel(n_jobs=self.n_jobs, return_as="generator")(tasks)
        return list(tqdm(results, desc=label, total=len(tasks), unit="fit"))

    def _fit_rows(self, rows: CalibrationRows) -> None:
        if self.candidates is None:
            shape = rows.scores.values.shape
            candidates, notes = default_candidates(shape, rows.weight.sum())
        else:
            candidates, notes = check_candidates(self.candidates), {}
        names = [name for name in candidates if name not in notes]
        data = InnerData.build(rows.scores, rows.y, rows.weight, rows.groups)
        folds, scorer = selection_folds(rows), self._get_scorer()
        tasks = [
            delayed(run_trial)(candidates[name], data, fold, scorer is not None)
            for name in names
            for fold in folds
        ]
        trials = self._run(tasks, "Cross-validating")
        held_out = HeldOut(trials, folds, data, self.classes_, scorer)

        scores = held_out.scores
        if np.isnan(scores).any():
            raise ValueError(
                f"scoring={self.scoring!r} gave NaN on the held-out rows. Use another."
            )
        best = int(np.argmax(scores >= scores.max() - _NEAR_TIE * abs(scores.max())))
        shares = np.eye(len(names))[best]
        if self.blend:
            blend = _blend(held_out.likelihood, held_out.weight)
            if scorer is None or held_out.score_mixture(blend) >= scores[best]:
                shares = blend

        self.best_name_, self.best_score_ = names[best], float(scores[best])
        order = np.argsort(-shares, kind="stable")
        self.weights_ = {names[i]: float(shares[i]) for i in order if shares[i]}
        used = list(dict.fromkeys([self.best_name_, *self.weights_]))
        tasks = [delayed(data.fit)(candidates[name]) for name in used]
        self.calibrators_ = dict(zip(used, self._run(tasks, "Refitting"), strict=True))

        notes[self.best_name_] = "chosen: simpler, and within 0.2% of the best score"
        notes[names[scores.argmax()]] = "best score"
        self.cv_results_ = held_out.table(list(candidates), names, shares, notes)

    def _exported_attributes(self, with_intervals: bool) -> dict[str, Any]:
        attributes = super()._exported_attributes(with_intervals)
        attributes.pop("cv_results_", None)  # It holds timings, which never repeat.
        return attributes

    def _check_loaded(self) -> None:
        shares = np.array([*self.weights_.values()])
        check_numbers("weights_", shares, (None,), PROBABILITY)
        if abs(shares.sum() - 1) > 1e-9:
            raise ValueError("weights_ must sum to 1")
        for name in [self.best_name_, *self.weights_]:
            member = self.calibrators_[name]
            has_all = member.classes_.tolist() == [*range(len(self.classes_))]
            if not has_all or chain_start(member).estimator != "logits":
                raise ValueError(
                    f"the calibrator {name!r} must map logits of every class"
                )

    def _describe_map(self) -> Step:
        members = [self.calibrators_[name]._score_steps() for name in self.weights_]
        return Chain(RawLogits(), Mixture(members, [*self.weights_.values()]), Clip())


def _blend(likelihood: NDArray, weight: NDArray) -> NDArray:
    """Return mixture weights, without those too small to be worth a prediction."""
    shares = mixture_weights(likelihood, weight, _BLEND_PRIOR)[0]
    shares[shares < min(_LEAST_SHARE, shares.max())] = 0
    return shares / shares.sum()
