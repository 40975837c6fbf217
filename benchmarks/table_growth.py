"""How the cost of a default CreNet grows with the rows, and with sparse columns."""

import resource
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.datasets import make_classification
from threadpoolctl import threadpool_limits

from skcredal import CreNetClassifier

from .tools import Options, table

Data = tuple[Any, np.ndarray]


def dense_rows(n_rows: int) -> Data:
    return make_classification(n_rows, 20, n_informative=10, random_state=0)


def documents(n_columns: int) -> Data:
    """Count the 200 words of 600 documents; a tenth of them come from its topic."""
    rng, y = np.random.default_rng(0), np.arange(600) % 4
    words = rng.integers(n_columns, size=(600, 200))
    words[:, :20] = 100 * y[:, None] + rng.integers(100, size=(600, 20))
    entries = np.ones(words.size), (np.arange(600).repeat(200), words.ravel())
    return sparse.csr_array(entries, shape=(600, n_columns)), y


def cost(make: Callable[[int], Data], size: int, device: str) -> tuple[float, float]:
    """Give the seconds of a fit, and the process's peak memory in megabytes."""
    torch.set_num_threads(1)
    model, data = CreNetClassifier(device=device, random_state=0), make(size)
    with threadpool_limits(1):
        # The first fit pays for imports.
        model.fit(*dense_rows(30))
        start = perf_counter()
        model.fit(*data)
        seconds = perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def costs(make: Callable[[int], Data], sizes: list[int], device: str) -> list[list]:
    """Measure each size in a new process, so that the peak is its own."""
    rows: list[list] = []
    with ProcessPoolExecutor(
        1, get_context("forkserver"), max_tasks_per_child=1
    ) as pool:
        for size in sizes:
            seconds, peak = pool.submit(cost, make, size, device).result()
            growth = seconds / rows[-1][1] if rows else ""
            rows.append([f"{size:,}", seconds, growth, peak])
    return rows


def run(options: Options) -> Iterator[str]:
    header = ["Fit (s)", "Times the row above", "Peak memory with torch (MB)"]
    sizes = [300] if options.quick else [1000, 10_000, 100_000]
    yield table(
        "Rows of 20 numbers",
        ["Rows", *header],
        costs(dense_rows, sizes, options.device),
    )
    sizes = [1000] if options.quick else [5000, 50_000]
    yield table(
        "600 sparse documents of 200 words",
        ["Columns", *header],
        costs(documents, sizes, options.device),
    )
