"""Run upstream's script with an empty object for each file. In seconds, that shows what a build would do."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from farm.catalog import Build
from farm.compiler.backend import run_backend
from farm.compiler.invocation import CompilerRunner
from farm.compiler.scheduler import capacity
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper import server
from farm.compiler.wrapper.flags import CompileCommand, FlagRules
from farm.system import boundary
from farm.system.folders import work_folder
from farm.system.logs import read_log
from farm.system.sandbox import Sandbox
from farm.toolchain.build_environment import BuildEnvironment


class _EmptyObjects:
    def __init__(self, runner: CompilerRunner, root: Path) -> None:
        self.files: dict[str, str] = {}
        self._runner, self._root = runner, root
        self._cores = threading.Semaphore(capacity.allowed_cores())
        self._empty = b""

    def run(self, call: CompileCommand, batch: str) -> tuple[int, str]:
        with self._cores:
            # A probe is really compiled, or the script would draw wrong conclusions about the compiler.
            if call.is_probe:
                finished = self._runner.compile(call, started=lambda pid: None).finished
                return finished.status, finished.output
            self.files[call.name] = call.tool
            if self._empty:
                self._runner.deliver(call, self._empty)
                return 0, ""
            finished = self._runner.empty(call)
            if finished.status == 0:
                self._empty = (self._root / call.made).read_bytes()
            return finished.status, finished.output


@dataclass(frozen=True)
class DryRun:
    build: Build
    workspace: Workspace
    log: IO[bytes]
    files: dict[str, str]
    """Each file that the script has asked to have compiled, with the tool: `nvcc`, `hipcc`, `cc` or `cxx`."""

    def wheel(self) -> Path | None:
        """Its binaries hold nothing. None if the script failed, which may be for that reason."""
        return run_backend(self.build, self.workspace, self.log, lambda finished: None)

    @property
    def output(self) -> str:
        return read_log(Path(self.log.name))


@contextmanager
def dry_run(build: Build, source: Path, environment: BuildEnvironment, sandbox: Sandbox) -> Iterator[DryRun]:
    """On a copy of the source, since a script leaves files that would change the real build."""
    with work_folder() as work, (work / "log").open("ab", buffering=0) as log:
        workspace = Workspace(work / "build", environment, sandbox)
        workspace.create()
        boundary.copy_tree(source, workspace.source, keep=lambda name: True)
        objects = _EmptyObjects(CompilerRunner(build, workspace, None), workspace.root)
        with server.answering(FlagRules(build, workspace), objects):
            yield DryRun(build, workspace, log, objects.files)
