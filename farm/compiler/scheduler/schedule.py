"""Which file is compiled next: the longest whose memory fits, whenever a slot is free."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum

from farm.compiler.scheduler.slots import Claim, Slots
from farm.system import process
from farm.toolchain.compilation import OnProgress, Progress

# ninja starts its commands one after another. The longest can be told only once all have arrived.
_SETTLE_SECONDS = 0.25
# Other builds free their slots without telling us.
_POLL_SECONDS = 0.25


class Cancelled(Exception):
    """The job will not run: its build has failed or was interrupted."""


class JobState(StrEnum):
    ARRIVED = "arrived"
    """It is being looked up in the cache."""
    WAITING = "waiting"
    RUNNING = "running"
    ASIDE = "aside"
    """It holds no slot, and needs none until another job has ended."""
    DONE = "done"


@dataclass(eq=False)
class ScheduledJob:
    name: str
    batch: str
    """Jobs of one batch fail together."""
    seconds: float
    """What it is expected to take."""
    claim: Claim
    state: JobState = JobState.ARRIVED
    cancelled: bool = False
    started: float = 0.0
    took: float | None = None
    is_partly_cached: bool = False
    """Whether `took` leaves out steps that came from the cache, such as the PTX."""


@dataclass
class Scheduler:
    slots: Slots
    on_progress: OnProgress
    _jobs: list[ScheduledJob] = field(default_factory=list)
    _changed: threading.Condition = field(default_factory=threading.Condition)
    _last_arrival: float = 0.0
    _closed: bool = False

    @contextmanager
    def dispatching(self) -> Iterator[None]:
        """On leaving, whatever still runs is killed."""
        dispatcher = threading.Thread(target=self._dispatch, daemon=True)
        dispatcher.start()
        try:
            yield
        finally:
            with self._changed:
                self._closed = True
                self.cancel()
            dispatcher.join()

    def note_arrival(self) -> None:
        self._last_arrival = time.monotonic()

    @contextmanager
    def tracking(self, job: ScheduledJob) -> Iterator[None]:
        with self._changed:
            job.cancelled = self._closed
            self._jobs.append(job)
        try:
            yield
        finally:
            with self._changed:
                job.state = JobState.DONE
                self._changed.notify_all()

    def wait_for_slot(self, job: ScheduledJob) -> None:
        """Return when the job may run. It holds its slot until it is done, or waits again."""
        with self._changed:
            job.state, job.claim.pid = JobState.WAITING, None
            self._changed.notify_all()
            self._changed.wait_for(lambda: job.cancelled or job.state == JobState.RUNNING)
        if job.cancelled:
            raise Cancelled

    def set_aside(self, job: ScheduledJob) -> None:
        with self._changed:
            job.state, job.claim.pid = JobState.ASIDE, None
            self._changed.notify_all()

    def running_as(self, job: ScheduledJob, pid: int) -> None:
        with self._changed:
            job.claim.pid = pid
            if job.cancelled:  # while its process was starting
                process.kill(pid)

    def cancel(self, batch: str | None = None) -> None:
        with self._changed:
            for job in self._jobs:
                if job.state != JobState.DONE and batch in (None, job.batch):
                    job.cancelled = True
                    if job.claim.pid:
                        process.kill(job.claim.pid)
            self._changed.notify_all()

    def _in(self, state: JobState) -> list[ScheduledJob]:
        return [job for job in self._jobs if job.state == state]

    def _dispatch(self) -> None:
        with self._changed:
            try:
                while not self._closed:
                    self._start_what_fits()
                    self.on_progress(self._progress())
                    self._changed.wait(_POLL_SECONDS)
            finally:
                self._closed = True
                self.cancel()
                self.on_progress(self._progress())

    def _start_what_fits(self) -> None:
        is_quiet = time.monotonic() - self._last_arrival >= _SETTLE_SECONDS
        have_all_arrived = is_quiet and not self._in(JobState.ARRIVED)
        # The longest goes first, or one long file would keep a single core busy at the end.
        waiting = sorted(self._in(JobState.WAITING), key=lambda job: -job.seconds) if have_all_arrived else []
        running = self._in(JobState.RUNNING)
        for position in self.slots.admit([job.claim for job in running], [job.claim for job in waiting]):
            job = waiting[position]
            job.state = JobState.RUNNING
            job.started = time.monotonic()
            self._changed.notify_all()

    def _progress(self) -> Progress:
        running = self._in(JobState.RUNNING)
        waiting = [job for job in self._jobs if job.state not in (JobState.RUNNING, JobState.DONE)]
        pace, now = self._pace(), time.monotonic()
        left = [max(job.seconds * pace - (now - job.started), 1.0) for job in running]
        left += [job.seconds * pace for job in waiting]
        # The work is shared among the slots, but no slot can finish sooner than the longest file.
        seconds_left = max([sum(left) / max(len(running), 1), *left])
        names = tuple(job.name for job in running)
        return Progress(len(self._in(JobState.DONE)), len(self._jobs), names, len(waiting), seconds_left)

    def _pace(self) -> float:
        """How long this machine has taken today, over what was expected."""
        timed = [job for job in self._jobs if job.took]
        # An interrupted build leaves up to one half-made file in each slot.
        # The next build finishes those quickly, which says nothing of its other files.
        if sum(job.is_partly_cached for job in timed) <= self.slots.limit:
            timed = [job for job in timed if not job.is_partly_cached]
        if not timed:
            return 1.0
        return sum(job.took or 0 for job in timed) / sum(job.seconds for job in timed)
