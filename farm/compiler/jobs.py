"""One file's way through the cache, the queue and the compiler."""

import os
import re
import shlex
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import IO

from farm import process
from farm.catalog import Build, matches
from farm.compiler import capacity, costs
from farm.compiler.arguments import unparse
from farm.compiler.flags import Compile
from farm.compiler.objects import ObjectCache, all_headers, shadowed_headers
from farm.compiler.schedule import Cancelled, Job, Scheduler
from farm.compiler.slots import Claim
from farm.compiler.workspace import Workspace
from farm.folders import digest

_ATTEMPTS = 3
_HEADROOM = 1.15
_OUT_OF_MEMORY = re.compile(
    r"\bKilled\b|signal 9\b|out of memory|bad_alloc|Cannot allocate memory|memory exhausted"
)


@dataclass
class Tally:
    hits: int = 0
    misses: int = 0
    retries: int = 0
    cpu_seconds: float = 0.0
    peak_memory: int = 0
    failure: tuple[str, str] | None = None
    """The last file that did not compile, with the compiler's output."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Jobs:
    def __init__(
        self,
        build: Build,
        workspace: Workspace,
        scheduler: Scheduler,
        objects: ObjectCache | None,
        log: IO[bytes],
    ) -> None:
        self.tally = Tally()
        self._build, self._workspace, self._scheduler = build, workspace, scheduler
        self._objects, self._log = objects, log
        self._known = costs.history(build)
        self._compilers = workspace.toolchain.compilers.versions
        self._lookups = threading.Semaphore(capacity.allowed_cores())
        self._all_headers = cache(partial(all_headers, workspace.source))
        self._shadowed = cache(partial(shadowed_headers, workspace.root))

    def run(self, call: Compile, env: dict[str, str], batch: str) -> tuple[int, str]:
        """Make the call's object. Returns the exit status and output for the build script."""
        self._scheduler.note_arrival()
        if matches(call.name, self._build.left_out):
            return self._make_empty(call)
        seconds, memory = costs.expected(self._build, call.name, self._known)
        job = Job(call.name, batch, seconds, Claim(memory=int(memory * _HEADROOM)))
        made = f"objects/{digest([call.source, call.output, call.options])[:16]}.o"
        with self._scheduler.tracking(job):
            try:
                finished = self._from_cache(call, env, made) or self._compile(job, call, env, made)
            except Cancelled:
                return 1, ""
            if finished.status != 0:
                self.tally.failure = (call.name, finished.output)
                self._scheduler.cancel(batch)
                return 1, finished.output
        shutil.move(self._workspace.root / made, call.output)
        if call.depfile:  # every build starts in a fresh folder, so nothing can go out of date
            call.depfile.write_text(str(call.output).replace(" ", "\\ ") + ":\n")
        return 0, finished.output

    def _make_empty(self, call: Compile) -> tuple[int, str]:
        command: process.Command = [
            self._workspace.toolchain.compilers.cc,
            "-xc",
            "-c",
            os.devnull,
            "-o",
            call.output,
        ]
        finished = process.run(command, env=self._workspace.compiler_environment())
        return finished.status, finished.output

    def _from_cache(self, call: Compile, env: dict[str, str], made: str) -> process.Finished | None:
        """A hit needs no slot. On a miss ccache runs `false` in place of the compiler."""
        if not self._objects:
            return None
        with self._lookups:
            finished = self._invoke(call, env | {"CCACHE_PREFIX": "false"}, made)
        if finished.status != 0:
            return None
        self._count(call, None)
        return finished

    def _compile(self, job: Job, call: Compile, env: dict[str, str], made: str) -> process.Finished:
        for attempt in range(1, _ATTEMPTS + 1):
            self._scheduler.wait_for_slot(job)
            finished = self._invoke(call, env, made, partial(self._started, job))
            if job.cancelled:
                raise Cancelled
            if finished.status == 0:
                job.took = time.monotonic() - job.started
                # Another build may have compiled it while this one waited.
                was_hit = self._objects and "cache_hit" in (self._workspace.root / f"{made}.log").read_text()
                self._count(call, None if was_hit else finished)
            if finished.status == 0 or attempt == _ATTEMPTS or not _ran_out_of_memory(finished):
                break
            # The last attempt has the machine to itself.
            doubled = 2 * max(job.claim.memory, finished.peak_memory)
            job.claim.memory = doubled if attempt + 1 < _ATTEMPTS else 1 << 50
            self._note(f"{call.name}: the compiler ran out of memory; trying again with more room")
            with self.tally.lock:
                self.tally.retries += 1
        return finished

    def _started(self, job: Job, pid: int) -> None:
        self._scheduler.running_as(job, pid)
        with suppress(OSError):  # when memory runs out, a compiler is to die, not the build
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")

    def _invoke(
        self, call: Compile, env: dict[str, str], made: str, started: Callable[[int], None] | None = None
    ) -> process.Finished:
        root = self._workspace.root
        command = [
            *self._workspace.compiler(call.tool),
            *unparse(call.options),
            "-MD",
            "-MF",
            f"{made}.d",
            call.source,
            "-o",
            made,
        ]
        env = self._workspace.compiler_environment() | env
        if self._objects:
            shadowed = self._shadowed((str(Path(call.source).parent), *call.include_folders))
            unlisted = [self._all_headers()] if call.tool == "hipcc" else []
            env |= self._objects.environment(digest([self._compilers, shadowed, *unlisted]))
            (root / f"{made}.log").unlink(missing_ok=True)
            env |= {"CCACHE_STATSLOG": str(root / f"{made}.log"), "CCACHE_TEMPDIR": str(root / "tmp")}
            command = [str(self._objects.ccache), *command]
        if started:
            self._note(shlex.join(command))
        finished = process.run(command, cwd=root, env=env, started=started)
        with self.tally.lock:
            self.tally.cpu_seconds += finished.cpu_seconds
            self.tally.peak_memory = max(self.tally.peak_memory, finished.peak_memory if started else 0)
        return finished

    def _count(self, call: Compile, compiled: process.Finished | None) -> None:
        with self.tally.lock:
            self.tally.hits += not compiled
            self.tally.misses += bool(compiled)
        measured = (compiled.cpu_seconds, compiled.peak_memory) if compiled else None
        costs.remember(self._build, call.name, measured, cached=bool(self._objects))
        took = f"{measured[0]:.1f} CPU-seconds, {measured[1] >> 20} MiB" if measured else "from the cache"
        self._note(f"{call.name}: {took}")

    def _note(self, text: str) -> None:
        self._log.write(f"wheelfarm: {text}\n".encode(errors="replace"))


def _ran_out_of_memory(finished: process.Finished) -> bool:
    return finished.status in (-9, 137) or bool(_OUT_OF_MEMORY.search(finished.output))
