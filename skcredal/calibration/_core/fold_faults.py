"""Held-out scores that mislead because of how the folds fell.

A fold's model leans away from the labels that were left out. If that offset rivals the
spread of its scores, the pooled scores rank worse than any one model does. And if the
rows are in time order, a fold can differ from its training rows so much that its own
ranking is reversed.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..._utils.probabilities import normalize_rows
from ..._utils.validation import label_codes
from ..._utils.warnings import warn
from .fold_models import FoldFitter
from .ranking import Ranking, rank_within_folds
from .reader import ScoreReader
from .rows import CalibrationRows
from .scores import Scores

# Held-out AUCs vary more than independent rows would make them, hence so many standard
# errors. A difference must also be large enough to matter.
_CLEAR = 4.5
_AUC_LOST = 0.05
_AUC_RANGE = 0.15


def remove_offsets(
    rows: CalibrationRows, fitter: FoldFitter, reader: ScoreReader
) -> CalibrationRows | None:
    """Return the rows without the folds' offsets if those hurt, and warn; else None.

    An offset is measured on the model's training rows. The held-out rows cannot show
    it, since a fold may hold one label only.
    """
    pooled = Ranking.of(rows)
    if not _may_have_offsets(rows, pooled):
        return None
    offsets = _measure_offsets(fitter, reader, pooled.counts)
    centred = rows._replace(scores=_subtract(rows.scores, offsets[rows.fold]))
    lift = Ranking.of(centred).lift
    if lift < pooled.lift + _AUC_LOST:
        return None
    warn(
        "The models of the folds are shifted against each other by more than their "
        "scores vary, as happens to a weak or strongly penalised classifier when the "
        "folds hold unequal shares of the classes. The shifts were removed, which "
        f"takes the held-out AUC from {pooled.lift + 0.5:.2f} to {lift + 0.5:.2f}. "
        "Use a few folds that each hold every class, as with "
        "cv=StratifiedKFold(shuffle=True) or, for groups, cv=StratifiedGroupKFold(), "
        "or weaken the penalty."
    )
    return centred


def _may_have_offsets(rows: CalibrationRows, pooled: Ranking) -> bool:
    """Say whether measuring the offsets is worth fitting the folds again."""
    assert rows.fold is not None
    folds = rank_within_folds(rows)
    sizes = np.array([fold.counts.sum() for fold in folds])
    if sizes.sum() > pooled.counts.sum() / 2:
        lift = np.average([fold.lift for fold in folds], weights=sizes)
        return bool(lift - pooled.lift > max(_AUC_LOST, 1.5 * pooled.error))
    # Folds of one class have no ranking to compare. Leaving out a share of that class
    # lowers its log-odds by about that share, which matters beside a small spread.
    left_out = np.bincount(rows.fold, rows.weight)[rows.fold] / pooled.counts[rows.y]
    spread = rows.scores.log_odds().std(axis=0).mean()
    return bool(pooled.z < 2 or np.average(left_out, weights=rows.weight) > spread / 10)


def _measure_offsets(
    fitter: FoldFitter, reader: ScoreReader, counts: NDArray
) -> NDArray:
    """Return how far each model's logits lie from those of the average model.

    Each class is compared on its own, or a model that memorises its rows would seem
    shifted by their share of the classes.
    """
    classes, responses = np.sort(reader.columns), fitter.score_training_rows()
    weight = np.ones(len(fitter.y)) if fitter.weight is None else fitter.weight
    means = np.ma.masked_all((len(responses), len(classes), len(classes)))
    for mean, (values, columns, rows) in zip(means, responses, strict=True):
        logits = reader.read(values, columns=columns).logits()
        y, is_known = label_codes(fitter.y[rows], classes), np.isin(classes, columns)
        for label in np.unique(y):
            average = np.average(logits[y == label], 0, weight[rows][y == label])
            mean[label] = np.ma.array(average, mask=~is_known)
    return counts @ (means - means.mean(axis=0)).filled(0) / counts.sum()


def _subtract(scores: Scores, offsets: NDArray) -> Scores:
    """Shift the logits, and keep the scores in the form that they came in."""
    if scores.is_logits:
        return replace(scores, values=scores.values - offsets)
    values = scores.proba() * np.exp(-offsets.clip(-30, 30))
    return replace(scores, values=normalize_rows(values))


def folds_agree(rows: CalibrationRows) -> bool:
    """Say whether the folds tell one story of a classifier, and warn if they do not."""
    pooled, folds = Ranking.of(rows), rank_within_folds(rows)
    worst = min([pooled, *folds], key=lambda ranking: ranking.z)
    is_faulty = worst.z < -_CLEAR
    splits = rows.get_splits()
    # Models that were trained on more and more rows are bound to differ.
    if len(folds) > 1 and len(splits[0][0]) > len(splits[-1][0]) / 1.5:
        low = min(folds, key=lambda fold: fold.lift + _CLEAR * fold.error)
        high = max(folds, key=lambda fold: fold.lift - _CLEAR * fold.error)
        least = max(_AUC_RANGE, _CLEAR * np.hypot(low.error, high.error))
        is_faulty |= high.lift - low.lift > least
    if is_faulty:
        aucs = [ranking.lift + 0.5 for ranking in folds or [pooled]]
        warn(
            "The folds disagree, or their scores point away from the labels: the "
            f"held-out AUC is {pooled.lift + 0.5:.2f}, and runs from {min(aucs):.2f} "
            f"to {max(aucs):.2f} within folds. The likely cause is rows in time order "
            "or in batches, so that a fold is unlike the rest. The map keeps the "
            "classifier's ranking, but may be far too cautious. Use "
            "cv=TimeSeriesSplit() to predict later rows, or "
            "cv=StratifiedKFold(shuffle=True) if new rows are like a random draw of "
            "these; pass `groups` for batches."
        )
    return not is_faulty
