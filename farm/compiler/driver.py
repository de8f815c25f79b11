"""Run upstream's own build, with the wrapper as its compilers."""

import errno
import os
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from farm import process
from farm.catalog import Build
from farm.compiler import costs, wrapper
from farm.compiler.backend import run_backend
from farm.compiler.cache.local import ObjectCache
from farm.compiler.failure import first_error, read_log
from farm.compiler.flags import Rules
from farm.compiler.jobs import Jobs, Tally
from farm.compiler.schedule import Progress, Scheduler
from farm.compiler.slots import Slots
from farm.compiler.workspace import Workspace
from farm.errors import FarmError, Faulty
from farm.store.proof import Effort
from farm.toolchain.parts import Part, parts_of
from farm.units import size

Watch = Callable[[Progress], None]
_NEARLY_FULL = 500 * 10**6


class FaultyKernel(Faulty):
    """A file that is free of torch does not compile, so no wheel that shares it can be built."""


@dataclass(frozen=True)
class Compiled:
    wheel: Path
    effort: Effort
    toolchain: dict[str, str]
    parts: list[Part]


def compile_wheel(
    build: Build,
    workspace: Workspace,
    log: Path,
    *,
    objects: ObjectCache | None,
    jobs: int | None = None,
    watch: Watch = lambda progress: None,
) -> Compiled:
    """Build the source in the workspace into a wheel as upstream would name it."""
    began = time.monotonic()
    wheel, tally = _run(build, workspace, log, objects, jobs, watch, None)
    if not wheel:
        raise _failure(tally, workspace, log)
    effort = Effort(
        hits=tally.hits,
        misses=tally.misses,
        retries=tally.retries,
        cpu_seconds=round(tally.cpu_seconds, 1),
        wall_seconds=round(time.monotonic() - began, 1),
        peak_memory=tally.peak_memory,
    )
    return Compiled(wheel, effort, workspace.toolchain.describe(), parts_of(workspace.toolchain))


def compile_files(
    build: Build,
    workspace: Workspace,
    log: Path,
    files: frozenset[str],
    *,
    objects: ObjectCache | None,
    jobs: int | None,
    watch: Watch,
) -> Tally:
    """Compile only these into the cache. The script may well fail, as it links empty objects."""
    _, tally = _run(build, workspace, log, objects, jobs, watch, files)
    if tally.failure and tally.failure[0].name in files:
        raise _failure(tally, workspace, log)
    return tally


def _run(
    build: Build,
    workspace: Workspace,
    log: Path,
    objects: ObjectCache | None,
    jobs: int | None,
    watch: Watch,
    only: frozenset[str] | None,
) -> tuple[Path | None, Tally]:
    scripts, shared = list[process.Finished](), objects and objects.shared
    if shared:
        costs.learn(build, shared.measured(build))
    workspace.create()
    with log.open("ab", buffering=0) as output, closing(Slots(jobs)) as slots:
        scheduler = Scheduler(slots, watch)
        runner = Jobs(build, workspace, scheduler, objects, output, only)
        with wrapper.answering(Rules(build, workspace), runner), scheduler.dispatching():
            wheel = run_backend(build, workspace, output, scripts.append)
    tally = runner.tally
    if tally.mishap:
        raise tally.mishap
    if shared:
        shared.add_measured(build, tally.compiled)
    if objects and (tally.misses or shared):
        objects.hold_to_limit()
    tally.cpu_seconds += sum(script.cpu_seconds for script in scripts)
    return wheel, tally


def _failure(tally: Tally, workspace: Workspace, log: Path) -> FarmError:
    fault = _fault(tally, workspace, log)
    # On a full disk a compiler may not even manage to say so.
    if (free := shutil.disk_usage(workspace.root).free) < _NEARLY_FULL:
        return FarmError(f"{fault}\n{os.strerror(errno.ENOSPC)} may be the cause: {size(free)} are free.")
    return fault


def _fault(tally: Tally, workspace: Workspace, log: Path) -> Faulty:
    if tally.failure:
        call, output = tally.failure
        return (FaultyKernel if call.torch_free else Faulty)(f"{call.name} failed:\n{first_error(output)}")
    message = f"The build script failed:\n{first_error(read_log(log))}"
    if workspace.sandbox.program and workspace.sandbox.on_host:
        message += "\nIts sandbox hides home folders. Name any that it needs in WHEELFARM_SANDBOX_PATHS."
    return Faulty(message)
