"""What the compile benchmarks share: a sample of a recipe's files, and a stopwatch."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from farm.catalog import Build, Selection, expand, find_recipe
from farm.combos import FALLBACK, Combination
from farm.compiler import source
from farm.toolchain.compilation import Progress


def build_of(recipe: str, c: Combination = FALLBACK) -> Build:
    selection = Selection((c.runtime,), (c.torch,), (c.python,), (c.archs,))
    return expand(find_recipe(recipe), selection)[-1]


def prepare_sample(build: Build, folder: Path, files: Sequence[str]) -> Path:
    """The source, with every `.cu` file but these struck from its setup.py. Returns that file."""
    source.prepare(build, folder)
    script = folder / build.release.source.subdir / "setup.py"

    def keep(line: re.Match[str]) -> str:
        return line[0] if Path(line[1]).name in files else ""

    script.write_text(re.sub(r'(?m)^ *"(\S+\.cu)",\n', keep, script.read_text()))
    return script


def busy_seconds() -> float:
    """What all programs together have used of our cores."""
    cores = [psutil.cpu_times(percpu=True)[cpu] for cpu in os.sched_getaffinity(0)]
    return sum(core.user + core.nice + core.system for core in cores)


@dataclass
class Timing:
    wall: float = 0.0
    cpu: float = 0.0
    others: float = 0.0
    """CPU-seconds that other programs took meanwhile."""

    def __str__(self) -> str:
        return f"{self.wall:7.1f} s wall {self.cpu:7.1f} s CPU  (other programs: {self.others:.0f} s CPU)"


@contextmanager
def timed() -> Iterator[Timing]:
    """CPU time is that of this process and of all the children it has waited for."""
    timing, began, used, busy = Timing(), time.monotonic(), sum(os.times()[:4]), busy_seconds()
    yield timing
    timing.wall, timing.cpu = time.monotonic() - began, sum(os.times()[:4]) - used
    timing.others = max(busy_seconds() - busy - timing.cpu, 0)


@dataclass
class Occupancy:
    """Watches a build: how busy the cores are while files wait, and how many compile at once."""

    most_running: int = 0
    _busy: float = 0.0
    _offered: float = 0.0
    _since: tuple[float, float] | None = None
    cores: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic(), busy_seconds()
        if self._since:
            self._offered += (now[0] - self._since[0]) * self.cores
            self._busy += now[1] - self._since[1]
        self._since = now if progress.waiting else None
        self.most_running = max(self.most_running, len(progress.running))

    @property
    def share(self) -> float:
        return self._busy / self._offered
