"""How a calibrator gets from its fitted attributes to the steps that it runs."""

from collections.abc import Callable
from operator import is_
from typing import Any
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from ..scores import Scores
from .compose import Custom, Step

# Each calibrator's steps, with the attributes that they were built from. They are kept
# outside it, so that predicting changes no state and pickles hold no private class.
_BUILT: WeakKeyDictionary[Any, tuple[list[Any], dict[str, Step]]] = WeakKeyDictionary()


class StepsMixin:
    """Predict with the steps that `_describe_map` gives."""

    def _describe_map(self) -> Step:
        """Return the steps from `Scores` to probabilities, given the fitted attributes.

        A calibrator that overrides `_apply_map` instead cannot be exported to ONNX.
        """
        if type(self)._apply_map is StepsMixin._apply_map:
            raise NotImplementedError(f"{type(self).__name__} lacks _describe_map.")
        return Custom(self._apply_map, type(self).__name__)

    def _map_steps(self) -> Step:
        """Return the steps that `_apply_map` amounts to."""
        if type(self)._apply_map is not StepsMixin._apply_map:
            return StepsMixin._describe_map(self)
        return self._cached(self._describe_map)

    def _apply_map(self, scores: Scores) -> NDArray:
        """Return the calibrated probabilities of a chunk of rows."""
        return self._cached(self._describe_map)(scores)

    def _cached(self, describe: Callable[[], Step]) -> Step:
        """Return a method's steps, which are kept until an attribute is replaced."""
        state = list(vars(self).values())
        known, steps = _BUILT.get(self, ([], {}))
        if len(known) != len(state) or not all(map(is_, known, state)):
            steps = {}
            _BUILT[self] = state, steps
        if describe.__name__ not in steps:
            steps[describe.__name__] = describe()
        return steps[describe.__name__]
