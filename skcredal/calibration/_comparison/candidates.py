"""The calibrators that CalibratorCV compares."""

from typing import Any

from .._beta import BetaCalibration
from .._centered import CenteredScaling, CentroidScaling
from .._core.base import BaseCalibrator
from .._core.inner import check_on_logits
from .._gaussian_process import GaussianProcessCalibration
from .._isotonic import IsotonicCalibration
from .._linear import MatrixScaling, VectorScaling
from .._spline import SplineCalibration
from .._temperature import TemperatureScaling
from .._uncalibrated import Uncalibrated


def check_candidates(candidates: dict[str, Any]) -> dict[str, BaseCalibrator]:
    """Check the user's candidates, and build the one for ``"passthrough"``."""
    if not candidates or not all(isinstance(name, str) for name in candidates):
        raise ValueError(
            "candidates must map one or more string names to calibrators, such as "
            '{"temperature": TemperatureScaling("logits")}.'
        )
    checked = {}
    for name, candidate in candidates.items():
        if isinstance(candidate, str) and candidate == "passthrough":
            candidate = Uncalibrated("logits")
        check_on_logits(candidate, f"The candidate {name!r}")
        checked[name] = candidate
    return checked


def default_candidates(
    shape: tuple[int, ...], total_weight: float
) -> tuple[dict[str, BaseCalibrator], dict[str, str]]:
    """Return the default candidates, simplest first, and why some are left out."""

    def gp(input_space: str) -> GaussianProcessCalibration:
        return GaussianProcessCalibration(
            "logits", input_space=input_space, random_state=0
        )

    # One object for all the chains that start with it, so that it is fitted once.
    gp_of_logits, centered = gp("logits"), CenteredScaling("logits")
    candidates: dict[str, BaseCalibrator] = {
        "uncalibrated": Uncalibrated("logits"),
        "temperature": TemperatureScaling("logits"),
        "centered": centered,
        "centroids": CentroidScaling("logits"),
        "vector": VectorScaling("logits"),
        "shared spline": SplineCalibration("logits", shared=True),
        "gp": gp_of_logits,
        "beta": BetaCalibration("logits"),
        "isotonic": IsotonicCalibration("logits"),
        "gp + vector": VectorScaling(gp_of_logits, cv="in_sample"),
        "gp + matrix": MatrixScaling(gp_of_logits, cv="in_sample"),
        "log-log gp + matrix": MatrixScaling(gp("log_log"), cv="in_sample"),
        # Alone these overfit, but a blend takes from them what the data supports.
        "gp + loose matrix": MatrixScaling(gp("log_proba"), alpha=0.01, cv="in_sample"),
        "centered + loose matrix": MatrixScaling(centered, alpha=0.03, cv="in_sample"),
    }
    loose = ["gp + loose matrix", "centered + loose matrix"]
    n_rows, n_classes = shape
    matrix_work = n_rows * n_classes**2
    has_matrix, has_few_rows = matrix_work <= 2e9, total_weight < 5 * n_classes
    rules = [
        (has_matrix, "the matrix version includes it", ["gp + vector"]),
        (has_few_rows, "fewer than 5 rows a class", ["beta", "isotonic", *loose]),
        (not has_few_rows, "with so many rows, the matrices cover it", ["centroids"]),
        (
            n_rows * n_classes > 1e7,
            "too costly at this size",
            ["shared spline", "beta", "isotonic"],
        ),
        (
            # The penalty grows with the classes, and so few rows cannot overcome it.
            n_classes > 1000 and 4 * total_weight < n_classes,
            "far fewer rows than classes",
            ["vector", "gp + vector", "gp + matrix", "log-log gp + matrix"],
        ),
        (
            n_classes == 2,
            "with two classes, the others cover it",
            ["centroids", "vector", "gp + matrix", *loose],
        ),
        (matrix_work > 2e8, "too costly at this size", ["centroids", *loose]),
        (
            not has_matrix,
            "too costly at this size",
            ["gp + matrix", "log-log gp + matrix"],
        ),
    ]
    notes = {
        name: f"left out: {why}"
        for applies, why, names in rules
        if applies
        for name in names
    }
    return candidates, notes
