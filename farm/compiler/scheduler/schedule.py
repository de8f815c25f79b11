"""Which file is compiled next: the longest whose memory fits, whenever a slot is free."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from farm.compiler.scheduler.slots import Claim, Slots
from farm.system import process

# ninja starts its commands one after another. The longest can be told only once all have arrived.
_SETTLE = 0.25
_POLL = 0.25


class Cancelled(Exception):
    """The job will not run: its build has failed or was interrupted."""


@dataclass(eq=False)
class ScheduledJob:
    name: str
    batch: str
    """Jobs of one batch fail together."""
    seconds: float
    claim: Claim
    state: Literal["arrived", "waiting", "running", "done"] = "arrived"
    cancelled: bool = False
    started: float = 0.0
    took: float | None = None


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    running: tuple[str, ...]
    waiting: int
    seconds_left: float


@dataclass
class Scheduler:
    slots: Slots
    on_progress: Callable[[Progress], None]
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
                job.state = "done"
                self._changed.notify_all()

    def wait_for_slot(self, job: ScheduledJob) -> None:
        """Return when the job may run. It holds its slot until it is done, or waits again."""
        with self._changed:
            job.state, job.claim.pid = "waiting", None
            self._changed.notify_all()
            self._changed.wait_for(lambda: job.cancelled or job.state == "running")
        if job.cancelled:
            raise Cancelled

    def running_as(self, job: ScheduledJob, pid: int) -> None:
        with self._changed:
            job.claim.pid = pid
            if job.cancelled:
                process.kill(pid)

    def cancel(self, batch: str | None = None) -> None:
        with self._changed:
            for job in self._jobs:
                if job.state != "done" and batch in (None, job.batch):
                    job.cancelled = True
                    if job.claim.pid:
                        process.kill(job.claim.pid)
            self._changed.notify_all()

    def _in(self, state: str) -> list[ScheduledJob]:
        return [job for job in self._jobs if job.state == state]

    def _dispatch(self) -> None:
        with self._changed:
            try:
                while not self._closed:
                    self._start_what_fits()
                    self.on_progress(self._progress())
                    self._changed.wait(_POLL)
            finally:
                self._closed = True
                self.cancel()
                self.on_progress(self._progress())

    def _start_what_fits(self) -> None:
        settled = not self._in("arrived") and time.monotonic() - self._last_arrival >= _SETTLE
        waiting = sorted(self._in("waiting"), key=lambda job: -job.seconds) if settled else []
        for position in self.slots.admit(
            [job.claim for job in self._in("running")], [job.claim for job in waiting]
        ):
            waiting[position].state, waiting[position].started = "running", time.monotonic()
            self._changed.notify_all()

    def _progress(self) -> Progress:
        running, timed = self._in("running"), [job for job in self._jobs if job.took]
        waiting = [*self._in("waiting"), *self._in("arrived")]
        # How this machine compares, today, with the estimates.
        pace = sum(job.took or 0 for job in timed) / sum(job.seconds for job in timed) if timed else 1.0
        left = [max(job.seconds * pace - (time.monotonic() - job.started), 1.0) for job in running]
        left += [job.seconds * pace for job in waiting]
        seconds_left = max([sum(left) / max(len(running), 1), *left])
        names = tuple(job.name for job in running)
        return Progress(len(self._in("done")), len(self._jobs), names, len(waiting), seconds_left)
