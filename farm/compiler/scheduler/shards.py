"""Split a build's files among machines, by what each is expected to cost."""

import heapq
import math
from collections.abc import Mapping

# Each shard runs upstream's setup.py once more, which takes about ten seconds.
_SHORTEST_SECONDS = 60
# So that workers which arrive later, or are faster, still find something to take.
_LONGEST_SECONDS = 900
# Each shard adds events to its workflow's history, which Temporal limits.
MOST = 500


def split(seconds: Mapping[str, float], cores: int) -> list[list[str]]:
    """Shards of one core's work each, in whole rounds of the farm's cores."""
    total = sum(seconds.values())
    rounds = math.ceil(total / _LONGEST_SECONDS / cores)
    most_that_pay_off = max(int(total / _SHORTEST_SECONDS), 1)
    return deal(seconds, min(rounds * cores, most_that_pay_off, MOST))


def deal(seconds: Mapping[str, float], count: int) -> list[list[str]]:
    """At most `count` shards, the longest first. Each file, the longest first, goes to the shortest shard."""
    shards = [(0.0, number, list[str]()) for number in range(min(count, len(seconds)))]
    for name in sorted(seconds, key=lambda name: (-seconds[name], name)):
        load, number, files = shards[0]
        files.append(name)
        heapq.heapreplace(shards, (load + seconds[name], number, files))
    return [files for _, _, files in sorted(shards, reverse=True)]
