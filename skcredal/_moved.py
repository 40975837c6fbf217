"""Former locations of public classes, which programs and pickles still name.

They are registered from here, at the top of the package, since a re-export from the
former location would be an import in the wrong direction.
"""

import sys

from . import credal
from .decision import _abstain


def register() -> None:
    """Make each former name lead to the class where it is now."""
    sys.modules["skcredal.credal._abstain"] = _abstain
    vars(credal)["AbstainingClassifier"] = _abstain.AbstainingClassifier
    credal.__all__.append("AbstainingClassifier")
