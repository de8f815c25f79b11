"""What a farm is doing now: its queue and its workers. Unlike the rest of a store, this is overwritten."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from pydantic import ValidationError, model_validator

from farm.errors import BadInput
from farm.store import layout
from farm.store.ledger import Project
from farm.store.objects import Objects, Unavailable
from farm.store.proof import Stored
from farm.store.record import Time, now

SILENT_SECONDS = 90
"""A worker whose last report is older counts as gone."""
_FORGOTTEN_SECONDS = 3600
"""A report that is older is deleted."""
MOST_FAILURES = 100


class TaskReport(Stored):
    filename: str
    family: str
    step: str
    """The task's title, such as `shard 2 of 5`."""
    doing: str
    """Its progress, in words."""
    compiles_kernels: bool = False
    """Whether the other wheels of its family wait for it."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        """A worker of version 0.1.0 reports only the title, and may run beside newer ones."""
        if isinstance(fields, dict) and "compiles_kernels" not in fields:
            title = str(fields.get("step"))
            return fields | {"compiles_kernels": title.startswith(("survey", "shard"))}
        return fields


class WorkerReport(Stored):
    name: str
    seen: Time
    slots: int
    gpus: tuple[str, ...] = ()
    paused: str | None = None
    """Why it takes no tasks."""
    work: tuple[TaskReport, ...] = ()
    platform: str = "x86_64"
    """Its processor. Older workers do not say, and could build only on x86-64."""

    @property
    def silent_for(self) -> float:
        """Seconds since it made this report."""
        return (datetime.now(UTC) - datetime.fromisoformat(self.seen)).total_seconds()


class QueueEntry(Stored):
    filename: str
    family: str
    since: str
    for_gpu: bool = False
    """Then the wheel is built, and only its GPU checks are queued."""


class QueueReport(Stored):
    time: str | None = None
    waiting: tuple[QueueEntry, ...] = ()


class QueueState(StrEnum):
    RUNNING = "running"
    WAITING_FOR_GPU = "waiting for a GPU"
    WAITING_FOR_KERNELS = "waiting for its kernels"
    QUEUED = "queued"


def checked_name(name: str) -> str:
    """A worker's name becomes part of a key in the store, so it must not be able to name another."""
    name = name.strip()
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,199}", name, re.ASCII):
        raise BadInput(
            f"{name!r} cannot name a worker. Use up to 200 letters, digits, dots, hyphens and underscores, "
            "and begin with a letter or digit."
        )
    return name


def post_worker(objects: Objects, worker: WorkerReport) -> None:
    objects.replace(layout.worker(worker.name), worker.model_dump_json().encode())


def remove_worker(objects: Objects, name: str) -> None:
    objects.delete(layout.worker(name))


def post_queue(objects: Objects, waiting: Sequence[QueueEntry]) -> None:
    """It also clears away the reports of workers that were killed long ago."""
    report = QueueReport(time=now(), waiting=tuple(waiting))
    objects.replace(layout.QUEUE, report.model_dump_json().encode())
    with suppress(Unavailable):  # A publisher needs no right to delete.
        for worker in _worker_reports(objects):
            if worker.silent_for > _FORGOTTEN_SECONDS:
                remove_worker(objects, worker.name)


def posted_queue(objects: Objects) -> QueueReport:
    try:
        return QueueReport.model_validate_json(objects.get(layout.QUEUE) or "{}")
    except ValidationError:  # no damage to report, since the next post replaces it
        return QueueReport()


def workers(objects: Objects) -> list[WorkerReport]:
    """Those that are alive."""
    return [worker for worker in _worker_reports(objects) if worker.silent_for < SILENT_SECONDS]


def _worker_reports(objects: Objects) -> Iterator[WorkerReport]:
    with ThreadPoolExecutor(16) as pool:
        contents = list(pool.map(objects.get, objects.keys(layout.WORKERS)))
    for content in contents:
        if content:  # a worker may have left since the keys were listed
            with suppress(ValidationError):
                yield WorkerReport.model_validate_json(content)


def overview(
    queue: QueueReport, alive: Sequence[WorkerReport], projects: Mapping[str, Project]
) -> dict[str, Any]:
    """For `wheelfarm status` and the index's builds page."""
    queued = {entry.filename for entry in queue.waiting}
    failures = []
    for project in projects.values():
        # A wheel that was submitted again is shown in the queue instead.
        failures += [failure for failure in _failures(project) if failure["filename"] not in queued]
    failures.sort(key=lambda failure: failure["time"], reverse=True)
    return {
        "time": queue.time,
        "builds": _queue_rows(queue, alive),
        "workers": [worker.model_dump(mode="json") for worker in alive],
        "failures": failures[:MOST_FAILURES],
    }


def _queue_rows(queue: QueueReport, alive: Sequence[WorkerReport]) -> list[dict[str, Any]]:
    """The running builds first, and otherwise in the queue's order."""
    progress: dict[str, list[str]] = defaultdict(list)
    compiling_families = set()
    for worker in alive:
        for task in worker.work:
            progress[task.filename].append(f"{task.step} on {worker.name}: {task.doing}")
            if task.compiles_kernels:
                compiling_families.add(task.family)
    running_first = sorted(queue.waiting, key=lambda entry: entry.filename not in progress)
    return [
        {
            "filename": entry.filename,
            "since": entry.since,
            "state": _state_of(entry, progress, compiling_families).value,
            "progress": progress.get(entry.filename, []),
        }
        for entry in running_first
    ]


def _state_of(entry: QueueEntry, running: Collection[str], compiling_families: Collection[str]) -> QueueState:
    if entry.filename in running:
        return QueueState.RUNNING
    if entry.for_gpu:
        return QueueState.WAITING_FOR_GPU
    if entry.family in compiling_families:
        return QueueState.WAITING_FOR_KERNELS
    return QueueState.QUEUED


def _failures(project: Project) -> Iterator[dict[str, Any]]:
    """The builds, and the GPU checks, whose last attempt failed."""
    for filename, events in project.events.items():
        wheel = project.wheels.get(filename)
        if wheel and wheel.evidence == "gpu-tested":
            continue
        published = wheel.published if wheel else ""
        last = None
        for event in events:
            # A failure from before the wheel was published has been overcome.
            is_open_failure = event.kind == "failure" and event.time > published
            # No GPU run has passed, or the wheel would be gpu-tested.
            if is_open_failure or event.kind == "gpu":
                last = event
        if last is None:
            continue
        reason = "\n".join(check.detail for check in last.proof.failures) if last.proof else last.reason
        yield {"filename": filename, "time": last.time, "reason": reason, "log": last.log}
