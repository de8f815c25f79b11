"""A simulation: flash-attn's measured file times, replayed through the real shard planner.

    python -m benchmarks.shards

Each core takes a shard when it is free. Temporal hands them out in no fixed order, so the figure is
the worst of many shuffles. Nothing is compiled.
"""

import heapq
import random
import tomllib
from pathlib import Path

from benchmarks.sampling import build_of
from farm.compiler.scheduler import costs, shards

DATA = tomllib.loads(Path(__file__).with_name("flash_attn_times.toml").read_text())


def last_end(dealt: list[list[str]], times: dict[str, float], cores: int) -> float:
    free = [0.0] * cores
    for files in dealt:
        heapq.heapreplace(free, free[0] + DATA["per_shard"] + sum(times[name] for name in files))
    return max(free)


def main() -> None:
    times: dict[str, float] = DATA["seconds"]
    hinted = costs.seconds_of(build_of("flash-attn"), times, {})
    print(f"Simulation: {len(times)} files, {sum(times.values()):.0f} s.")
    for cores in (16, 64, 256):
        bound = max(sum(times.values()) / cores, *times.values())
        for known, expected in (("measured times", times), ("the recipe's costs", hinted)):
            dealt = shards.split(expected, cores)
            orders = (random.Random(seed).sample(dealt, len(dealt)) for seed in range(200))
            took = max(last_end(order, times, cores) for order in orders)
            print(
                f"{cores:3} cores, planned from {known:18}: {len(dealt):2} shards, "
                f"{took:5.0f} s, {took / bound:.2f}x the lower bound of {bound:.0f} s"
            )


if __name__ == "__main__":
    main()
