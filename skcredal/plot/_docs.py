"""The parts of docstrings that the displays share."""

from .._utils.docs import docstring_filler
from ..metrics._docs import PARTS as METRIC_PARTS

PARTS = {
    "ax": """\
ax : matplotlib.axes.Axes, default=None
    The axes to draw on; by default those of a new figure.""",
    "display": """\
ax_ : matplotlib.axes.Axes
    The axes.
figure_ : matplotlib.figure.Figure
    Their figure.""",
}

fill_docstring = docstring_filler(METRIC_PARTS | PARTS)
