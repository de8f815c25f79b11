"""One file's object: from the cache, or from a compiler in the sandbox."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from farm.catalog import Build
from farm.compiler.arguments import unparse
from farm.compiler.cache import entry, trace
from farm.compiler.cache.entry import CacheEntry
from farm.compiler.cache.inputs import CompilerView
from farm.compiler.cache.local import ObjectCache
from farm.compiler.workspace import FIXED_ROOT, Workspace
from farm.compiler.wrapper.flags import CompileCommand
from farm.errors import FarmError
from farm.hashing import digest
from farm.system import boundary, process

_FIXED_SCRATCH = "/wheelfarm-scratch"
# They differ between users, and no compiler puts them into an object.
_NOT_IN_THE_KEY = {"HOME", "USER", "LOGNAME", "TMPDIR"}


@dataclass(frozen=True)
class CompileResult:
    finished: process.Finished
    was_hit: bool = False
    not_cached_because: str | None = None


class CompilerRunner:
    """Each method leaves the object at the call's `made`."""

    def __init__(self, build: Build, workspace: Workspace, objects: ObjectCache | None) -> None:
        self._build, self._workspace, self._objects = build, workspace, objects
        self._view = CompilerView(workspace, build.recipe.name)

    def command(self, call: CompileCommand) -> list[str]:
        """Without its output file."""
        return [*self._workspace.compiler(call.tool), *unparse(call.options), call.source]

    def empty(self, call: CompileCommand) -> process.Finished:
        with boundary.scratch_folder(self._workspace.root.parent) as folder:
            finished = self._run([*self._workspace.compiler("cc"), "-xc", "-c", os.devnull], call, folder)
            if finished.status == 0:
                self._deliver(call, _object_in(folder))
        return finished

    def look_up(self, call: CompileCommand) -> Iterator[CompileResult]:
        """This machine's cache and then the store's, as long as the caller asks."""
        if not (objects := self._objects):
            return
        yield self._from_this_machine(call, objects)
        if objects.shared:
            began, key = time.thread_time(), self._key(call)
            if found := objects.shared.find(self._address(call, key), self._view.are_unchanged):
                objects.add(key, found)
            yield self._looked_up(call, found, began)

    def compile(self, call: CompileCommand, started: Callable[[int], None]) -> CompileResult:
        objects = self._objects
        # Another build may have compiled the file while this one waited for a slot.
        if objects and (run := self._from_this_machine(call, objects)).was_hit:
            return run
        with boundary.scratch_folder(self._workspace.root.parent) as folder:
            # By the clock of the file system, which also dates the headers.
            began_ns = folder.stat().st_ctime_ns
            command = self.command(call)
            key = self._key(call) if objects else ""
            tracer = trace.tracer(objects.strace, folder / "trace") if objects else ()
            finished = self._run(command, call, folder, tracer, started)
            if finished.status != 0:
                return CompileResult(finished)
            made = _object_in(folder)
            self._deliver(call, made)
            if not objects:
                return CompileResult(finished)
            try:
                with (folder / "trace").open() as log:
                    looked_at = trace.paths_looked_at(log, command[0])
                inputs = self._view.inputs_of(looked_at, self._scratch_as_seen(folder), began_ns)
            except trace.Uncacheable as reason:
                return CompileResult(finished, not_cached_because=str(reason))
        new = CacheEntry(inputs, made, finished.output)
        objects.add(key, new)
        if objects.shared:
            objects.shared.add(self._address(call, key), new)
        return CompileResult(finished)

    def _from_this_machine(self, call: CompileCommand, objects: ObjectCache) -> CompileResult:
        began, key = time.thread_time(), self._key(call)
        found = objects.find(key, self._view.are_unchanged)
        if found and objects.shared and not objects.shared.has(self._address(call, key), found):
            objects.shared.add(self._address(call, key), found)
        return self._looked_up(call, found, began)

    def _looked_up(self, call: CompileCommand, found: CacheEntry | None, began: float) -> CompileResult:
        if not found:
            return CompileResult(process.Finished(1, "", time.thread_time() - began, 0))
        self._deliver(call, found.object)
        return CompileResult(process.Finished(0, found.output, time.thread_time() - began, 0), was_hit=True)

    def _key(self, call: CompileCommand) -> str:
        """What is known before the compile. An entry adds what the compiler then looked at."""
        variables = self._workspace.compiler_environment() | call.env
        settings = [f"{name}={variables[name]}" for name in sorted(variables.keys() - _NOT_IN_THE_KEY)]
        words = [self._view.portable(word) for word in (*self.command(call), *settings)]
        source = self._view.state_of(str(self._workspace.root / call.source))
        return digest([self._workspace.build_environment.compilers.versions, words, source])

    def _address(self, call: CompileCommand, key: str) -> str:
        """In the store, each torch and Python has its own, so that a look-up has few entries to download."""
        combination = self._build.combination
        return key if call.torch_free else digest([key, combination.torch, combination.python])

    def _deliver(self, call: CompileCommand, made: bytes) -> None:
        (self._workspace.root / call.made).write_bytes(made)

    def _scratch_as_seen(self, folder: Path) -> str:
        return _FIXED_SCRATCH if self._workspace.sandbox.program else str(folder / "scratch")

    def _run(
        self,
        command: list[str],
        call: CompileCommand,
        folder: Path,
        tracer: process.Command = (),
        started: Callable[[int], None] | None = None,
    ) -> process.Finished:
        """The flags are the build script's, so a compiler is trusted no more than it.

        It can write only in `folder`/scratch, which the script does not see.
        """
        workspace, scratch = self._workspace, self._scratch_as_seen(folder)
        (folder / "scratch").mkdir()
        finished = workspace.sandbox.run(
            [*command, "-o", f"{scratch}/object.o"],
            workspace.root,
            env=workspace.compiler_environment() | call.env | {"TMPDIR": scratch},
            seen_as={workspace.root: FIXED_ROOT, folder / "scratch": _FIXED_SCRATCH},
            measured=True,
            tracer=tracer,
            started=started,
        )
        if finished.status != 0 and finished.output.startswith("bwrap: "):  # no fault of the source's
            raise FarmError(f"The sandbox could not be set up:\n{finished.tail()}")
        if finished.status == 0 and not os.path.lexists(folder / "scratch" / "object.o"):
            return replace(finished, status=1, output=f"{finished.output}The compiler made no object.\n")
        return finished


def _object_in(folder: Path) -> bytes:
    return boundary.read_file(folder / "scratch" / "object.o", folder / "scratch", entry.MAX_BYTES)
