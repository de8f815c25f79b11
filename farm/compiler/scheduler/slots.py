"""Job slots, shared by all builds on the machine, whoever runs them.

Each build keeps a file in one folder that says what it runs and whether it waits. It holds a lock
on that file, so the claims of a build that was killed end with it.
"""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError

from farm.compiler.scheduler import capacity
from farm.system.boundary import UnsafeFile, open_file

_LOAD_INTERVAL_SECONDS = 3.0
_MAX_ENTRY_BYTES = 1024**2


class Claim(BaseModel):
    """One job's core, and the bytes of memory that it is expected to need."""

    memory: int
    pid: int | None = None


class _Entry(BaseModel):
    """What one build's file says."""

    pid: int
    niceness: int
    cpus: frozenset[int]
    claims: list[Claim] = []
    waiting: bool = False


def folder() -> Path:
    # Not TMPDIR, which differs between users and between the jobs of a cluster.
    path = Path(os.environ.get("WHEELFARM_SLOTS") or "/tmp/wheelfarm-slots").absolute()
    with suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(0o1777)
    return path


class Slots:
    def __init__(self, jobs: int | None) -> None:
        self._folder = folder()
        self._jobs, self._cores = jobs, capacity.allowed_cores()
        self._own = _Entry(pid=os.getpid(), niceness=os.nice(0), cpus=frozenset(os.sched_getaffinity(0)))
        capacity.cores_used_by_others([])  # starts the measurement
        self._load, self._load_read = 0.0, time.monotonic()
        with self._exclusive():
            self._descriptor, name = tempfile.mkstemp(".json", dir=self._folder)
            self._path = Path(name)
            self._path.chmod(0o644)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            self._write([], waiting=False)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)

    def admit(self, running: Sequence[Claim], waiting: Sequence[Claim]) -> list[int]:
        """Record what runs, and say which of the waiting, by position, may start. Earlier ones go first."""
        with self._exclusive():
            others = list(self._others()) if waiting else []
            others_claims = [claim for other in others for claim in other.claims]
            running, admitted = list(running), []
            free_memory = None
            for position, claim in enumerate(waiting):
                if not self._has_core(len(running), others):
                    break
                all_claims = [*running, *others_claims]
                if free_memory is None:  # it is slow to measure, and mostly no core is free
                    free_memory = _unpromised_memory(all_claims)
                # With nothing else running there is no more room to wait for.
                if claim.memory <= free_memory or not all_claims:
                    running.append(claim)
                    admitted.append(position)
                    free_memory -= claim.memory
            wants_more = len(admitted) < len(waiting) and len(running) < self.limit
            self._write(running, waiting=wants_more)
        return admitted

    @property
    def limit(self) -> int:
        """The most compilers that this build runs at once."""
        return self._jobs or self._cores

    def _has_core(self, running: int, others: list[_Entry]) -> bool:
        # The kernel lets a nicer build give way by itself, so that one is no competitor.
        competitors = [
            other for other in others if other.cpus & self._own.cpus and other.niceness <= self._own.niceness
        ]
        # A free slot goes to the build that has fewest.
        if any(other.waiting and len(other.claims) < running for other in competitors):
            return False
        if self._jobs:
            machine_limit = max(self._jobs, len(self._own.cpus))
        else:
            machine_limit = max(len(self._own.cpus) - self._busy_cores(others), 1)
        running_on_machine = running + sum(map(self._jobs_on_own_cores, competitors))
        return running < self.limit and running_on_machine < machine_limit

    def _jobs_on_own_cores(self, other: _Entry) -> int:
        """How many of another build's jobs need our cores. Linux runs the rest on cores that we lack."""
        return max(len(other.claims) - len(other.cpus - self._own.cpus), 0)

    def _busy_cores(self, others: list[_Entry]) -> int:
        if time.monotonic() - self._load_read > _LOAD_INTERVAL_SECONDS:
            self._load = capacity.cores_used_by_others({entry.pid for entry in (self._own, *others)})
            self._load_read = time.monotonic()
        return int(self._load + 0.25)  # a core counts as busy from three quarters on

    def _others(self) -> Iterator[_Entry]:
        for path in self._folder.glob("*.json"):
            # Anyone can write in this folder, a build in a container too.
            with suppress(OSError, ValidationError, UnsafeFile), open_file(path, self._folder) as file:
                try:
                    # If its lock can be had, its build has died.
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    if path != self._path:
                        yield _unless_stopped(_Entry.model_validate_json(file.read(_MAX_ENTRY_BYTES)))

    def _write(self, claims: list[Claim], *, waiting: bool) -> None:
        # In place, since a new file would not hold the lock.
        text = self._own.model_copy(update={"claims": claims, "waiting": waiting}).model_dump_json().encode()
        os.pwrite(self._descriptor, text, 0)
        os.ftruncate(self._descriptor, len(text))

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _unpromised_memory(claims: list[Claim]) -> int:
    """What is free, less what running jobs have yet to grow into."""
    return capacity.free_memory() - sum(
        max(0, claim.memory - capacity.memory_of(claim.pid)) for claim in claims
    )


def _unless_stopped(entry: _Entry) -> _Entry:
    """A build suspended with Ctrl-Z waits for nothing, and cannot report the jobs that have ended."""
    with suppress(psutil.Error):
        if psutil.Process(entry.pid).status() == psutil.STATUS_STOPPED:
            alive = [claim for claim in entry.claims if claim.pid and not _has_ended(claim.pid)]
            return entry.model_copy(update={"claims": alive, "waiting": False})
    return entry


def _has_ended(pid: int) -> bool:
    return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
