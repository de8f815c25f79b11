"""`submit`, `worker`, `status`, `cancel` and `farm`: builds on many machines."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from farm.cli import options as o
from farm.cli.keys import SigningKey
from farm.cli.output import result, say, statuses
from farm.errors import BadInput, FarmError

if TYPE_CHECKING:
    from temporalio.client import Client

commands = typer.Typer()

Temporal = Annotated[
    str | None,
    o.option("temporal", "Temporal's address. Default: TEMPORAL_ADDRESS, or this machine.", "HOST:PORT"),
]
_ROWS_SHOWN = 30


@commands.command()
def submit(
    names: o.Recipes = None,
    cuda: o.Cuda = None,
    torch: o.Torch = None,
    python: o.Python = None,
    arch: o.Arch = None,
    trim: o.Trim = None,
    changed_since: o.ChangedSince = None,
    stand_in: o.StandIn = False,
    wait: Annotated[bool, o.option("wait", "Wait until each wheel is published or has failed.")] = False,
    patience: Annotated[
        int, o.option("patience", "Seconds of silence after which a worker counts as dead.", "N", min=5)
    ] = 60,
    temporal: Temporal = None,
    store: o.StoreLocation = None,
    as_json: o.Json = False,
) -> None:
    """Give the farm the wheels that the store lacks, and the GPU checks that have not run."""
    from farm.cli import choosing
    from farm.cluster import queue, submission
    from farm.store import open_store

    if not names and not changed_since:
        raise BadInput("Name the recipes to build, or give --changed-since. `wheelfarm plan` shows the cost.")
    recipes, opened = choosing.recipes(names), open_store(store)
    selection = choosing.selection(
        cuda, None, torch, python, arch, trim, o.Kind.managed, recipes, None, stand_in
    )
    planned = choosing.planned(recipes, selection, opened, changed_since)

    async def hand_in(client: "Client") -> list[dict[str, str]]:
        rows = await submission.submit(client, opened, planned, patience)
        return await submission.wait_for(client, rows, say) if wait else rows

    rows = queue.with_client(temporal, hand_in)
    not_queued = [row for row in rows if row["status"] in ("stale", "yanked", "skipped")]
    for reason in dict.fromkeys(row["reason"] for row in not_queued):
        say(reason)
    statuses("builds", rows, as_json=as_json)
    if any(row["status"] in ("failed", "stale", "yanked") for row in rows):
        raise typer.Exit(FarmError.exit_status)


@commands.command()
def worker(
    name: Annotated[
        str | None, o.option("name", "Default: the host's name and the process id.", "NAME")
    ] = None,
    jobs: o.Jobs = None,
    no_compile: Annotated[bool, o.option("no-compile", "Take only GPU checks.")] = False,
    gpus: Annotated[
        str | None, o.option("gpus", "The GPUs to offer, or none. Default: the machine's.", "GPU")
    ] = None,
    least_disk: Annotated[float, o.option("least-disk", "Take no tasks with less free.", "GB", min=0)] = 2,
    temporal: Temporal = None,
    store: o.StoreLocation = None,
    signing_key: SigningKey = None,
) -> None:
    """Compile, prove and publish for a farm, until stopped."""
    import logging

    from farm.cluster import queue
    from farm.cluster.worker import FarmWorker, WorkerSettings
    from farm.combos import parse_archs
    from farm.store import open_store

    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # it would repeat each failure
    offered = (
        None if not gpus else () if gpus.strip().lower() == "none" else parse_archs(gpus.replace(",", "+"))
    )
    settings, opened = WorkerSettings(name, jobs, not no_compile, offered, least_disk, say), open_store(store)
    queue.with_client(temporal, lambda client: FarmWorker(client, opened, settings).run())


@commands.command()
def status(
    log: Annotated[str | None, o.option("log", "Print the log of this wheel's last failure.", "FILE")] = None,
    temporal: Temporal = None,
    store: o.StoreLocation = None,
    as_json: o.Json = False,
) -> None:
    """Show the farm's queue, its progress, its workers and what has failed."""
    from farm.cli.store import existing_store
    from farm.cluster import queue
    from farm.store import board
    from farm.store.record import now

    opened = existing_store(store)
    if log:
        text = opened.last_failures_log(log.strip())
        return result(text, {"log": text}, as_json=as_json)
    waiting = board.Queue(time=now(), waiting=tuple(queue.with_client(temporal, queue.waiting)))
    seen = board.overview(waiting, board.workers(opened.objects), opened.ledger().projects)
    return result("\n".join(_status_lines(seen)), seen, as_json=as_json)


def _status_lines(seen: dict[str, Any]) -> list[str]:
    lines = [f"Workers: {len(seen['workers'])}"]
    for each in seen["workers"]:
        state = f"paused: {each['paused']}" if each["paused"] else f"tasks {len(each['work'])}"
        lines.append(
            f"  {each['name']}: slots {each['slots']}, GPUs {', '.join(each['gpus']) or 'none'}, {state}"
        )
    lines.append(f"Queue: {len(seen['builds'])}")
    for each in seen["builds"][:_ROWS_SHOWN]:
        lines += [f"  {each['filename']}: {each['state']}", *(f"    {line}" for line in each["progress"])]
    lines += ["  ... --json lists them all."] * (len(seen["builds"]) > _ROWS_SHOWN)
    lines.append(f"Failures: {len(seen['failures'])}")
    for each in seen["failures"][:_ROWS_SHOWN]:
        lines += [
            f"  {each['filename']} at {each['time']}",
            *(f"    {line}" for line in each["reason"].splitlines()[:6]),
        ]
        lines += [f"    Its log: wheelfarm status --log {each['filename']}"] * bool(each["log"])
    return lines


@commands.command()
def cancel(
    names: Annotated[
        list[str], typer.Argument(metavar="PACKAGE|FILE...", help="Patterns work too: '*' is all.")
    ],
    temporal: Temporal = None,
    as_json: o.Json = False,
) -> None:
    """Take builds out of the farm's queue and stop their compilers. What was compiled stays in the cache."""
    from fnmatch import fnmatch

    from packaging.utils import canonicalize_name

    from farm.cluster import queue
    from farm.store.layout import project_of

    def is_named(filename: str) -> bool:
        return any(
            fnmatch(filename, name.strip()) or project_of(filename) == canonicalize_name(name.strip())
            for name in names
        )

    async def take_out(client: "Client") -> list[str]:
        chosen = [entry for entry in await queue.waiting(client) if is_named(entry.filename)]
        await queue.cancel(client, chosen)
        return [entry.filename for entry in chosen]

    if not (filenames := queue.with_client(temporal, take_out)):
        raise BadInput(f"Nothing in the queue matches {' '.join(names)}. `wheelfarm status` lists it.")
    statuses("builds", [{"filename": name, "status": "cancelled"} for name in filenames], as_json=as_json)


@commands.command()
def farm(
    workers: Annotated[int, o.option("workers", "How many to start.", "N", min=0, max=64)] = 1,
    folder: Annotated[
        Path | None,
        o.option("folder", "For its queue, store and logs. Default: $XDG_DATA_HOME/wheelfarm/farm.", "DIR"),
    ] = None,
    port: o.Port = 8000,
    as_json: o.Json = False,
    signing_key: SigningKey = None,
) -> None:
    """Run a whole farm on this machine: Temporal, MinIO, workers and the index."""
    import shlex
    import threading
    from contextlib import suppress

    from farm.cluster.local import local_farm
    from farm.system.folders import default_store
    from index_server import require_free_port

    require_free_port("127.0.0.1", port)
    say("Starting Temporal and MinIO, from conda-forge.")
    with suppress(KeyboardInterrupt), local_farm(folder or default_store().with_name("farm")) as running:
        for number in range(workers):
            running.add_worker(f"worker-{number + 1}")
        url, file = running.add_index(port), running.folder / "env"
        lines = [
            f"The farm runs until Ctrl-C. Its builds are at {url}builds/ and its logs in {running.folder}.",
            "In another shell:",
            f"    . {shlex.quote(str(file))}",
            "    wheelfarm submit xentropy-cuda-lib --cuda 13.0 --torch 2.11 --python 3.12 --arch sm90",
        ]
        result(
            "\n".join(lines), {"url": url, "env": str(file), "variables": running.variables}, as_json=as_json
        )
        threading.Event().wait()
