"""Cross-validated choice and blending of calibrators."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer as get_sklearn_scorer

from .._utils.sklearn_compat import StrOptions
from .._utils.warnings import warn
from ..metrics import get_scorer, get_scorer_names
from ._comparison.candidates import check_candidates, default_candidates
from ._comparison.cross_validation import CrossValidation
from ._comparison.monotone import ScoreGrid, log_odds_limit, read_log_odds
from ._comparison.results import PooledTrials, blend_shares
from ._core.base import BaseCalibrator, chain_start
from ._core.checks import NON_NEGATIVE, PROBABILITY, check_numbers
from ._core.docs import fill_docstring
from ._core.inner import InnerData
from ._core.reader import RawLogits
from ._core.reversal import points_backwards, warn_if_reversed
from ._core.rows import MANY_SCORES, CalibrationRows, sample_rows, selection_folds
from ._core.steps import Affine, BothColumns, Chain, Clip, Mixture, Step, Table

# A simpler candidate wins if its score is within this share of the best.
_NEAR_TIE = 2e-3
# The candidates need several copies of their scores, so they get no more than these.
_MOST_SCORES = 40_000_000


@fill_docstring
class CalibratorCV(BaseCalibrator):
    """Choose and blend calibrators by cross-validation. Start with this one.

    The classifier is scored once, as for any calibrator. The candidates are then
    cross-validated on those scores, with the same splits. Of more than 40 million
    scores (rows times classes) they get a random sample of rows with that many.

    Parameters
    ----------
    %(estimator)s
    candidates : dict, default=None
        Names mapped to calibrators built on ``"logits"``, simplest first, or to
        ``"passthrough"`` for no calibration. The default list runs from
        ``"uncalibrated"`` to Gaussian processes followed by matrix scaling, and
        leaves out what the data is too small or too large for. On large data, it
        also drops what adds nothing to the blend on a first fold.
    scoring : str or callable, default="neg_log_loss"
        A name from :func:`skcredal.metrics.get_scorer` or scikit-learn, or a scorer;
        higher is better. It picks `best_name_`, which is the earliest candidate
        within 0.2% of the best score. Calibration errors make poor targets, since
        predicting the base rate wins them.
    blend : bool, default=True
        Whether to predict with a mixture of the candidates, weighted by held-out
        likelihood. That is much safer than one pick on small data. Under another
        `scoring`, the mixture is used only if it scores no worse than the pick.
    monotone : "auto" or bool, default="auto"
        Whether the map of two classes must never fall, so that it keeps the ranking of
        the scores. ``"auto"`` requires that unless precomputed scores clearly point
        away from the labels, which warns; True requires it even then. A blend
        that falls is replaced by the nearest map that rises, `monotone_map_`.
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
    monotone_map_ : ndarray of shape (2, n_knots) or None
        If the blend fell but must not, the nearest rising curve, which predicts in
        its place: log-odds, and the second class's probability at each.
    log_odds_limit_ : float or None
        If the map must not fall, the size at which the scores' log-odds are clipped,
        far beyond those of `fit`. It keeps an exact 0 below all other probabilities.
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
        "monotone": [StrOptions({"auto"}), "boolean"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        candidates: dict[str, Any] | None = None,
        scoring: str | Callable[..., float] = "neg_log_loss",
        blend: bool = True,
        monotone: bool | str = "auto",
        verbose: int = 0,
        cv: Any = 5,
        ensemble: bool = True,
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
        self.monotone = monotone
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

    def _fit_keeping_order(self, rows: CalibrationRows) -> None:
        if len(self.classes_) > 2 and self.monotone:
            super()._fit_keeping_order(rows)
        else:
            self._fit_rows(rows)
            warn_if_reversed(rows, self._apply_map, self.classes_)

    def _must_rise(self, rows: CalibrationRows) -> bool:
        """Apply the option `monotone`, and warn if it goes against the labels."""
        if len(self.classes_) > 2 or not self.monotone:
            return False
        if points_backwards(rows):
            if self.monotone == "auto" and isinstance(chain_start(self).estimator, str):
                return False
            warn(
                "The scores point away from the labels. The map keeps their ranking, "
                "so it is all but flat. Check that the labels mean what they did in "
                "training and that each fold holds every class, or pass "
                "monotone=False to let the map reverse the scores."
            )
        return True

    def _fit_rows(self, rows: CalibrationRows) -> None:
        if rows.scores.values.size > _MOST_SCORES:
            size = _MOST_SCORES // rows.scores.n_classes
            rows = rows.take(sample_rows(len(rows.y), max(size, 100)))
        if self.candidates is None:
            shape = rows.scores.values.shape
            candidates, notes = default_candidates(shape, rows.weight.sum())
        else:
            candidates, notes = check_candidates(self.candidates), {}
        data = InnerData.build(rows.scores, rows.y, rows.weight, rows.units)
        search = CrossValidation(candidates, data, self.n_jobs, self.verbose)
        self._select(search, rows, notes)
        self.calibrators_ = search.refit(
            [*dict.fromkeys([self.best_name_, *self.weights_])]
        )
        self.log_odds_limit_ = self.monotone_map_ = None
        if self._must_rise(rows):
            self.log_odds_limit_ = limit = log_odds_limit(rows.scores)
            if ScoreGrid(data, limit, 4096).falls(blend := self._describe_blend()):
                self.monotone_map_ = ScoreGrid(data, limit, 256).nearest_rising(blend)

    def _select(
        self, search: CrossValidation, rows: CalibrationRows, notes: dict[str, str]
    ) -> None:
        """Cross-validate the candidates that have no note yet, and weigh them."""
        names = [name for name in search.candidates if name not in notes]
        folds = selection_folds(rows, may_warn=not isinstance(self.cv, Integral | str))
        scorer = self._get_scorer()
        is_large = rows.scores.values.size > MANY_SCORES
        if is_large and self.candidates is None and scorer is None:
            trials, dropped = search.screen(names, folds)
            notes = notes | dropped
        else:
            trials = search.cross_validate(names, folds, scorer is not None)
        held_out = PooledTrials(trials, folds, search.data, self.classes_, scorer)

        names, scores = held_out.names, held_out.scores
        if np.isnan(scores).any():
            raise ValueError(
                f"scoring={self.scoring!r} gave NaN on the held-out rows. Use another."
            )
        best = int(np.argmax(scores >= scores.max() - _NEAR_TIE * abs(scores.max())))
        shares = np.eye(len(names))[best]
        if self.blend:
            blend = blend_shares(held_out.likelihood, held_out.weight)
            if scorer is None or held_out.score_mixture(blend) >= scores[best]:
                shares = blend

        self.best_name_, self.best_score_ = names[best], float(scores[best])
        order = np.argsort(-shares, kind="stable")
        self.weights_ = {names[i]: float(shares[i]) for i in order if shares[i]}
        notes[self.best_name_] = "chosen: simpler, and within 0.2% of the best score"
        notes[names[scores.argmax()]] = "best score"
        self.cv_results_ = held_out.table(list(search.candidates), shares, notes)

    def _describe_blend(self) -> Step:
        """Return the steps from an array of logits to the members' mixture."""
        members = [self.calibrators_[name] for name in self.weights_]
        steps = [member._score_steps().steps for member in members]
        shares = [*self.weights_.values()]
        # Members that read the logits alike need to read them only once.
        readers = [member._stages()[0]._reader_ for member in members]
        if len({(reader.log_floor, reader.add_floor) for reader in readers}) > 1:
            return Mixture([Chain(*parts) for parts in steps], shares)
        return Chain(steps[0][0], Mixture([Chain(*s[1:]) for s in steps], shares))

    def _describe_map(self) -> Step:
        limit = self.log_odds_limit_
        logits = RawLogits() if limit is None else read_log_odds(limit)
        if self.monotone_map_ is None:
            if limit is not None:
                logits = Chain(logits, Affine(np.array([[-0.5, 0.5]])))
            return Chain(logits, self._describe_blend(), Clip())
        table = Table.linear([self.monotone_map_[0]], [self.monotone_map_[1]])
        return Chain(logits, table, BothColumns(), Clip())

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
        if self.log_odds_limit_ is not None or self.monotone_map_ is not None:
            check_numbers("log_odds_limit_", self.log_odds_limit_, (), NON_NEGATIVE)
        if self.monotone_map_ is not None:
            check_numbers("monotone_map_", self.monotone_map_, (2, None))
            check_numbers(
                "monotone_map_", self.monotone_map_[0], (None,), is_sorted=True
            )
            check_numbers("monotone_map_", self.monotone_map_[1], (None,), PROBABILITY)
