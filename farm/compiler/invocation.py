"""One run of a compiler, by way of ccache, in the sandbox."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from farm import process
from farm.catalog import Build
from farm.compiler.arguments import unparse
from farm.compiler.flags import Compile
from farm.compiler.objects import ObjectCache, all_headers, shadowed_headers
from farm.compiler.workspace import Workspace
from farm.errors import FarmError
from farm.folders import digest, file_digest

# nvcc puts a hash of the source's absolute path into names, so the folder must have one name everywhere.
_FIXED_ROOT = "/wheelfarm"


@dataclass(frozen=True)
class Run:
    finished: process.Finished
    was_hit: bool = False


class Invoker:
    def __init__(self, build: Build, workspace: Workspace, objects: ObjectCache | None) -> None:
        self._build, self._workspace, self._objects = build, workspace, objects
        self._compilers = workspace.toolchain.compilers.versions
        self._all_headers = cache(partial(all_headers, workspace.source))
        self._shadowed = cache(partial(shadowed_headers, workspace.root))

    def command(self, call: Compile) -> list[str]:
        files = ["-MD", "-MF", f"{call.made}.d", call.source, "-o", call.made]
        return [*self._workspace.compiler(call.tool), *unparse(call.options), *files]

    def empty(self, call: Compile) -> process.Finished:
        return self._run([*self._workspace.compiler("cc"), "-xc", "-c", os.devnull, "-o", call.made], {})

    def look_up(self, call: Compile) -> Iterator[Run]:
        """Each place in turn, as long as the caller asks. On a miss ccache runs `false` as the compiler."""
        if not (objects := self._objects):
            return
        instead = {"CCACHE_PREFIX": "false"}
        with self._exchange() as folder:
            here = self._through_cache(call, objects, folder, instead)
            address = self._address(call) if objects.shared else ""
            candidates = objects.shared.candidates(address) if objects.shared else []
            if objects.shared and here.was_hit:
                objects.shared.offer(address, folder / "out", unless=candidates)
            yield here
            if objects.shared and (layers := objects.shared.fetch(candidates, folder / "in")):
                yield self._through_cache(call, objects, folder, instead, layers)

    def compile(self, call: Compile, started: Callable[[int], None]) -> Run:
        if not (objects := self._objects):
            return Run(self._run(self.command(call), call.env, started=started))
        with self._exchange() as folder:
            run = self._through_cache(call, objects, folder, {}, started=started)
            if objects.shared and run.finished.status == 0:
                objects.shared.offer(self._address(call), folder / "out")
        return run

    def _address(self, call: Compile) -> str:
        c, source = self._build.combination, self._workspace.root / call.source
        content = file_digest(source) if source.is_file() else None
        bound_to = [] if call.torch_free else [c.torch, c.python]
        return digest([self._compilers, call.source, content, call.options, bound_to])

    @contextmanager
    def _exchange(self) -> Iterator[Path]:
        """A folder that the build script cannot see."""
        with tempfile.TemporaryDirectory(dir=self._workspace.root.parent, prefix="exchange") as folder:
            yield Path(folder)

    def _through_cache(
        self,
        call: Compile,
        objects: ObjectCache,
        folder: Path,
        variables: dict[str, str],
        layers: Sequence[Path] = (),
        started: Callable[[int], None] | None = None,
    ) -> Run:
        shadowed = self._shadowed((str(Path(call.source).parent), *call.include_folders))
        unlisted = [self._all_headers()] if call.tool == "hipcc" else []
        outbox = folder / "out" if objects.shared else None
        env = (
            call.env
            | variables
            | objects.environment(digest([self._compilers, shadowed, *unlisted]), layers, outbox)
        )
        (log := folder / "statistics").write_text("")
        env |= {"CCACHE_STATSLOG": str(log), "CCACHE_TEMPDIR": str(self._workspace.root / "tmp")}
        objects.root.mkdir(parents=True, exist_ok=True)
        finished = self._run([objects.ccache, *self.command(call)], env, [objects.root, folder], started)
        return Run(finished, finished.status == 0 and "cache_hit" in log.read_text())

    def _run(
        self,
        command: process.Command,
        env: dict[str, str],
        write: Sequence[Path] = (),
        started: Callable[[int], None] | None = None,
    ) -> process.Finished:
        """The flags are the build script's, so a compiler is trusted no more than it."""
        workspace, root = self._workspace, self._workspace.root
        sandbox = workspace.sandbox.showing([self._objects.ccache.parents[1]] if self._objects else [])
        command = sandbox.around(command, root, [root, *write], seen_as={root: _FIXED_ROOT}, measured=True)
        finished = process.run(command, cwd=root, env=workspace.compiler_environment() | env, started=started)
        if finished.status != 0 and finished.output.startswith("bwrap: "):  # no fault of the source's
            raise FarmError(f"The sandbox could not be set up:\n{finished.tail()}")
        return finished
