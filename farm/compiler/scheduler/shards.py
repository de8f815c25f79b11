"""Split a build's files among machines, by what each is expected to cost."""

import heapq
import math
from collections.abc import Mapping

# Each shard runs upstream's setup.py once more, which takes about ten seconds.
_SHORTEST = 60
# So that workers which arrive later, or are faster, still find something to take.
_LONGEST = 900
MOST = 500


def split(seconds: Mapping[str, float], cores: int) -> list[list[str]]:
    """Shards of one core's work each, in whole rounds of the farm's cores."""
    total = sum(seconds.values())
    rounds = math.ceil(total / _LONGEST / cores)
    return deal(seconds, min(rounds * cores, max(int(total / _SHORTEST), 1), MOST))


def deal(seconds: Mapping[str, float], count: int) -> list[list[str]]:
    """At most `count` shards, the longest first. Each file, the longest first, goes to the shortest shard."""
    shards = [(0.0, number, list[str]()) for number in range(min(count, len(seconds)))]
    for name in sorted(seconds, key=lambda name: (-seconds[name], name)):
        load, number, files = shards[0]
        files.append(name)
        heapq.heapreplace(shards, (load + seconds[name], number, files))
    return [files for _, _, files in sorted(shards, reverse=True)]
