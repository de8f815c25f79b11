"""One file's way through the cache, the queue and the compiler."""

import re
import shlex
import signal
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
# A file's peak memory differs a little from one compile to the next.
_MEMORY_MARGIN = 1.15
# No machine has this much, and a job that fits nowhere is started only when nothing else runs.
_ALL_MEMORY = 1 << 50
_OUT_OF_MEMORY = re.compile(
    r"\bKilled\b|signal 9\b|out of memory|bad_alloc|Cannot allocate memory|memory exhausted"
)
# As we see a process that was killed, and as a shell or bubblewrap reports one.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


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
    """Each file is handled in a thread of its own."""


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
        self._only = only
        self._runner = CompilerRunner(build, workspace, objects)
        self._measured_costs = costs.history(build)
        # Look-ups and empty objects are too short to wait for a job slot, but hundreds arrive at once.
        self._quick_work = threading.Semaphore(capacity.allowed_cores())

    def run(self, call: CompileCommand, batch: str) -> tuple[int, str]:
        """Make the call's object. Returns the exit status and output for the build script."""
        self._scheduler.note_arrival()
        try:
            finished = self._make(call, batch) if self._is_wanted(call) else self._leave_out(call)
        except Cancelled:
            return 1, ""
        except Exception as error:
            self.stats.internal_error = error
            self._scheduler.cancel()
            raise
        return finished.status, finished.output

    def _is_wanted(self, call: CompileCommand) -> bool:
        if self._is_trimmed_away(call):
            return False
        # A probe is always compiled, or the script would draw wrong conclusions about the compiler.
        return self._only is None or call.is_probe or call.name in self._only

    def _is_trimmed_away(self, call: CompileCommand) -> bool:
        return matches(call.name, self._build.left_out)

    def _leave_out(self, call: CompileCommand) -> process.Finished:
        """The script still expects an object, so it gets an empty one."""
        is_survey = self._only == frozenset()
        if is_survey and not self._is_trimmed_away(call):
            is_cached = self._from_cache(call) is not None
            with self.stats.lock:  # one file may be compiled into several extensions
                self.stats.cached[call.name] = is_cached and self.stats.cached.get(call.name, True)
        with self._quick_work:
            return self._runner.empty(call)

    def _make(self, call: CompileCommand, batch: str) -> process.Finished:
        seconds, memory = costs.expected(self._build, call.name, self._measured_costs)
        job = ScheduledJob(call.name, batch, seconds, Claim(memory=int(memory * _MEMORY_MARGIN)))
        with self._scheduler.tracking(job):
            finished = self._from_cache(call) or self._compile(job, call)
            if finished.status != 0:
                self.stats.failure = (call, finished.output)
                # ninja would let the other files run on, for hours.
                self._scheduler.cancel(batch)
        return finished

    def _from_cache(self, call: CompileCommand) -> process.Finished | None:
        with self._quick_work:
            for result in self._runner.look_up(call):
                self._add_usage(result.finished)
                if result.was_hit:
                    self._count_hit(call)
                    return result.finished
        return None

    def _compile(self, job: ScheduledJob, call: CompileCommand) -> process.Finished:
        """A compiler that runs out of memory is tried again with twice as much, and at last alone."""
        finished = self._compile_once(job, call)
        for attempt in range(2, _ATTEMPTS + 1):
            if finished.status == 0 or not _ran_out_of_memory(finished):
                break
            doubled = 2 * max(job.claim.memory, finished.peak_memory)
            job.claim.memory = _ALL_MEMORY if attempt == _ATTEMPTS else doubled
            self._note(f"{call.name}: the compiler ran out of memory; trying again with more room")
            with self.stats.lock:
                self.stats.retries += 1
            finished = self._compile_once(job, call)
        return finished

    def _compile_once(self, job: ScheduledJob, call: CompileCommand) -> process.Finished:
        self._scheduler.wait_for_slot(job)
        self._note(shlex.join(self._runner.command(call)))
        result = self._runner.compile(call, partial(self._on_start, job))
        self._add_usage(result.finished)
        if job.cancelled:
            raise Cancelled
        if result.not_cached_because:
            self._note(f"{call.name}: not kept in the cache, since {result.not_cached_because}")
        if result.finished.status == 0:
            job.took = time.monotonic() - job.started
            if result.was_hit:  # another build compiled it while this one waited
                self._count_hit(call)
            else:
                self._count_miss(call, result.finished)
        return result.finished

    def _on_start(self, job: ScheduledJob, pid: int) -> None:
        self._scheduler.running_as(job, pid)
        with suppress(OSError):  # when memory runs out, a compiler is to die, not the build
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")

    def _add_usage(self, finished: process.Finished) -> None:
        with self.stats.lock:
            self.stats.cpu_seconds += finished.cpu_seconds
            self.stats.peak_memory = max(self.stats.peak_memory, finished.peak_memory)

    def _count_hit(self, call: CompileCommand) -> None:
        with self.stats.lock:
            self.stats.hits += 1
        self._remember_cost(call, None)
        self._note(f"{call.name}: from the cache")

    def _count_miss(self, call: CompileCommand, finished: process.Finished) -> None:
        with self.stats.lock:
            self.stats.misses += 1
            self.stats.compiled.add(call.name)
        self._remember_cost(call, (finished.cpu_seconds, finished.peak_memory))
        self._note(f"{call.name}: {finished.cpu_seconds:.1f} CPU-seconds, {finished.peak_memory >> 20} MiB")

    def _remember_cost(self, call: CompileCommand, measured: tuple[float, int] | None) -> None:
        # An untrusted recipe may bear a trusted one's name, and must not change how that one is scheduled.
        if not (self._objects and self._objects.untrusted):
            costs.remember(self._build, call.name, measured, cached=bool(self._objects))

    def _note(self, text: str) -> None:
        self._log.write(f"wheelfarm: {text}\n".encode(errors="replace"))


def _ran_out_of_memory(finished: process.Finished) -> bool:
    return finished.status in _KILLED or bool(_OUT_OF_MEMORY.search(finished.output))
