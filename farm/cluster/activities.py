"""What a worker does for the workflows."""

import asyncio
import json
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from farm.cluster import queue, steps
from farm.cluster.messages import BuildFailure, Task
from farm.cluster.steps import StepOutcome, StepRequest
from farm.store import Store, Unavailable, board
from farm.system import process
from farm.system.folders import work_folder

T = TypeVar("T")


@dataclass
class Activities:
    client: Client
    store: Store
    name: str
    jobs: int | None
    tell: Callable[[str], None]
    disk_was_full: asyncio.Event = field(default_factory=asyncio.Event)
    _running: dict[Path, Task] = field(default_factory=dict)
    _gpu: asyncio.Lock = field(default_factory=asyncio.Lock)

    def work_in_hand(self) -> tuple[board.Work, ...]:
        def doing(folder: Path) -> str:
            with suppress(OSError):
                return str(json.loads((folder / "doing").read_bytes()))
            return "starting"

        return tuple(
            board.Work(
                filename=task.order.filename, family=task.order.family, step=task.title, doing=doing(folder)
            )
            for folder, task in self._running.items()
        )

    @activity.defn
    async def step(self, task: Task) -> list[list[str]]:
        label = f"{task.order.filename}: {task.title}"
        self.tell(f"{label} started, attempt {activity.info().attempt}")
        outcome = await _with_heartbeats(self._in_turn(task))
        if not (failure := outcome.failure):
            self.tell(f"{label} done")
            return outcome.shards
        self.tell(f"{label} failed: {failure.reason}")
        if outcome.trouble == "disk":
            self.disk_was_full.set()
        if outcome.trouble == "store":  # however long an outage lasts, it costs a task one attempt
            await _with_heartbeats(self._store_is_back())
        raise ApplicationError(failure.reason, failure, non_retryable=outcome.trouble == "faulty")

    async def _in_turn(self, task: Task) -> StepOutcome:
        try:
            async with self._gpu if task.step == "gpu" else asyncio.Lock():
                with work_folder() as folder:
                    return await self._in_own_process(task, folder)
        except OSError as error:
            return self._without_answer(str(error))

    async def _in_own_process(self, task: Task, folder: Path) -> StepOutcome:
        (folder / "request").write_bytes(to_json(StepRequest(task, self.store.location, self.jobs)))
        self._running[folder], stop = task, threading.Event()
        command: process.Command = [sys.executable, "-m", steps.__name__, folder]
        running = asyncio.ensure_future(asyncio.to_thread(process.run, command, stop=stop))
        try:
            finished = await asyncio.shield(running)
        finally:
            del self._running[folder]
            stop.set()
            await running
        if not (folder / "outcome").exists():
            return self._without_answer(f"The task ended with status {finished.status}:\n{finished.tail()}")
        return TypeAdapter(StepOutcome).validate_json((folder / "outcome").read_bytes())

    def _without_answer(self, cause: str) -> StepOutcome:
        return StepOutcome(
            [], BuildFailure(f"On {self.name}: {cause}"), "disk" if steps.is_disk_full(cause) else "other"
        )

    async def _store_is_back(self) -> None:
        while True:
            with suppress(Unavailable):
                await asyncio.to_thread(self.store.exists)
                return
            await asyncio.sleep(2)

    @activity.defn
    async def record_failure(self, filename: str, failure: BuildFailure) -> None:
        await asyncio.to_thread(self.store.add_failure, filename, failure.reason, failure.log)

    @activity.defn
    async def post_queue(self) -> int:
        waiting = await queue.waiting(self.client)
        await asyncio.to_thread(board.post_queue, self.store.objects, waiting)
        return len(waiting)


async def _with_heartbeats(work: Awaitable[T]) -> T:
    """Temporal answers a heartbeat with a cancellation, if there is one."""

    async def beat() -> None:
        while True:
            activity.heartbeat()
            await asyncio.sleep(1)

    beating = asyncio.create_task(beat())
    try:
        return await work
    finally:
        beating.cancel()
