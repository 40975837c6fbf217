from ..._meta.source import PRECOMPUTED as PRECOMPUTED
from ..._meta.source import _check_named_classes

check_named_classes = _check_named_classes
