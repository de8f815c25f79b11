"""The whole dropout-layer-norm for 2 torch by 2 Python, from an empty object cache.

    python -m benchmarks.matrix [FOLDER]

Each wheel is one `wheelfarm build`, gate and store included, with its toolchain already there.
A last build, with every file in the cache, is all overhead. FOLDER, if given, keeps the results.
"""

import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.sampling import Timing, build_of, timed
from farm import process
from farm.combos import FALLBACK, Combination, Minor
from farm.toolchain import managed, tools

RECIPE = "dropout-layer-norm"
# The wheel for the fallback combination comes later, and so is made of another torch's objects.
MATRIX = [
    replace(FALLBACK, torch=Minor(2, torch), python=Minor(3, python))
    for torch, python in ((13, 10), (11, 12), (13, 12), (11, 10))
]


def build(combination: Combination, store: Path) -> Timing:
    jobs = str(len(os.sched_getaffinity(0)))
    options = [*combination.options.split(), "--store", str(store), "--jobs", jobs, "--json"]
    with timed() as timing:
        output = process.output_of([sys.executable, "-m", "farm", "build", RECIPE, *options], doing="build")
    effort = json.loads(output.splitlines()[-1])["builds"][0]["effort"]
    print(
        f"{build_of(RECIPE, combination).label}  {timing}  {effort['hits']} hits, {effort['misses']} misses"
    )
    return timing


def main(folder: Path) -> None:
    if (folder / "objects").exists():
        sys.exit(f"{folder} has an object cache already, so the first build would not be cold.")
    os.environ["WHEELFARM_OBJECTS"] = str(folder / "objects")
    for combination in MATRIX:
        managed.toolchain(combination), managed.environment(combination), tools.ccache(), tools.cuobjdump()
    cold, *further = (build(combination, folder / "store") for combination in MATRIX)
    wall, cpu = max(timing.wall for timing in further), max(timing.cpu for timing in further)
    print(f"the slowest further wheel is {cold.wall / wall:.1f}x faster, with {cold.cpu / cpu:.1f}x less CPU")
    print(f"all four take {1 + sum(timing.cpu for timing in further) / cold.cpu:.3f}x the CPU of the first")
    print(f"overhead: {build(FALLBACK, folder / 'again').wall:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch).absolute())
