"""One file's way through the cache, the queue and the compiler."""

import re
import shlex
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from farm.catalog import Build, matches
from farm.compiler.cache.local import ObjectCache
from farm.compiler.invocation import CompilerRunner
from farm.compiler.scheduler import capacity, costs
from farm.compiler.scheduler.schedule import Cancelled, ScheduledJob, Scheduler
from farm.compiler.scheduler.slots import Claim
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper.flags import CompileCommand
from farm.system import process

_ATTEMPTS = 3
_HEADROOM = 1.15
_OUT_OF_MEMORY = re.compile(
    r"\bKilled\b|signal 9\b|out of memory|bad_alloc|Cannot allocate memory|memory exhausted"
)


@dataclass
class CompileStats:
    hits: int = 0
    misses: int = 0
    retries: int = 0
    cpu_seconds: float = 0.0
    peak_memory: int = 0
    failure: tuple[CompileCommand, str] | None = None
    """The last file that did not compile, with the compiler's output."""
    internal_error: Exception | None = None
    """What went wrong on our side, such as the store or the disk."""
    cached: dict[str, bool] = field(default_factory=dict)
    """From a survey: whether the cache has each file."""
    compiled: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)


class CompileJobs:
    def __init__(
        self,
        build: Build,
        workspace: Workspace,
        scheduler: Scheduler,
        objects: ObjectCache | None,
        log: IO[bytes],
        only: frozenset[str] | None = None,
    ) -> None:
        """With `only`, other files get empty objects. With no file in it, this is a survey of the cache."""
        self.stats = CompileStats()
        self._build, self._scheduler, self._objects, self._log = build, scheduler, objects, log
        self._only, self._invoker = only, CompilerRunner(build, workspace, objects)
        self._known = costs.history(build)
        self._lookups = threading.Semaphore(capacity.allowed_cores())

    def run(self, call: CompileCommand, batch: str) -> tuple[int, str]:
        """Make the call's object. Returns the exit status and output for the build script."""
        self._scheduler.note_arrival()
        try:
            finished = self._pass_over(call) or self._make(call, batch)
        except Cancelled:
            return 1, ""
        except Exception as error:
            self.stats.internal_error = error
            self._scheduler.cancel()
            raise
        return finished.status, finished.output

    def _pass_over(self, call: CompileCommand) -> process.Finished | None:
        if not matches(call.name, self._build.left_out):
            if self._only is None or call.is_probe or call.name in self._only:
                return None
            if not self._only:
                is_cached = self._from_cache(call) is not None
                with self.stats.lock:  # one file may be compiled into several extensions
                    self.stats.cached[call.name] = is_cached and self.stats.cached.get(call.name, True)
        with self._lookups:
            return self._invoker.empty(call)

    def _make(self, call: CompileCommand, batch: str) -> process.Finished:
        seconds, memory = costs.expected(self._build, call.name, self._known)
        job = ScheduledJob(call.name, batch, seconds, Claim(memory=int(memory * _HEADROOM)))
        with self._scheduler.tracking(job):
            finished = self._from_cache(call) or self._compile(job, call)
            if finished.status != 0:
                self.stats.failure = (call, finished.output)
                self._scheduler.cancel(batch)
        return finished

    def _from_cache(self, call: CompileCommand) -> process.Finished | None:
        """A hit needs no slot."""
        with self._lookups:
            for run in self._invoker.look_up(call):
                self._spend(run.finished.cpu_seconds)
                if run.was_hit:
                    self._count(call, None)
                    return run.finished
        return None

    def _compile(self, job: ScheduledJob, call: CompileCommand) -> process.Finished:
        for attempt in range(1, _ATTEMPTS + 1):
            self._scheduler.wait_for_slot(job)
            self._note(shlex.join(self._invoker.command(call)))
            run = self._invoker.compile(call, partial(self._started, job))
            finished = run.finished
            self._spend(finished.cpu_seconds, finished.peak_memory)
            if job.cancelled:
                raise Cancelled
            if run.not_cached_because:
                self._note(f"{call.name}: not kept in the cache, since {run.not_cached_because}")
            if finished.status == 0:
                job.took = time.monotonic() - job.started
                # Another build may have compiled it while this one waited.
                self._count(call, None if run.was_hit else finished)
            if finished.status == 0 or attempt == _ATTEMPTS or not _ran_out_of_memory(finished):
                break
            # The last attempt has the machine to itself.
            doubled = 2 * max(job.claim.memory, finished.peak_memory)
            job.claim.memory = doubled if attempt + 1 < _ATTEMPTS else 1 << 50
            self._note(f"{call.name}: the compiler ran out of memory; trying again with more room")
            with self.stats.lock:
                self.stats.retries += 1
        return finished

    def _started(self, job: ScheduledJob, pid: int) -> None:
        self._scheduler.running_as(job, pid)
        with suppress(OSError):  # when memory runs out, a compiler is to die, not the build
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")

    def _spend(self, cpu_seconds: float, memory: int = 0) -> None:
        with self.stats.lock:
            self.stats.cpu_seconds += cpu_seconds
            self.stats.peak_memory = max(self.stats.peak_memory, memory)

    def _count(self, call: CompileCommand, compiled: process.Finished | None) -> None:
        with self.stats.lock:
            self.stats.hits += not compiled
            self.stats.misses += bool(compiled)
            self.stats.compiled.update([call.name] if compiled else [])
        measured = (compiled.cpu_seconds, compiled.peak_memory) if compiled else None
        if not (self._objects and self._objects.untrusted):
            costs.remember(self._build, call.name, measured, cached=bool(self._objects))
        took = f"{measured[0]:.1f} CPU-seconds, {measured[1] >> 20} MiB" if measured else "from the cache"
        self._note(f"{call.name}: {took}")

    def _note(self, text: str) -> None:
        self._log.write(f"wheelfarm: {text}\n".encode(errors="replace"))


def _ran_out_of_memory(finished: process.Finished) -> bool:
    return finished.status in (-9, 137) or bool(_OUT_OF_MEMORY.search(finished.output))
