"""Probabilities that are right within segments too."""

from typing import Any, ClassVar

from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from .._meta.probing import holds_constraints
from .._utils.table import Table
from ._core.base import BaseCalibrator, chain_start
from ._core.docs import fill_docstring
from ._correction.base import BaseCorrection
from ._selection import CalibratorCV


@fill_docstring
class Multicalibration(BaseCorrection):
    """Calibrate the scores, then correct them where the features show them wrong.

    A calibrator sees only the scores, so its probabilities can be right overall and
    yet too high in one region and too low in another. This estimator fits such a
    score map, and then cross-validates corrections that depend on the features: an
    effect for each column, a smooth function of all columns, and small boosted trees
    that shift and rescale the scores. It blends those that help. Unless held-out rows
    clearly prefer a correction, the result is exactly that of the score map.

    By default it keeps what was built into the classifier: a column that it cannot see
    has no effect, and a monotone constraint holds for the probabilities too.

    Parameters
    ----------
    estimator : classifier, "logits" or "probabilities"
        Where the scores come from. A classifier is scored out of fold by `cv`. A
        :class:`~sklearn.frozen.FrozenEstimator` is scored once, on rows that it must
        not have been trained on. With a string, `X` holds the scores in
        `score_columns`, beside the features.
    calibrator : calibrator, default=None
        The score map, built on ``"logits"``, such as ``PlattScaling("logits")``. None
        is :class:`CalibratorCV`. It takes `estimator`, `ensemble`, `cv`, `classes`
        and `n_jobs` from here.
    features : list of columns or transformer, default=None
        What the correction may depend on: columns of `X` by name, index or mask, or a
        transformer of `X`, such as a vectorizer for texts. None is every column but
        the scores, those that the classifier cannot see or constrains to be monotone,
        and IDs and dates. Naming such a column lets the correction use it freely.
        Categories, text, booleans, NaN and infinity are read as they come. The
        classifier gets all of `X` in any case.
    score_columns : column or list of columns, default=None
        The columns of `X` that hold the scores if `estimator` is a string: one for
        each class, or one for the second of two classes.
    ensemble : bool, default=True
        Whether to predict with the classifiers of the folds, which is more accurate
        for boosted trees, or with one that is refitted on all rows, which is faster.
    cv : int, splitter or iterable of splits, default=5
        The folds on which the classifier is scored and the corrections are judged.
        An integer means that many folds, which keep related rows together.
    classes : array-like of shape (n_classes,), default=None
        The class of each score column. Needed when `y` lacks a class or the columns
        are not in sorted order.
    n_jobs : int, default=None
        The number of joblib workers for the classifier's and the score map's folds.
    verbose : int, default=0
        Whether to show progress bars.
    random_state : int, RandomState or None, default=None
        Seeds the kernel's landmarks and the rules that the trees try.

    Attributes
    ----------
    calibrator_ : calibrator
        The fitted score map around the classifier. Its predictions are those without
        the correction. With precomputed scores it takes the score columns alone.
    estimators_ : list of classifiers
        The classifiers of the folds, if `ensemble` keeps them.
    estimator_ : classifier
        The fitted classifier, or the mean of those, unless the scores are precomputed.
    loss_before_, loss_after_ : float
        The held-out log loss without and with the correction. They are equal if
        nothing was corrected.
    changes_ : dict of ndarray
        A table for ``pandas.DataFrame`` of the segments that were moved most, at most
        one for each column: ``"segment"``, ``"class"``, ``"n_rows"``, that class's
        mean probability ``"before"`` and ``"after"``, and its ``"observed"`` rate in
        the rows of `fit`. It has no rows if nothing was corrected.
    cv_results_ : dict of ndarray
        A table of the corrections that were tried: ``"name"``, the held-out
        ``"log_loss"``, the ``"weight"`` in the blend and a ``"note"``.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, which is the order of every output's columns.
    %(features)s

    Notes
    -----
    Correcting by boosted trees is the idea of MCGrad. The model stores no training
    row: each level, threshold and landmark stands for at least five. It takes at most
    500 classes.

    Examples
    --------
    A model has never heard of the region, so it is too low in the north:

    >>> import numpy as np
    >>> import pandas as pd
    >>> from skcredal import Multicalibration
    >>> rng = np.random.default_rng(0)
    >>> region = rng.choice(["north", "south", "west"], 900)
    >>> score = rng.normal(size=900)
    >>> y = rng.logistic(size=900) < score + 2 * (region == "north")
    >>> X = pd.DataFrame({"score": score, "region": region})
    >>> model = Multicalibration("logits", score_columns="score", random_state=0)
    >>> print(model.fit(X, y).changes_["segment"])
    ['region = north']
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **BaseCorrection._parameter_constraints,
        "calibrator": [BaseCalibrator, None],
        "ensemble": ["boolean"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        estimator: Any,
        *,
        calibrator: Any = None,
        features: Any = None,
        score_columns: Any = None,
        ensemble: bool = True,
        cv: Any = 5,
        classes: ArrayLike | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.features = features
        self.score_columns = score_columns
        self.ensemble = ensemble
        self.cv = cv
        self.classes = classes
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _score_map(self) -> BaseCalibrator:
        shared = ("estimator", "ensemble", "cv", "classes", "n_jobs")
        options = {name: getattr(self, name) for name in shared}
        if self.calibrator is None:
            return CalibratorCV(**options, verbose=self.verbose)
        source = chain_start(self.calibrator).estimator
        if not (source is None or isinstance(source, str)):
            raise ValueError(
                f"calibrator wraps a {type(source).__name__} of its own, but its "
                'scores come from `estimator`. Build it on "logits", like '
                'PlattScaling("logits").'
            )
        # CalibratorCV scores the classifier once for all the stages of a chain, and it
        # keeps a map from falling, which would break a monotone constraint.
        is_chain = isinstance(self.calibrator.estimator, BaseCalibrator)
        is_plain = not isinstance(self.calibrator, CalibratorCV)
        is_plain &= not self.calibrator._has_intervals
        if is_chain or (is_plain and holds_constraints(self.estimator)):
            candidates = {"calibrator": clone(self.calibrator)}
            return CalibratorCV(**options, candidates=candidates, verbose=self.verbose)
        return clone(self.calibrator).set_params(**options)

    def _finish_fit(self, table: Table, proba: NDArray, weight: NDArray) -> None:
        if self._correction_ is None:
            # Nothing is stored about columns that are not used.
            self._view_ = None
