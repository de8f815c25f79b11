"""A real cold wheel by `build`, by one worker and by two, each on one core.

    python -m benchmarks.workers [SIZES]

The wheel is dropout-layer-norm, trimmed to SIZES. `build` and the single worker run at the same time, so
that they meet the same noise. Temporal, MinIO and `submit` take their time from the workers' cores.
The two workers start with the file times that the single one measured, and with no object.
"""

import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.sampling import build_of
from farm.cluster.local import local_farm
from farm.fetch import tools
from farm.system import process
from farm.toolchain import managed

BUILD = build_of("dropout-layer-norm")


def own_folders(folder: Path) -> dict[str, str]:
    return {"WHEELFARM_OBJECTS": str(folder / "objects"), "WHEELFARM_SLOTS": str(folder / "slots")}


def seconds(words: list[str], sizes: str, env: dict[str, str]) -> float:
    chosen = [BUILD.recipe.name, *BUILD.combination.options.split(), "--trim", sizes]
    began = time.monotonic()
    process.output_of([sys.executable, "-m", "farm", *words, *chosen], doing=words[0], env=env)
    return time.monotonic() - began


def by_build(core: int, sizes: str, folder: Path) -> float:
    os.sched_setaffinity(0, {core})  # of this thread, and so of all that it starts
    words = ["build", "--jobs=1", f"--store={folder / 'store'}"]
    return seconds(words, sizes, {**os.environ, **own_folders(folder)})


def by_workers(cores: list[int], sizes: str, folder: Path, timed_in: Path | None = None) -> float:
    os.sched_setaffinity(0, cores)
    with local_farm(folder) as farm:
        for core in cores:
            own = folder / f"worker-{core}"
            for costs in timed_in.glob("worker-*/objects/costs") if timed_in else ():
                shutil.copytree(costs, own / "objects/costs")
            farm.add_worker(own.name, ["--jobs=1"], own_folders(own), ["taskset", "-c", str(core)])
        return seconds(["submit", "--wait"], sizes, farm.environment)


def main(sizes: str = "256,512") -> None:
    first, second, *_ = sorted(os.sched_getaffinity(0))
    managed.toolchain(BUILD.combination), managed.environment(BUILD.combination)
    tools.strace(), tools.cuobjdump()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folder = Path(scratch)
        building = pool.submit(by_build, first, sizes, folder / "build")
        one, alone = by_workers([second], sizes, folder / "one"), building.result()
        print(f"build        {alone:6.0f} s")
        print(f"one worker   {one:6.0f} s, {one / alone - 1:+.1%} beside build", flush=True)
        two = by_workers([first, second], sizes, folder / "two", timed_in=folder / "one")
        print(f"two workers  {two:6.0f} s, {one / two:.2f}x faster than one")


if __name__ == "__main__":
    main(*sys.argv[1:])
