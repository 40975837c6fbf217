"""How a calibrator gets from its fitted attributes to the steps that it runs."""

from operator import is_
from typing import Any
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from ..scores import Scores
from .compose import Custom, Step

# Each calibrator's steps, with the attributes that they were built from. They are kept
# outside it, so that predicting changes no state and pickles hold no private class.
_BUILT: WeakKeyDictionary[Any, tuple[list[Any], Step]] = WeakKeyDictionary()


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
        """Return the description, which is built anew once an attribute is replaced."""
        if type(self)._apply_map is not StepsMixin._apply_map:
            return StepsMixin._describe_map(self)
        return self._cached_description()

    def _cached_description(self) -> Step:
        state = list(vars(self).values())
        built = _BUILT.get(self)
        if not (
            built and len(built[0]) == len(state) and all(map(is_, built[0], state))
        ):
            built = _BUILT[self] = state, self._describe_map()
        return built[1]

    def _apply_map(self, scores: Scores) -> NDArray:
        """Return the calibrated probabilities of a chunk of rows."""
        return self._cached_description()(scores)
