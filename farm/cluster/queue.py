"""The farm's queue, which Temporal holds: connect, submit, list, wait and cancel."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, TerminatedError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from farm.cluster.messages import WORKFLOWS, BuildOrder
from farm.errors import BadInput, FarmError
from farm.store import board
from farm.store.record import now

DEFAULT_ADDRESS = "127.0.0.1:7233"
_AT_ONCE = 32
_OPEN = "ExecutionStatus = 'Running' AND WorkflowType IN ('Wheel', 'GpuCheck')"
_PASSING = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.CANCELLED, RPCStatusCode.UNKNOWN)
T = TypeVar("T")


def with_client(address: str | None, work: Callable[[Client], Awaitable[T]]) -> T:
    """TLS, the namespace and an API key come from Temporal's own variables and `temporal.toml`."""

    async def connected() -> T:
        try:
            settings = ClientConfig.load_client_connect_config()
        except (RuntimeError, OSError) as error:
            raise BadInput(f"Temporal's settings cannot be used: {error}") from None
        where = settings["target_host"] = (address or settings.get("target_host") or DEFAULT_ADDRESS).strip()
        try:
            client = await Client.connect(**settings)
        except (RuntimeError, ValueError) as error:
            raise FarmError(
                f"Cannot reach Temporal at {where}: {error}\n"
                "Check --temporal and the TEMPORAL_TLS_* variables, or start one with `wheelfarm farm`."
            ) from None
        try:
            return await work(client)
        except RPCError as error:
            raise FarmError(f"Temporal at {where} says: {error}") from None

    return asyncio.run(connected())


async def _in_batches(calls: Iterable[Awaitable[T]]) -> list[T]:
    limit = asyncio.Semaphore(_AT_ONCE)

    async def limited(call: Awaitable[T]) -> T:
        async with limit:
            return await call

    return await asyncio.gather(*map(limited, calls))


async def submit(
    client: Client, builds: Sequence[BuildOrder], checks: Sequence[BuildOrder] = ()
) -> list[bool]:
    """For each build, and then each GPU check of a built wheel: whether it is new in the queue.

    An order takes the place of one for the same wheel from another version of its recipe.
    """

    async def start(kind: str, id: str, order: BuildOrder) -> bool:
        recipe = f"{order.recipe} stand_in={order.stand_in}"
        memo = {"family": order.family, "recipe": recipe}
        begin = partial(client.start_workflow, kind, order, id=id, task_queue=WORKFLOWS, memo=memo)
        try:
            await begin()
        except WorkflowAlreadyStartedError:
            queued = await client.get_workflow_handle(id).describe()
            if await queued.memo_value("recipe", "") == recipe:
                return False
            await begin(id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING)
        return True

    starts = [start("Wheel", order.filename, order) for order in builds]
    starts += [start("GpuCheck", f"gpu {order.filename}", order) for order in checks]
    started = await _in_batches(starts)
    await client.start_workflow("Board", id="board", task_queue=WORKFLOWS, start_signal="wake")
    return started


async def waiting(client: Client) -> list[board.Waiting]:
    """Oldest first. Temporal's listing can be a second or two behind."""
    found = [
        board.Waiting(
            filename=each.id.removeprefix("gpu "),
            family=await each.memo_value("family", ""),
            since=now(each.start_time),
            for_gpu=each.workflow_type == "GpuCheck",
        )
        async for each in client.list_workflows(_OPEN)
    ]
    return sorted(found, key=lambda each: (each.since, each.filename))


async def failure_of(client: Client, filename: str) -> str | None:
    """Wait for a build to end, also while Temporal restarts."""
    while True:
        try:
            await client.get_workflow_handle(filename).result()
        except WorkflowFailureError as error:
            if isinstance(error.cause, TerminatedError) and await _was_replaced(client, filename):
                continue
            return error.cause.message if isinstance(error.cause, ApplicationError) else "It was cancelled."
        except RPCError as error:
            if error.status not in (*_PASSING, RPCStatusCode.DEADLINE_EXCEEDED):
                raise
            await asyncio.sleep(1)
        else:
            return None


async def _was_replaced(client: Client, filename: str) -> bool:
    """Whether the wheel has a later run than the one that was terminated."""
    latest = await client.get_workflow_handle(filename).describe()
    return latest.status is not WorkflowExecutionStatus.TERMINATED


async def cancel(client: Client, entries: Sequence[board.Waiting]) -> None:
    async def one(entry: board.Waiting) -> None:
        with suppress(RPCError):  # it has just ended
            await client.get_workflow_handle("gpu " * entry.for_gpu + entry.filename).cancel()

    await _in_batches(map(one, entries))
