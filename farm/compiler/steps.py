"""One file's look-ups and compiler runs, within its job slot."""

import re
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from farm.compiler.invocation import CompileResult, CompilerRunner, OnStart
from farm.compiler.scheduler.schedule import Cancelled, JobState, ScheduledJob, Scheduler
from farm.compiler.wrapper.flags import CompileCommand
from farm.system import process

_ATTEMPTS = 3
# No machine has this much, and a job that fits nowhere is started only when nothing else runs.
_ALL_MEMORY = 1 << 50
_OUT_OF_MEMORY = re.compile(
    r"\bKilled\b|signal 9\b|out of memory|bad_alloc|Cannot allocate memory|memory exhausted"
)
# As we see a process that was killed, and as a shell or bubblewrap reports one.
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


class CompilerFailed(Exception):
    def __init__(self, finished: process.Finished) -> None:
        self.finished = finished


@dataclass
class FileSteps:
    """It adds up what they take."""

    job: ScheduledJob
    scheduler: Scheduler
    runner: CompilerRunner
    quick_work: threading.Semaphore
    """Held during a look-up."""
    note: Callable[[str], None]
    """Writes a line to the build's log."""
    on_slot: Callable[[], None] = lambda: None

    used: list[process.Finished] = field(default_factory=list)
    """Every look-up and every run."""
    compiled: list[process.Finished] = field(default_factory=list)
    """The runs that made something."""
    has_reused: bool = False
    """Whether anything came from a cache or a pack."""
    retries: int = 0

    def look_up(self, call: CompileCommand) -> CompileResult | None:
        with self.quick_work:
            for result in self.runner.look_up(call):
                self.used.append(result.finished)
                if result.was_hit:
                    self.has_reused = True
                    return result
        return None

    def take_slot(self) -> None:
        """The file keeps its slot from one step to the next, so that few hold a half-made object."""
        if self.job.state != JobState.RUNNING:
            self.scheduler.wait_for_slot(self.job)
            self.on_slot()

    def run(self, description: str, step: Callable[[OnStart], CompileResult]) -> CompileResult:
        """A compiler that runs out of memory is tried again with twice as much, and at last alone."""
        result = self._run_once(description, step)
        for attempt in range(2, _ATTEMPTS + 1):
            if not _ran_out_of_memory(result.finished):
                break
            doubled = 2 * max(self.job.claim.memory, result.finished.peak_memory)
            self.scheduler.set_aside(self.job)
            self.job.claim.memory = _ALL_MEMORY if attempt == _ATTEMPTS else doubled
            self.note(f"{self.job.name}: the compiler ran out of memory; trying again with more room")
            self.retries += 1
            result = self._run_once(description, step)
        if result.finished.status != 0:
            raise CompilerFailed(result.finished)
        if result.was_hit:  # another build made it while this one waited
            self.has_reused = True
        else:
            self.compiled.append(result.finished)
        return result

    def _run_once(self, description: str, step: Callable[[OnStart], CompileResult]) -> CompileResult:
        self.take_slot()
        self.note(description)
        result = step(self._on_start)
        self.job.claim.pid = None  # the id may soon be another process's
        self.used.append(result.finished)
        if self.job.cancelled:
            raise Cancelled
        if result.not_cached_because:
            self.note(f"{self.job.name}: not kept in the cache, since {result.not_cached_because}")
        return result

    def _on_start(self, pid: int) -> None:
        self.scheduler.running_as(self.job, pid)
        with suppress(OSError):  # when memory runs out, a compiler is to die, not the build
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _ran_out_of_memory(finished: process.Finished) -> bool:
    return finished.status != 0 and (
        finished.status in _KILLED or bool(_OUT_OF_MEMORY.search(finished.output))
    )
