"""A worker: takes tasks while it has room for them, and says in the store what it is doing."""

import asyncio
import os
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from farm.cluster import workflows
from farm.cluster.activities import Activities
from farm.cluster.messages import COMPILING, WORKFLOWS, gpu_queue
from farm.combos import KNOWN_ARCHS, Arch, Archs
from farm.compiler.cache import location
from farm.compiler.scheduler import capacity
from farm.errors import Refused
from farm.store import Store, Unavailable, board
from farm.store.record import now
from farm.system.folders import cache_root
from farm.system.probe import probe

_GB = 10**9
# A worker that took more shards than its memory can run would keep them from others.
_MEMORY_PER_SLOT = 4 * _GB
_REST_AFTER_FULL_DISK = 60


@dataclass(frozen=True)
class WorkerSettings:
    name: str | None = None
    jobs: int | None = None
    compiles: bool = True
    gpus: Archs | None = None
    """By default, the machine's."""
    least_disk_gb: float = 2
    tell: Callable[[str], None] = lambda line: None


def archs_run_by(gpus: Archs) -> list[Arch]:
    return [arch for arch in sorted({*KNOWN_ARCHS, *gpus}) if any(map(arch.runs_on, gpus))]


class FarmWorker:
    def __init__(self, client: Client, store: Store, settings: WorkerSettings) -> None:
        self._client, self._store, self._settings = client, store, settings
        self._name = board.checked_name(settings.name or f"{socket.gethostname()}-{os.getpid()}")
        self._gpus = probe(Path(sys.executable)).machine.archs if settings.gpus is None else settings.gpus
        fitting = max(min(capacity.allowed_cores(), capacity.free_memory() // _MEMORY_PER_SLOT), 1)
        self._slots = (settings.jobs or fitting) if settings.compiles else 0
        if not self._slots and not self._gpus:
            raise Refused("This machine has no GPU, so with --no-compile it would have nothing to do.")
        self._activities = Activities(client, store, self._name, settings.jobs, settings.tell)
        self._paused: str | None = None

    async def run(self) -> None:
        """Until SIGINT or SIGTERM. Tasks in hand go back to the queue."""
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.set_default_executor(ThreadPoolExecutor(self._slots + 16))
        for ending in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(ending, stop.set)
        self._store.make()
        board.post_worker(self._store.objects, self._report())  # wrong credentials end it here
        gpus = ", ".join(map(str, self._gpus)) or "none"
        self._settings.tell(f"Worker {self._name} is ready. Compile slots: {self._slots}. GPUs: {gpus}.")
        async with self._workflow_worker(), asyncio.TaskGroup() as group:
            loops = [group.create_task(self._take_tasks()), group.create_task(self._keep_reporting())]
            await stop.wait()
            for each in loops:
                each.cancel()
        with suppress(Unavailable):
            board.remove_worker(self._store.objects, self._name)

    def _workflow_worker(self) -> Worker:
        return Worker(
            self._client,
            task_queue=WORKFLOWS,
            identity=self._name,
            workflows=[workflows.Wheel, workflows.Kernels, workflows.GpuCheck, workflows.Board],
            activities=[self._activities.record_failure, self._activities.post_queue],
            no_remote_activities=True,
            workflow_runner=UnsandboxedWorkflowRunner(),
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
            max_concurrent_workflow_tasks=8,
        )

    def _task_workers(self) -> list[Worker]:
        exact = [f"{gpu}a" for gpu in self._gpus if gpu.has_exact_target]
        queues = {gpu_queue(arch): 1 for arch in (*archs_run_by(self._gpus), *exact)} | {
            COMPILING: self._slots
        }
        return [
            Worker(
                self._client,
                task_queue=queue,
                identity=self._name,
                activities=[self._activities.step],
                max_concurrent_activities=slots,
                max_heartbeat_throttle_interval=timedelta(seconds=2),  # how soon a cancellation arrives
            )
            for queue, slots in queues.items()
            if slots
        ]

    async def _take_tasks(self) -> None:
        was_full = self._activities.disk_was_full
        while True:
            while short := self._short_of_disk():
                self._pause(short)
                await asyncio.sleep(2)
            self._pause(None)
            workers = self._task_workers()
            running = asyncio.gather(*(worker.run() for worker in workers))
            try:
                while not (was_full.is_set() or self._short_of_disk() or running.done()):
                    await asyncio.sleep(1)
            finally:
                if not running.done():
                    await asyncio.gather(*(worker.shutdown() for worker in workers))
                await running
            if was_full.is_set():  # the failed task's files are gone, but the next would fail as well
                self._pause("its disk filled up during a task")
                await asyncio.sleep(_REST_AFTER_FULL_DISK)
                was_full.clear()

    def _short_of_disk(self) -> str | None:
        for folder in (cache_root() / "work", cache_root(), location.folder()):
            free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
            if free < self._settings.least_disk_gb * _GB:
                return f"it has less than {self._settings.least_disk_gb:g} GB of free disk"
        return None

    def _pause(self, cause: str | None) -> None:
        if cause != self._paused:
            self._settings.tell(f"Taking no tasks: {cause}." if cause else "Taking tasks again.")
        self._paused = cause

    def _report(self) -> board.Worker:
        return board.Worker(
            name=self._name,
            seen=now(),
            slots=0 if self._paused else self._slots,
            gpus=tuple(map(str, self._gpus)),
            paused=self._paused,
            work=self._activities.work_in_hand(),
        )

    async def _keep_reporting(self) -> None:
        """Soon when it starts or ends something; otherwise seldom, as a bucket charges for each write."""
        posted: object = None
        due = 0.0
        while True:
            await asyncio.sleep(1)
            report = self._report()
            outline = report.paused, [(work.filename, work.step) for work in report.work]
            if outline != posted or time.monotonic() > due:
                with suppress(Unavailable):
                    await asyncio.to_thread(board.post_worker, self._store.objects, report)
                    posted, due = (
                        outline,
                        time.monotonic() + (10 if report.work else board.SILENT_SECONDS / 3),
                    )
