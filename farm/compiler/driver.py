"""Run upstream's own build, with the wrapper as its compilers."""

import errno
import os
import shutil
import time
from contextlib import closing
from pathlib import Path

from farm.catalog import Build
from farm.compiler.backend import run_backend
from farm.compiler.cache.local import ObjectCache
from farm.compiler.jobs import CompileJobs, CompileStats
from farm.compiler.kernel_exchange import KernelExchange
from farm.compiler.look_ahead import LookAhead
from farm.compiler.scheduler import costs, shared_costs
from farm.compiler.scheduler.schedule import Scheduler
from farm.compiler.scheduler.slots import Slots
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper import server
from farm.compiler.wrapper.flags import FlagRules
from farm.errors import FarmError, SourceError
from farm.store.proof import Effort
from farm.system import process
from farm.system.logs import first_error, read_log
from farm.toolchain.compilation import Compiled, OnProgress
from farm.toolchain.parts import parts_of
from farm.units import size

_NEARLY_FULL_BYTES = 500 * 10**6


class KernelCompileError(SourceError):
    """A file that is free of torch does not compile, so no wheel that shares it can be built."""


def compile_wheel(
    build: Build,
    workspace: Workspace,
    log: Path,
    *,
    objects: ObjectCache | None,
    jobs: int | None = None,
    on_progress: OnProgress = lambda progress: None,
    kernels: KernelExchange | None = None,
) -> Compiled:
    """Build the source in the workspace into a wheel as upstream would name it."""
    began = time.monotonic()
    wheel, stats = _run(build, workspace, log, objects, jobs, on_progress, None, kernels)
    if not wheel:
        raise _failure(stats, workspace, log)
    effort = Effort(
        hits=stats.hits,
        misses=stats.misses,
        retries=stats.retries,
        cpu_seconds=round(stats.cpu_seconds, 1),
        wall_seconds=round(time.monotonic() - began, 1),
        peak_memory=stats.peak_memory,
    )
    environment = workspace.build_environment
    return Compiled(
        wheel, effort, environment.describe(), parts_of(environment), workspace.sandbox.description
    )


def compile_files(
    build: Build,
    workspace: Workspace,
    log: Path,
    files: frozenset[str],
    *,
    objects: ObjectCache | None,
    jobs: int | None,
    on_progress: OnProgress,
) -> CompileStats:
    """Compile only these into the cache. The script may well fail, as it links empty objects."""
    _, stats = _run(build, workspace, log, objects, jobs, on_progress, files)
    if stats.failure and stats.failure[0].name in files:
        raise _failure(stats, workspace, log)
    return stats


def _run(
    build: Build,
    workspace: Workspace,
    log: Path,
    objects: ObjectCache | None,
    jobs: int | None,
    on_progress: OnProgress,
    only: frozenset[str] | None,
    kernels: KernelExchange | None = None,
) -> tuple[Path | None, CompileStats]:
    """With `only`, all other files get empty objects."""
    shared = objects.shared if objects else None
    if shared:
        costs.learn(build, shared_costs.measured(shared.objects, build))
    workspace.create()
    script_runs: list[process.Finished] = []
    with log.open("ab", buffering=0) as output, closing(Slots(jobs)) as slots:
        scheduler = Scheduler(slots, on_progress)
        compile_jobs = CompileJobs(build, workspace, scheduler, objects, output, only, kernels)
        # A second copy of the script hands its objects over through the cache, and is of no use without.
        look_ahead = LookAhead(build, workspace, compile_jobs, slots.limit if objects else 1)
        with look_ahead, server.answering(FlagRules(build, workspace), look_ahead), scheduler.dispatching():
            wheel = run_backend(build, workspace, output, script_runs.append)
    stats = compile_jobs.stats
    # The script has failed too, but the cause is on our side, such as the store or the disk.
    if stats.internal_error:
        raise stats.internal_error
    if shared:
        shared_costs.add_measured(shared.objects, build, stats.compiled)
    # The cache grows by compiles, and by downloads from the store.
    if objects and (stats.misses or shared):
        objects.hold_to_limit()
    stats.cpu_seconds += sum(run.cpu_seconds for run in script_runs)
    return wheel, stats


def _failure(stats: CompileStats, workspace: Workspace, log: Path) -> FarmError:
    error = _source_error(stats, workspace, log)
    # On a full disk a compiler may not even manage to say so. A farm retries what is no SourceError.
    free = shutil.disk_usage(workspace.root).free
    if free < _NEARLY_FULL_BYTES:
        return FarmError(f"{error}\n{os.strerror(errno.ENOSPC)} may be the cause: {size(free)} are free.")
    return error


def _source_error(stats: CompileStats, workspace: Workspace, log: Path) -> SourceError:
    if stats.failure:
        command, output = stats.failure
        message = f"{command.name} failed:\n{first_error(output)}"
        return KernelCompileError(message) if command.torch_free else SourceError(message)
    message = f"The build script failed:\n{first_error(read_log(log))}"
    if workspace.sandbox.program and workspace.sandbox.on_host:
        message += "\nIts sandbox hides home folders. Name any that it needs in WHEELFARM_SANDBOX_PATHS."
    return SourceError(message)
