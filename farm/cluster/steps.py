"""One task, in a process of its own: a cancelled task is simply killed, and leaves the worker as it was."""

import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter
from pydantic_core import to_json

from farm import pipeline
from farm.catalog import Build
from farm.cluster.messages import MAX_REASON, BuildFailure, Task
from farm.cluster.orders import build_of
from farm.compiler.cache.shared import SharedCache
from farm.compiler.driver import KernelCompileError
from farm.compiler.scheduler import costs, shards
from farm.errors import BadInput, FarmError, SourceError
from farm.store import Store, Unavailable, board, open_store
from farm.system.logs import read_log
from farm.toolchain.compilation import Progress
from farm.units import duration

Trouble = Literal["faulty", "store", "disk", "other"]
_DISK_FULL = ("No space left on device", "Disk quota exceeded")


@dataclass(frozen=True)
class StepRequest:
    task: Task
    store: str
    jobs: int | None


@dataclass(frozen=True)
class StepOutcome:
    shards: list[list[str]] = field(default_factory=list)
    failure: BuildFailure | None = None
    trouble: Trouble = "other"


def is_disk_full(text: str) -> bool:
    return any(words in text for words in _DISK_FULL)


def _perform(
    task: Task, build: Build, store: Store, settings: pipeline.BuildSettings, log: Path
) -> list[list[str]]:
    """A survey gives its shards. A build gives one list: the targets that the gate found."""
    if task.step == "survey":
        return _survey(build, store, settings, log)
    if task.step == "shard":
        pipeline.compile_share(build, task.files, settings, log)
    elif task.step == "build":
        record = pipeline.make_wheel(build, store, settings, log)
        return [list(record.proof.archs)] if record.proof else []
    else:
        pipeline.check_on_gpu(build, store)
    return []


def _survey(build: Build, store: Store, settings: pipeline.BuildSettings, log: Path) -> list[list[str]]:
    """The shards of the files that the cache lacks."""
    cached = pipeline.compile_share(build, (), settings, log).cached
    seconds = costs.seconds_of(build, (name for name in cached if not cached[name]), costs.history(build))
    split = shards.split(seconds, max(sum(worker.slots for worker in board.workers(store.objects)), 1))
    # One shard gains nothing over the final build, unless other wheels are to wait for it.
    return split if len(split) > 1 or build.release.torch_free else []


def _failed(error: Exception, store: Store | None, log: Path) -> StepOutcome:
    text, kept = read_log(log) + f"{error}\n", None
    trouble: Trouble = "faulty" if isinstance(error, SourceError | BadInput) else "other"
    trouble = "store" if isinstance(error, Unavailable) else "disk" if is_disk_full(text) else trouble
    if store and trouble != "store":
        try:
            kept = store.keep_log(text.encode())
        except Unavailable:
            trouble = "store"
    return StepOutcome(
        [], BuildFailure(str(error)[:MAX_REASON], kept, isinstance(error, KernelCompileError)), trouble
    )


def _report(folder: Path, name: str, value: object) -> None:
    with suppress(OSError):  # the worker copes without it
        (folder / f"{name}.new").write_bytes(to_json(value))
        (folder / f"{name}.new").replace(folder / name)


def main(folder: Path) -> None:
    request = TypeAdapter(StepRequest).validate_json((folder / "request").read_bytes())

    def on_progress(progress: Progress) -> None:
        _report(
            folder,
            "doing",
            f"{progress.done} of {progress.total} files, about {duration(progress.seconds_left)} left",
        )

    store, log = None, folder / "log"
    log.touch()
    try:
        store = open_store(request.store)
        settings = pipeline.BuildSettings(
            request.jobs,
            True,
            lambda step: _report(folder, "doing", step),
            on_progress,
            SharedCache(store.objects),
        )
        build = build_of(request.task.order, store, folder)
        outcome = StepOutcome(_perform(request.task, build, store, settings, log))
    except (FarmError, OSError) as error:
        outcome = _failed(error, store, log)
    if outcome.failure:
        print(outcome.failure.reason)
    _report(folder, "outcome", outcome)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
