"""Measuring and tabulating."""

import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np


class Options(NamedTuple):
    """The command line's choices."""

    quick: bool
    device: str

    @property
    def seeds(self) -> range:
        return range(2 if self.quick else 3)


def seconds(call: Callable[..., Any], *args: Any) -> float:
    """Return the best wall time of up to 7 calls; slow calls are repeated less."""
    times: list[float] = []
    while len(times) < 7 and (sum(times) < 4 or (len(times) < 2 and sum(times) < 10)):
        start = perf_counter()
        call(*args)
        times.append(perf_counter() - start)
    return min(times)


def in_turns(calls: dict[str, Callable[[], Any]], n_rounds: int) -> dict[str, float]:
    """Return median times over rounds, so that a drift in speed hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(n_rounds):
        for name, call in calls.items():
            start = perf_counter()
            call()
            times[name].append(perf_counter() - start)
    return {name: float(np.median(values)) for name, values in times.items()}


def peak_megabytes(call: Callable[..., Any], *args: Any) -> float:
    """Return the peak of what a call allocates through Python and NumPy."""
    tracemalloc.start()
    try:
        call(*args)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def spread(values: Any, digits: int = 3, factor: float = 1) -> str:
    """Format a mean and a standard deviation."""
    values = factor * np.asarray(values)
    return f"{values.mean():.{digits}f} ± {values.std(ddof=1):.{digits}f}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format a Markdown table, with floats to three significant digits."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"

    lines = [header, ["---"] * len(header), *rows]
    return f"{title}\n\n" + "".join(
        f"| {' | '.join(map(cell, row))} |\n" for row in lines
    )
