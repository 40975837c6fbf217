"""Former modules of classes, which older pickles name."""

import sys

from ..decision import _abstain

sys.modules["skcredal.credal._abstain"] = _abstain
