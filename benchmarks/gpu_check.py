"""Check the networks on a GPU: the CUDA tests, then their speed beside stock skorch.

It needs only the package's own dependencies, and no data.
"""

import sys
import unittest
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import make_classification

from .network_speed import beside_skorch

TESTS = Path(__file__).parents[1] / "tests" / "crenet"


def main(n_rows: int = 15_000) -> None:
    if not torch.cuda.is_available():
        sys.exit(
            f"torch {torch.__version__} sees no GPU. Use a Python whose torch does."
        )
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    tests = unittest.TestLoader().discover(str(TESTS), "test_cuda.py")
    result = unittest.TextTestRunner(verbosity=2).run(tests)
    X, y = make_classification(
        n_rows, 16, n_informative=12, n_classes=26, class_sep=2, random_state=0
    )
    for table in beside_skorch(X.astype(np.float32), y, "cuda", n_rounds=3):
        print(table, flush=True)
    sys.exit(not result.wasSuccessful())


if __name__ == "__main__":
    main()
