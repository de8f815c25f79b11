"""A whole recipe for 2 torch by 2 Python: what the first wheel costs, and each further one.

    python -m benchmarks.matrix RECIPE [--warm] [--folder FOLDER]

Each wheel is one `wheelfarm build`, gate and store included, with its toolchain already there.
A last build, with every file in the cache, is all overhead.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.sampling import Timing, build_of, timed
from farm.catalog import Build
from farm.combos import FALLBACK, Combination, Minor
from farm.compiler.scheduler import costs
from farm.fetch import tools
from farm.system import process
from farm.toolchain import managed
from farm.toolchain.kinds.choice import toolchain_for

# From cold, the wheel for the fallback combination is made of another torch's objects.
MATRIX = [
    replace(FALLBACK, torch=Minor(2, torch), python=Minor(3, python))
    for torch, python in ((13, 10), (11, 12), (13, 12), (11, 10))
]


def build(recipe: str, combination: Combination, store: Path) -> Timing:
    jobs = str(len(os.sched_getaffinity(0)))
    options = [*combination.options.split(), "--store", str(store), "--jobs", jobs, "--json"]
    with timed() as timing:
        output = process.output_of([sys.executable, "-m", "farm", "build", recipe, *options], doing="build")
    built = json.loads(output.splitlines()[-1])["builds"][0]
    label = build_of(recipe, combination).label
    effort, size = built["effort"], next(store.rglob(built["filename"])).stat().st_size
    print(f"{label}  {timing}  {effort['hits']} hits, {effort['misses']} misses, {size / 1e6:.1f} MB")
    return timing


def compare(first_cpu: float, further: list[Timing]) -> None:
    cpu = [timing.cpu for timing in further]
    print(f"the first takes {first_cpu:.0f} s CPU, {first_cpu / max(cpu):.1f}x the dearest further wheel")
    print(f"all four take {1 + sum(cpu) / first_cpu:.3f}x the CPU of the first")


def from_cold(recipe: str, folder: Path) -> None:
    os.environ["WHEELFARM_OBJECTS"] = str(folder / "objects")
    first, *further = (build(recipe, combination, folder / "store") for combination in MATRIX)
    print(f"the slowest further wheel is {first.wall / max(timing.wall for timing in further):.1f}x faster")
    compare(first.cpu, further)
    print(f"overhead: {build(recipe, FALLBACK, folder / 'again').wall:.1f} s")


def seconds_of_each_file(first: Build) -> list[float]:
    seconds = {name: cost.seconds for name, cost in costs.history(first).items()}
    # For a file that it found in the cache, wholly or in part, the scheduler keeps the recipe's estimate.
    estimates = costs.seconds_of(first, seconds, {})
    if untimed := [name for name in seconds if seconds[name] == estimates[name]]:
        sys.exit(f"These files came from the object cache, so they were never timed: {', '.join(untimed)}")
    return list(seconds.values())


def from_warm(recipe: str, folder: Path) -> None:
    """The first wheel's CPU time is its files', as the scheduler measured them, and the overhead."""
    first = build_of(recipe)
    if costs.estimates([first])[0].cached:
        sys.exit(f"The object cache lacks files of {first.label}. Build that first.")
    files = seconds_of_each_file(first)
    print(f"{len(files)} files took {sum(files):.0f} s CPU")
    overhead = build(recipe, FALLBACK, folder / "store")
    further = [build(recipe, each, folder / "store") for each in MATRIX if each != FALLBACK]
    compare(sum(files) + overhead.cpu, further)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("--warm", action="store_true", help=f"{FALLBACK.options} is in the object cache")
    parser.add_argument("--folder", type=Path, help="a new folder that keeps the results")
    given = parser.parse_args()
    if given.folder and given.folder.exists():
        parser.error(f"{given.folder} exists already.")
    for combination in MATRIX:
        toolchain_for(build_of(given.recipe, combination)).prepare()
        managed.environment(combination)
    tools.strace(), tools.cuobjdump()
    with tempfile.TemporaryDirectory() as scratch:
        (from_warm if given.warm else from_cold)(given.recipe, Path(given.folder or scratch).absolute())


if __name__ == "__main__":
    main()
