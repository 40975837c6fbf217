"""The calibrator that comes before the correction."""

from typing import Any

from sklearn.base import clone

from .._core.base import BaseCalibrator, chain_start
from .._selection import CalibratorCV


def build_score_map(
    calibrator: BaseCalibrator | None, options: dict[str, Any], verbose: int
) -> BaseCalibrator:
    """Put the user's calibrator, or the default, around the source of the scores."""
    if calibrator is None:
        return CalibratorCV(**options, verbose=verbose)
    source = chain_start(calibrator).estimator
    if not (source is None or isinstance(source, str)):
        raise ValueError(
            f"calibrator wraps a {type(source).__name__} of its own, but its scores "
            'come from `estimator`. Build it on "logits", like PlattScaling("logits").'
        )
    if isinstance(calibrator.estimator, BaseCalibrator):
        # Each stage of a chain would need folds of its own around a classifier.
        candidates = {"calibrator": clone(calibrator)}
        return CalibratorCV(**options, candidates=candidates, verbose=verbose)
    return clone(calibrator).set_params(**options)
