"""What a farm is doing now: its queue and its workers. Unlike the rest of a store, this is overwritten."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from farm.errors import BadInput
from farm.store import layout
from farm.store.ledger import Project
from farm.store.objects import Objects, Unavailable
from farm.store.proof import Stored
from farm.store.record import Time, now

SILENT_SECONDS = 90
_FORGOTTEN_SECONDS = 3600
MOST_FAILURES = 100


class Work(Stored):
    filename: str
    family: str
    step: str
    doing: str


class Worker(Stored):
    name: str
    seen: Time
    slots: int
    gpus: tuple[str, ...] = ()
    paused: str | None = None
    work: tuple[Work, ...] = ()

    @property
    def silent_for(self) -> float:
        return (datetime.now(UTC) - datetime.fromisoformat(self.seen)).total_seconds()


class Waiting(Stored):
    filename: str
    family: str
    since: str
    for_gpu: bool = False


class Queue(Stored):
    time: str | None = None
    waiting: tuple[Waiting, ...] = ()


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,199}", name := name.strip(), re.ASCII):
        raise BadInput(f"{name!r} cannot name a worker. Use up to 200 letters, digits and . _ -")
    return name


def post_worker(objects: Objects, worker: Worker) -> None:
    objects.replace(layout.worker(worker.name), worker.model_dump_json().encode())


def remove_worker(objects: Objects, name: str) -> None:
    objects.delete(layout.worker(name))


def post_queue(objects: Objects, waiting: Sequence[Waiting]) -> None:
    objects.replace(layout.QUEUE, Queue(time=now(), waiting=tuple(waiting)).model_dump_json().encode())
    with suppress(Unavailable):  # A publisher needs no right to delete.
        for worker in _reports(objects):
            if worker.silent_for > _FORGOTTEN_SECONDS:
                remove_worker(objects, worker.name)


def posted_queue(objects: Objects) -> Queue:
    with suppress(ValidationError):
        return Queue.model_validate_json(objects.get(layout.QUEUE) or "{}")
    return Queue()


def workers(objects: Objects) -> list[Worker]:
    return [worker for worker in _reports(objects) if worker.silent_for < SILENT_SECONDS]


def _reports(objects: Objects) -> Iterator[Worker]:
    with ThreadPoolExecutor(16) as pool:
        contents = list(pool.map(objects.get, objects.keys(layout.WORKERS)))
    for content in filter(None, contents):
        with suppress(ValidationError):
            yield Worker.model_validate_json(content)


def overview(queue: Queue, alive: Sequence[Worker], projects: Mapping[str, Project]) -> dict[str, Any]:
    """For `wheelfarm status` and the index's builds page."""
    progress, families = defaultdict[str, list[str]](list), set[str]()
    for name, work in ((worker.name, work) for worker in alive for work in worker.work):
        progress[work.filename].append(f"{work.step} on {name}: {work.doing}")
        families.update([work.family] if work.step.startswith(("survey", "shard")) else [])

    def row(entry: Waiting) -> dict[str, Any]:
        idle = "waiting for its kernels" if entry.family in families else "queued"
        idle = "waiting for a GPU" if entry.for_gpu else idle
        state = "running" if entry.filename in progress else idle
        return {
            "filename": entry.filename,
            "since": entry.since,
            "state": state,
            "progress": progress.get(entry.filename, []),
        }

    builds = sorted(map(row, queue.waiting), key=lambda each: each["state"] != "running")
    queued = {entry.filename for entry in queue.waiting}
    failures = [
        each for project in projects.values() for each in _failures(project) if each["filename"] not in queued
    ]
    return {
        "time": queue.time,
        "builds": builds,
        "workers": [worker.model_dump(mode="json") for worker in alive],
        "failures": sorted(failures, key=lambda each: each["time"], reverse=True)[:MOST_FAILURES],
    }


def _failures(project: Project) -> Iterator[dict[str, Any]]:
    """The builds, and the GPU checks, whose last try failed."""
    for filename, events in project.events.items():
        wheel = project.wheels.get(filename)
        since = wheel.published if wheel else ""
        tries = [
            each for each in events if each.kind == "gpu" or (each.kind == "failure" and each.time > since)
        ]
        if not tries or (wheel and wheel.evidence == "gpu-tested"):
            continue
        last = tries[-1]
        reason = "\n".join(finding.detail for finding in last.proof.failures) if last.proof else last.reason
        yield {"filename": filename, "time": last.time, "reason": reason, "log": last.log}
