"""The wrapper with real compilers behind it, and the test in the place of setup.py."""

import shutil
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from farm.catalog import expand, load_recipe
from farm.compiler.cache.local import ObjectCache
from farm.compiler.jobs import CompileJobs, CompileStats
from farm.compiler.scheduler.schedule import Scheduler
from farm.compiler.scheduler.slots import Claim, Slots
from farm.compiler.script_environment import script_environment
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper import server
from farm.compiler.wrapper.flags import FlagRules
from farm.fetch import tools
from farm.fetch.bubblewrap import find_sandbox
from farm.system.folders import work_folder
from tests.support import TINY, eventually


def tiny_build(**changes):
    build = expand(load_recipe(TINY))[0]
    return replace(build, combination=replace(build.combination, **changes))


@dataclass
class Bench:
    root: Path
    stats: CompileStats
    env: dict
    progress: list

    @property
    def source(self):
        return self.root / "src"

    def start(self, tool, name, *flags):
        command = [self.root / "bin" / tool, "-c", self.source / name, "-o", f"{name}.o", *flags]
        return subprocess.Popen(command, cwd=self.source, env=self.env, stderr=subprocess.PIPE, text=True)

    @contextmanager
    def slots_taken(self, until_waiting):
        """No compile starts until that many files have been looked up, however slowly they arrive."""
        with closing(Slots(64)) as neighbour:
            neighbour.admit([Claim(memory=0)] * 4096, [])
            yield
            eventually(lambda: self.progress and self.progress[-1].waiting + self.stats.hits >= until_waiting)

    def compile(self, tool, name, *flags):
        """Whether it was a "hit" or a "miss"."""
        hits, process = self.stats.hits, self.start(tool, name, *flags)
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
        return "hit" if self.stats.hits > hits else "miss"


@contextmanager
def bench(toolchain, build=None, jobs=None, on_progress=lambda progress: None, cached=True):
    build, seen = build or tiny_build(), []

    def watch(progress):
        seen.append(progress)
        on_progress(progress)

    with work_folder() as root, (root / "log").open("wb", buffering=0) as log, closing(Slots(jobs)) as slots:
        workspace, scheduler = Workspace(root, toolchain, find_sandbox()), Scheduler(slots, watch)
        workspace.create()
        shutil.copytree(TINY / "source", workspace.source)
        runner = CompileJobs(
            build, workspace, scheduler, ObjectCache(tools.strace()) if cached else None, log
        )
        with server.answering(FlagRules(build, workspace), runner), scheduler.dispatching():
            yield Bench(root, runner.stats, script_environment(build, workspace), seen)
