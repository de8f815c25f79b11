"""Run upstream's own build, with the wrapper as its compilers."""

import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from build import BuildBackendException, BuildException, ProjectBuilder
from pyproject_hooks import BuildBackendWarning

from farm import process
from farm.catalog import Build
from farm.compiler import wrapper
from farm.compiler.failure import first_error
from farm.compiler.flags import Rules
from farm.compiler.jobs import Jobs
from farm.compiler.objects import ObjectCache
from farm.compiler.schedule import Progress, Scheduler
from farm.compiler.script_environment import script_environment
from farm.compiler.slots import Slots
from farm.compiler.workspace import Workspace
from farm.errors import FarmError
from farm.store.proof import Effort


@dataclass(frozen=True)
class Compiled:
    wheel: Path
    effort: Effort
    toolchain: dict[str, str]


def compile_wheel(
    build: Build,
    workspace: Workspace,
    log: Path,
    *,
    objects: ObjectCache | None,
    jobs: int | None = None,
    watch: Callable[[Progress], None] = lambda progress: None,
) -> Compiled:
    """Build the source in the workspace into a wheel as upstream would name it."""
    began, scripts = time.monotonic(), list[process.Finished]()
    workspace.create()
    with log.open("ab", buffering=0) as output, closing(Slots(jobs)) as slots:
        scheduler = Scheduler(slots, watch)
        runner = Jobs(build, workspace, scheduler, objects, output)
        with wrapper.answering(Rules(build, workspace), runner), scheduler.dispatching():
            wheel = _run_backend(build, workspace, output, scripts.append)
    tally = runner.tally
    if objects and tally.misses:
        objects.hold_to_limit()
    if not wheel:
        what, text = tally.failure or ("The build script", log.read_text(errors="replace"))
        raise FarmError(f"{what} failed:\n{first_error(text)}")
    effort = Effort(
        hits=tally.hits,
        misses=tally.misses,
        retries=tally.retries,
        cpu_seconds=round(tally.cpu_seconds + sum(script.cpu_seconds for script in scripts), 1),
        wall_seconds=round(time.monotonic() - began, 1),
        peak_memory=tally.peak_memory,
    )
    return Compiled(wheel, effort, workspace.toolchain.describe())


class _ScriptFailed(Exception):
    pass


def _run_backend(
    build: Build, workspace: Workspace, log: IO[bytes], ended: Callable[[process.Finished], None]
) -> Path | None:
    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        env = {**(extra_environ or {}), **script_environment(build, workspace)}
        finished = process.run(cmd, cwd=Path(cwd or os.curdir), env=env, log=log)
        ended(finished)
        if finished.status != 0:
            raise _ScriptFailed

    options = build.release.build_options
    # `build` would repeat on our terminal what upstream's script warned of.
    warnings.filterwarnings("ignore", category=BuildBackendWarning)
    try:
        project = workspace.source / build.release.source.subdir
        builder = ProjectBuilder(project, str(workspace.toolchain.environment.python), run)
        return Path(
            builder.build(
                "wheel", workspace.root / "dist", {"--build-option": list(options)} if options else None
            )
        )
    except (BuildException, BuildBackendException) as error:
        if not isinstance(getattr(error, "exception", None), _ScriptFailed):
            log.write(f"error: {error}\n".encode())
        return None
