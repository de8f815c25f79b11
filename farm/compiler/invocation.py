"""One file's object: from the cache, or from a compiler in the sandbox."""

import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from farm.binaries.kernel_object import KernelObject
from farm.catalog import Build
from farm.compiler.architectures import back_end_options
from farm.compiler.arguments import CompilerOption, unparse
from farm.compiler.cache import entry, trace
from farm.compiler.cache.entry import CacheEntry
from farm.compiler.cache.inputs import CompilerView, Inputs
from farm.compiler.cache.local import ObjectCache
from farm.compiler.workspace import FIXED_ROOT, Workspace
from farm.compiler.wrapper.flags import CompileCommand
from farm.errors import FarmError
from farm.hashing import digest
from farm.system import boundary, process

PRECOMPILED_FOLDER = "precompiled"
_OF_PRECOMPILED = re.compile(rf"\{{root\}}/(\./)?{PRECOMPILED_FOLDER}(/\w+\.h(\.gch)?)?")
_FIXED_SCRATCH = "/wheelfarm-scratch"
# They differ between users, and no compiler puts them into an object.
_NOT_IN_THE_KEY = {"HOME", "USER", "LOGNAME", "TMPDIR"}


@dataclass(frozen=True)
class CompileResult:
    finished: process.Finished
    was_hit: bool = False
    not_cached_because: str | None = None
    object: bytes = b""
    inputs: Inputs | None = None
    """All that the object depends on. None if that is not known."""

    def after(self, earlier: "CompileResult") -> "CompileResult":
        """This result, given that its compiler took what an earlier one had made."""
        if self.inputs is None or earlier.inputs is None:
            reason = self.not_cached_because or earlier.not_cached_because
            return replace(self, inputs=None, not_cached_because=reason)
        if any(earlier.inputs.get(name, state) != state for name, state in self.inputs.items()):
            return replace(self, inputs=None, not_cached_because="a file changed between its two steps")
        return replace(self, inputs=earlier.inputs | self.inputs)


@dataclass(frozen=True)
class PrecompiledHeader:
    path: str
    """Relative to the build's folder. gcc takes the `.gch` file beside it in its place."""
    result: CompileResult


OnStart = Callable[[int], None]
"""It is given the compiler's process id."""


class CompilerRunner:
    """Each method leaves the object at the call's `made`."""

    def __init__(self, build: Build, workspace: Workspace, objects: ObjectCache | None) -> None:
        self._build, self._workspace, self._objects = build, workspace, objects
        self.view = CompilerView(workspace, build.recipe.name)

    def command(self, call: CompileCommand) -> list[str]:
        """Without its output file."""
        return [*self._workspace.compiler(call.tool), *unparse(call.options), call.source]

    def empty(self, call: CompileCommand) -> process.Finished:
        with boundary.scratch_folder(self._workspace.root.parent) as folder:
            (folder / "scratch").mkdir()
            finished = self._run([*self._workspace.compiler("cc"), "-xc", "-c", os.devnull], call, folder)
            if finished.status == 0:
                self.deliver(call, _object_in(folder))
        return finished

    def look_up(self, call: CompileCommand) -> Iterator[CompileResult]:
        """This machine's cache and then the store's, as long as the caller asks."""
        if not (objects := self._objects):
            return
        yield self._from_this_machine(call, objects)
        if objects.shared:
            began, key = time.thread_time(), self._key(call)
            if found := objects.shared.find(self._address(call, key), self.view.are_unchanged):
                objects.add(key, found)
            yield self._looked_up(call, found, began)

    def compile(
        self, call: CompileCommand, started: OnStart, precompiled: PrecompiledHeader | None = None
    ) -> CompileResult:
        """`precompiled` takes the place of the call's `-include` options, whose headers it holds."""
        if not precompiled:
            return self._cached(call, lambda: self._compile(call, started))

        def with_precompiled_header() -> CompileResult:
            options = (*_without_includes(call), CompilerOption("-include", precompiled.path))
            result = self._compile(replace(call, options=options), started)
            return _without_precompiled_files(result).after(precompiled.result)

        return self._cached(call, with_precompiled_header)

    def precompile(self, call: CompileCommand, started: OnStart, header: str) -> CompileResult:
        """Parse the headers of the call's `-include` options, and leave the result as `header`.gch."""
        path = self._workspace.root / header
        path.parent.mkdir(parents=True, exist_ok=True)
        includes = (option.value for option in call.options if option.name == "-include")
        path.write_text("".join(f"#include <{name}>\n" for name in includes))
        options = (*_without_includes(call), CompilerOption("-x", "c++-header"))
        with boundary.scratch_folder(self._workspace.root.parent) as folder:
            (folder / "scratch").mkdir()
            command = self.command(replace(call, source=header, options=options))
            result = self._traced(command, call, folder, started)
            if result.finished.status == 0:  # it has 500 MB, so it is not read into memory
                made = folder / "scratch" / "object.o"
                boundary.copy_file(made, made.parent, path.with_name(f"{path.name}.gch"))
        return _without_precompiled_files(result)

    def assemble(self, call: CompileCommand, started: OnStart, front_end: CompileResult) -> CompileResult:
        """Run ptxas on the front end's PTX, and put the machine code into the front end's object."""

        def run_ptxas() -> CompileResult:
            host, ptx = KernelObject(front_end.object), Path(call.source).with_suffix(".ptx").name
            with boundary.scratch_folder(self._workspace.root.parent) as folder:
                (folder / "scratch").mkdir()
                (folder / "scratch" / ptx).write_bytes(host.ptx)
                source = f"{self._scratch_as_seen(folder)}/{ptx}"
                command = self.command(replace(call, source=source, options=back_end_options(call)))
                result = self._traced(command, call, folder, started)
                if result.finished.status != 0:
                    return result
                made = host.with_fatbin(_object_in(folder))
            # Scripts read what the compiler printed, so the front end's warnings are kept.
            finished = replace(result.finished, output=front_end.finished.output + result.finished.output)
            return replace(result, finished=finished, object=made).after(front_end)

        return self._cached(call, run_ptxas)

    def deliver(self, call: CompileCommand, made: bytes) -> None:
        (self._workspace.root / call.made).write_bytes(made)

    def _cached(self, call: CompileCommand, make: Callable[[], CompileResult]) -> CompileResult:
        objects = self._objects
        # Another build may have compiled the file while this one waited for a slot.
        if objects and (found := self._from_this_machine(call, objects)).was_hit:
            return found
        key = self._key(call) if objects else ""
        result = make()
        if result.finished.status != 0:
            return result
        self.deliver(call, result.object)
        if objects and result.inputs is not None:
            new = CacheEntry(result.inputs, result.object, result.finished.output)
            objects.add(key, new)
            if objects.shared:
                objects.shared.add(self._address(call, key), new)
        return result

    def _compile(self, call: CompileCommand, started: OnStart) -> CompileResult:
        with boundary.scratch_folder(self._workspace.root.parent) as folder:
            (folder / "scratch").mkdir()
            result = self._traced(self.command(call), call, folder, started)
            return replace(result, object=_object_in(folder)) if result.finished.status == 0 else result

    def _traced(
        self, command: list[str], call: CompileCommand, folder: Path, started: OnStart
    ) -> CompileResult:
        """Run a compiler, and find what it looked at."""
        # By the clock of the file system, which also dates the headers.
        began_ns = folder.stat().st_ctime_ns
        tracer = trace.tracer(self._objects.strace, folder / "trace") if self._objects else ()
        finished = self._run(command, call, folder, tracer, started)
        if finished.status != 0 or not self._objects:
            return CompileResult(finished)
        try:
            with (folder / "trace").open() as log:
                looked_at = trace.paths_looked_at(log, command[0])
            inputs = self.view.inputs_of(looked_at, self._scratch_as_seen(folder), began_ns)
        except trace.Uncacheable as reason:
            return CompileResult(finished, not_cached_because=str(reason))
        return CompileResult(finished, inputs=inputs)

    def _from_this_machine(self, call: CompileCommand, objects: ObjectCache) -> CompileResult:
        began, key = time.thread_time(), self._key(call)
        found = objects.find(key, self.view.are_unchanged)
        if found and objects.shared and not objects.shared.has(self._address(call, key), found):
            objects.shared.add(self._address(call, key), found)
        return self._looked_up(call, found, began)

    def _looked_up(self, call: CompileCommand, found: CacheEntry | None, began: float) -> CompileResult:
        if not found:
            return CompileResult(process.Finished(1, "", time.thread_time() - began, 0))
        self.deliver(call, found.object)
        finished = process.Finished(0, found.output, time.thread_time() - began, 0)
        return CompileResult(finished, was_hit=True, object=found.object, inputs=found.inputs)

    def _key(self, call: CompileCommand) -> str:
        """What is known before the compile. An entry adds what the compiler then looked at."""
        variables = self._workspace.compiler_environment() | call.env
        settings = [f"{name}={variables[name]}" for name in sorted(variables.keys() - _NOT_IN_THE_KEY)]
        words = [self.view.portable(word) for word in (*self.command(call), *settings)]
        if call.ptx_arch:
            words.append(f"from the PTX of {call.ptx_arch}")
        source = self.view.state_of(str(self._workspace.root / call.source))
        return digest([self._workspace.build_environment.compilers.versions, words, source])

    def _address(self, call: CompileCommand, key: str) -> str:
        """In the store, each torch and Python has its own, so that a look-up has few entries to download."""
        combination = self._build.combination
        return key if call.torch_free else digest([key, combination.torch, combination.python])

    def _scratch_as_seen(self, folder: Path) -> str:
        return _FIXED_SCRATCH if self._workspace.sandbox.program else str(folder / "scratch")

    def _run(
        self,
        command: list[str],
        call: CompileCommand,
        folder: Path,
        tracer: process.Command = (),
        started: OnStart | None = None,
    ) -> process.Finished:
        """The flags are the build script's, so a compiler is trusted no more than it.

        It can write only in `folder`/scratch, which the script does not see.
        """
        workspace, scratch = self._workspace, self._scratch_as_seen(folder)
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


def _without_includes(call: CompileCommand) -> list[CompilerOption]:
    return [option for option in call.options if option.name != "-include"]


def _without_precompiled_files(result: CompileResult) -> CompileResult:
    """Another build has none of them. What they were made from counts in their place."""
    if result.inputs is None:
        return result
    inputs = {name: state for name, state in result.inputs.items() if not _OF_PRECOMPILED.fullmatch(name)}
    return replace(result, inputs=inputs)


def _object_in(folder: Path) -> bytes:
    return boundary.read_file(folder / "scratch" / "object.o", folder / "scratch", entry.MAX_BYTES)
