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
    """The two take turns, so that a change of the GPU's clock affects both. One more turn warms them up."""
    _, *times = ((_milliseconds(first, calls), _milliseconds(second, calls)) for _ in range(1 + turns))
    first_time, second_time = map(statistics.median, zip(*times, strict=True))
    return first_time, second_time
