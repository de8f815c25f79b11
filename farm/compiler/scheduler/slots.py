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

_LOAD_INTERVAL = 3.0
_MAX_ENTRY_BYTES = 1024**2


class Claim(BaseModel):
    memory: int
    pid: int | None = None


class _Entry(BaseModel):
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
            running, admitted = list(running), []
            free = None
            for position, claim in enumerate(waiting):
                if not self._has_core(len(running), others):
                    break
                everyone = [*running, *(claim for other in others for claim in other.claims)]
                free = _unpromised_memory(everyone) if free is None else free
                # With nothing else running there is no more room to wait for.
                if claim.memory <= free or not everyone:
                    running.append(claim)
                    admitted.append(position)
                    free -= claim.memory
            wants_more = len(admitted) < len(waiting) and len(running) < (self._jobs or self._cores)
            self._write(running, waiting=wants_more)
        return admitted

    def _has_core(self, running: int, others: list[_Entry]) -> bool:
        # The kernel lets a nicer build give way by itself.
        rivals = [
            other for other in others if other.cpus & self._own.cpus and other.niceness <= self._own.niceness
        ]
        if any(other.waiting and len(other.claims) < running for other in rivals):
            return False
        machine = max(
            self._jobs or 0, len(self._own.cpus) - (0 if self._jobs else self._busy_cores(others)), 1
        )
        return (
            running < (self._jobs or self._cores)
            and running + sum(len(other.claims) for other in rivals) < machine
        )

    def _busy_cores(self, others: list[_Entry]) -> int:
        if time.monotonic() - self._load_read > _LOAD_INTERVAL:
            self._load = capacity.cores_used_by_others({entry.pid for entry in (self._own, *others)})
            self._load_read = time.monotonic()
        return int(self._load + 0.25)

    def _others(self) -> Iterator[_Entry]:
        for path in self._folder.glob("*.json"):
            # Anyone can write in this folder, a build in a container too.
            with suppress(OSError, ValidationError, UnsafeFile), open_file(path, self._folder) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    if path != self._path:
                        yield _unless_stopped(_Entry.model_validate_json(file.read(_MAX_ENTRY_BYTES)))

    def _write(self, claims: list[Claim], *, waiting: bool) -> None:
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
            alive = [
                c for c in entry.claims if c.pid and psutil.Process(c.pid).status() != psutil.STATUS_ZOMBIE
            ]
            return entry.model_copy(update={"claims": alive, "waiting": False})
    return entry
