"""One file's way through the cache, the queue and the compiler."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

from farm.catalog import Build, matches
from farm.compiler.cache.local import ObjectCache
from farm.compiler.cxx_file import CxxFile, PrecompiledHeaders
from farm.compiler.invocation import CompilerRunner
from farm.compiler.kernel_exchange import KernelExchange
from farm.compiler.kernel_file import KernelFile
from farm.compiler.scheduler import capacity, costs
from farm.compiler.scheduler.schedule import Cancelled, ScheduledJob, Scheduler
from farm.compiler.scheduler.slots import Claim
from farm.compiler.steps import CompilerFailed, FileSteps
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper.flags import CompileCommand
from farm.system import process

# A file's peak memory differs a little from one compile to the next.
_MEMORY_MARGIN = 1.15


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

    def add_work_of(self, other: "CompileStats") -> None:
        self.hits += other.hits
        self.misses += other.misses
        self.retries += other.retries
        self.cpu_seconds += other.cpu_seconds
        self.peak_memory = max(self.peak_memory, other.peak_memory)
        self.compiled |= other.compiled


class CompileJobs:
    def __init__(
        self,
        build: Build,
        workspace: Workspace,
        scheduler: Scheduler,
        objects: ObjectCache | None,
        log: IO[bytes],
        only: frozenset[str] | None = None,
        kernels: KernelExchange | None = None,
    ) -> None:
        """With `only`, other files get empty objects. With no file in it, this is a survey of the cache."""
        self.stats = CompileStats()
        self.on_slot: Callable[[], None] = lambda: None
        """Called when a file that the cache lacks gets its slot."""
        self._build, self._scheduler, self._objects, self._log = build, scheduler, objects, log
        self._workspace, self._only, self._kernels = workspace, only, kernels
        self._runner = CompilerRunner(build, workspace, objects)
        self._headers = PrecompiledHeaders(scheduler.slots.limit)
        self._measured_costs = costs.history(build)
        # Look-ups and empty objects are too short to wait for a job slot, but hundreds arrive at once.
        self._quick_work = threading.Semaphore(capacity.allowed_cores())

    def in_workspace(self, workspace: Workspace) -> "CompileJobs":
        """For another copy of the same build, with the same slots and cache."""
        return CompileJobs(
            self._build, workspace, self._scheduler, self._objects, self._log, self._only, self._kernels
        )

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

    def from_cache(self, call: CompileCommand, *, is_counted: bool) -> process.Finished | None:
        """Make the object only if no compiler has to run. It is no job for the scheduler."""
        steps = self._steps_for(call, batch="")
        file = self._file_for(call, steps)
        found = file.find()
        self._add_usage(steps)
        if found and is_counted:
            self._count(call, file, steps)
        return found.finished if found else None

    def empty(self, call: CompileCommand) -> process.Finished:
        with self._quick_work:
            return self._runner.empty(call)

    def wants(self, name: str) -> bool:
        """Whether this file of the source is to be compiled, should the script ask for it."""
        return not self._is_trimmed_away(name) and (self._only is None or name in self._only)

    def note(self, text: str) -> None:
        self._log.write(f"wheelfarm: {text}\n".encode(errors="replace"))

    def _is_wanted(self, call: CompileCommand) -> bool:
        # A probe is always compiled, or the script would draw wrong conclusions about the compiler.
        return self.wants(call.name) or (call.is_probe and not self._is_trimmed_away(call.name))

    def _is_trimmed_away(self, name: str) -> bool:
        return matches(name, self._build.left_out)

    def _leave_out(self, call: CompileCommand) -> process.Finished:
        """The script still expects an object, so it gets an empty one."""
        is_survey = self._only == frozenset()
        if is_survey and not self._is_trimmed_away(call.name):
            is_cached = self.from_cache(call, is_counted=True) is not None
            with self.stats.lock:  # one file may be compiled into several extensions
                self.stats.cached[call.name] = is_cached and self.stats.cached.get(call.name, True)
        return self.empty(call)

    def _make(self, call: CompileCommand, batch: str) -> process.Finished:
        steps = self._steps_for(call, batch)
        with self._scheduler.tracking(steps.job):
            file = self._file_for(call, steps)
            try:
                made = file.make()
            except CompilerFailed as failure:
                self.stats.failure = (call, failure.finished.output)
                # ninja would let the other files run on, for hours.
                self._scheduler.cancel(batch)
                return failure.finished
            finally:
                self._add_usage(steps)
            self._count(call, file, steps)
        return made.finished

    def _steps_for(self, call: CompileCommand, batch: str) -> FileSteps:
        seconds, memory = costs.expected(self._build, call.name, self._measured_costs)
        job = ScheduledJob(call.name, batch, seconds, Claim(memory=int(memory * _MEMORY_MARGIN)))
        steps = FileSteps(job, self._scheduler, self._runner, self._quick_work, self.note)
        if not call.is_probe:
            steps.on_slot = self.on_slot
        return steps

    def _file_for(self, call: CompileCommand, steps: FileSteps) -> KernelFile | CxxFile:
        if call.tool == self._workspace.device_tool:
            return KernelFile(call, self._build.release, steps, self._kernels)
        return CxxFile(call, self._workspace, steps, self._headers)

    def _add_usage(self, steps: FileSteps) -> None:
        with self.stats.lock:
            self.stats.retries += steps.retries
            for finished in steps.used:
                self.stats.cpu_seconds += finished.cpu_seconds
                self.stats.peak_memory = max(self.stats.peak_memory, finished.peak_memory)

    def _count(self, call: CompileCommand, file: KernelFile | CxxFile, steps: FileSteps) -> None:
        """A file is a miss if any compiler ran for it."""
        is_from_a_pack = isinstance(file, KernelFile) and file.is_from_a_pack
        measured = None
        if steps.compiled:
            seconds = sum(finished.cpu_seconds for finished in steps.compiled)
            memory = max(finished.peak_memory for finished in steps.compiled)
            steps.job.is_partly_cached = steps.has_reused
            steps.job.took = time.monotonic() - steps.job.started
            self.note(f"{call.name}: {seconds:.1f} CPU-seconds, {memory >> 20} MiB")
            # With steps from the cache, the time does not tell what the whole file takes.
            measured = None if steps.has_reused else (seconds, memory)
        else:
            self.note(f"{call.name}: from {'a kernel pack' if is_from_a_pack else 'the cache'}")
        with self.stats.lock:
            if steps.compiled:
                self.stats.misses += 1
                self.stats.compiled.add(call.name)
            else:
                self.stats.hits += 1

        # An untrusted recipe may bear a trusted one's name, and must not change how that one is scheduled.
        if self._objects and self._objects.untrusted:
            return
        # A probe lies in a temporary folder, so each build would add its name anew.
        if call.is_probe:
            return
        costs.remember(
            self._build,
            call.name,
            measured,
            cached=bool(self._objects) and not is_from_a_pack,
            is_mergeable=isinstance(file, CxxFile) or file.is_mergeable,
        )
