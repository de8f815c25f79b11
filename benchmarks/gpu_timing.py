"""Times two calls on a GPU side by side. It needs only torch."""

import statistics
from collections.abc import Callable

import torch


def _milliseconds(call: Callable[[], object], calls: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / calls


def median_milliseconds(
    first: Callable[[], object], second: Callable[[], object], *, turns: int, calls: int
) -> tuple[float, float]:
    """The two take turns, so that a change of the GPU's clock affects both."""
    first_times, second_times = [], []
    for _ in range(1 + turns):
        first_times.append(_milliseconds(first, calls))
        second_times.append(_milliseconds(second, calls))
    # The first turn only warms the GPU up.
    return statistics.median(first_times[1:]), statistics.median(second_times[1:])
