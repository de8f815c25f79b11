"""From a plan into the queue, with a row for each build that says what became of it."""

import asyncio
from collections.abc import Callable, Sequence

from temporalio.client import Client

from farm.cluster import queue
from farm.cluster.messages import for_gpu_checks
from farm.cluster.orders import orders_for
from farm.planning import Planned, require_no_refusals
from farm.store import Store, board
from farm.store.record import now

Row = dict[str, str]
_NEEDS_HOST = (
    "Rows that need --toolchain host are left out: build them with `wheelfarm build` on such a machine."
)


async def submit(client: Client, store: Store, planned: Sequence[Planned], patience: int) -> list[Row]:
    require_no_refusals(planned)
    rows = {item.build.filename: _row(item.build.filename, item.status, item.reason) for item in planned}
    managed = [item for item in planned if item.build.combination.has_managed_toolchain]
    for name in {item.build.filename for item in planned if item.status == "missing"}:
        rows[name] = _row(name, "skipped", _NEEDS_HOST)
    ledger = store.ledger()
    tried = {event.filename for event in ledger.events() if event.kind in ("gpu", "yank")}
    untried = {entry.filename for entry in ledger.entries() if entry.evidence == "import-tested"} - tried
    missing = [item.build for item in managed if item.status == "missing"]
    built = [item.build for item in managed if item.status == "built" and item.build.filename in untried]
    builds = orders_for(missing, store, patience)
    targets = {entry.filename: entry.archs for entry in ledger.entries()}
    checks = [
        for_gpu_checks(order, targets[order.filename])
        for order in orders_for(built, store, patience)
        if order.has_gpu_checks
    ]
    for order, is_new in zip(builds, await queue.submit(client, builds, checks), strict=False):
        rows[order.filename] = _row(
            order.filename, "queued", f"It {'is' if is_new else 'was already'} in the queue."
        )
    # So that the builds page shows them even while no worker runs.
    ours = {
        order.filename: board.Waiting(filename=order.filename, family=order.family, since=now())
        for order in builds
    }
    listed = {entry.filename: entry for entry in await queue.waiting(client)}
    board.post_queue(store.objects, list((ours | listed).values()))
    return list(rows.values())


async def wait_for(client: Client, rows: Sequence[Row], tell: Callable[[str], None]) -> list[Row]:
    # Each wait holds a request open, and Temporal limits how many a client may.
    limit = asyncio.Semaphore(64)

    async def ended(row: Row) -> Row:
        if row["status"] != "queued":
            return row
        async with limit:
            failure = await queue.failure_of(client, row["filename"])
        tell(f"{row['filename']} failed.\n{failure}" if failure else f"{row['filename']} is published.")
        return _row(row["filename"], "failed" if failure else "built", failure or "It was built now.")

    return await asyncio.gather(*map(ended, rows))


def _row(filename: str, status: str, reason: str) -> Row:
    return {"filename": filename, "status": status, "reason": reason}
