"""The farm's queue, which Temporal holds: connect, submit, list, wait and cancel."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from typing import TypeVar

from packaging.utils import canonicalize_name
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, TerminatedError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from farm.cluster.messages import BOARD_ID, WORKFLOWS, BuildOrder, WorkflowType
from farm.errors import BadInput, FarmError
from farm.store import board, layout
from farm.store.record import now

DEFAULT_ADDRESS = "127.0.0.1:7233"
_MAX_CONCURRENT_CALLS = 32
_QUEUED_QUERY = (
    f"ExecutionStatus = 'Running' AND WorkflowType IN ('{WorkflowType.WHEEL}', '{WorkflowType.GPU_CHECK}')"
)
# What a client sees while Temporal restarts.
_TEMPORARY_ERRORS = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.DEADLINE_EXCEEDED,
)
T = TypeVar("T")


def with_client(address: str | None, work: Callable[[Client], Awaitable[T]]) -> T:
    """Connect, and run `work` to its end.

    TLS, the namespace and an API key come from Temporal's own variables and `temporal.toml`.
    """

    async def connect_and_work() -> T:
        try:
            settings = ClientConfig.load_client_connect_config()
        except (RuntimeError, OSError) as error:
            raise BadInput(
                f"Temporal's settings cannot be used: {error}\n"
                "Check the TEMPORAL_* variables and temporal.toml."
            ) from None
        target = (address or settings.get("target_host") or DEFAULT_ADDRESS).strip()
        settings["target_host"] = target
        try:
            client = await Client.connect(**settings)
        except (RuntimeError, ValueError) as error:
            # The SDK prints its nested errors whole. The system's own words, if any, are the cause.
            os_error = re.search(r'Os \{.*?message: "([^"]+)"', str(error))
            cause = os_error[1] if os_error else error
            raise FarmError(
                f"Cannot reach Temporal at {target}: {cause}\n"
                "Check --temporal and the TEMPORAL_TLS_* variables, or start one with `wheelfarm farm`."
            ) from None
        try:
            return await work(client)
        except RPCError as error:
            raise FarmError(f"A request to Temporal at {target} failed: {error}") from None

    return asyncio.run(connect_and_work())


async def _gather_limited(calls: Iterable[Awaitable[T]]) -> list[T]:
    """A matrix has thousands of builds, which must not all reach Temporal at once."""
    limit = asyncio.Semaphore(_MAX_CONCURRENT_CALLS)

    async def limited(call: Awaitable[T]) -> T:
        async with limit:
            return await call

    return await asyncio.gather(*map(limited, calls))


async def submit(
    client: Client, builds: Sequence[BuildOrder], checks: Sequence[BuildOrder] = ()
) -> list[bool]:
    """For each build, and then each GPU check of a built wheel: whether it is new in the queue."""
    starts = [_start(client, WorkflowType.WHEEL, order) for order in builds]
    starts += [_start(client, WorkflowType.GPU_CHECK, order) for order in checks]
    is_new = await _gather_limited(starts)
    await client.start_workflow(
        WorkflowType.BOARD.value, id=BOARD_ID, task_queue=WORKFLOWS, start_signal="wake"
    )
    return is_new


async def _start(client: Client, workflow_type: WorkflowType, order: BuildOrder) -> bool:
    """False if this very order is queued. One from another version of the recipe is replaced.

    An operator's order also replaces one that has a CPU limit. One with a limit never replaces another.
    """
    workflow_id = workflow_type.id_for(order.filename)
    # What decides the wheel's content but is not in its name.
    inputs = f"{order.recipe} stand_in={order.stand_in}"
    account = order.limit.account if order.limit else None
    memo = {"family": order.family, "recipe": inputs, "cpu_seconds": order.cpu_seconds, "account": account}
    start_workflow = partial(
        client.start_workflow, workflow_type.value, order, id=workflow_id, task_queue=WORKFLOWS, memo=memo
    )
    try:
        await start_workflow()
    except WorkflowAlreadyStartedError:
        if order.limit:
            return False
        queued = await client.get_workflow_handle(workflow_id).describe()
        if await queued.memo_value("recipe", "") == inputs and not await queued.memo_value("account", None):
            return False
        await start_workflow(id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING)
    return True


async def waiting(client: Client) -> list[board.QueueEntry]:
    """Oldest first. Temporal's listing can be a second or two behind."""
    entries = []
    async for execution in client.list_workflows(_QUEUED_QUERY):
        workflow_type = WorkflowType(execution.workflow_type)
        entry = board.QueueEntry(
            filename=workflow_type.name_in(execution.id),
            family=await execution.memo_value("family", ""),
            since=now(execution.start_time),
            for_gpu=workflow_type is WorkflowType.GPU_CHECK,
            cpu_seconds=await execution.memo_value("cpu_seconds", None),
        )
        entries.append(entry)
    return sorted(entries, key=lambda entry: (entry.since, entry.filename))


async def is_running_on_account(client: Client, filename: str, account: str) -> bool:
    """Whether the build that was queued with this account has yet to end. Unlike a listing, it never lags."""
    try:
        latest = await client.get_workflow_handle(WorkflowType.WHEEL.id_for(filename)).describe()
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            return False
        raise
    is_running = latest.status is WorkflowExecutionStatus.RUNNING
    return is_running and await latest.memo_value("account", None) == account


async def failure_of(client: Client, filename: str) -> str | None:
    """Wait for a build to end, also while Temporal restarts. None says that the wheel is published."""
    workflow_id = WorkflowType.WHEEL.id_for(filename)
    while True:
        try:
            await client.get_workflow_handle(workflow_id).result()
        except WorkflowFailureError as error:
            if isinstance(error.cause, TerminatedError) and await _was_replaced(client, workflow_id):
                continue  # a corrected recipe was submitted, so wait for that build
            if isinstance(error.cause, ApplicationError):
                return error.cause.message
            return "It was cancelled."
        except RPCError as error:
            if error.status not in _TEMPORARY_ERRORS:
                raise
            await asyncio.sleep(1)
        else:
            return None


async def _was_replaced(client: Client, workflow_id: str) -> bool:
    """Whether the workflow has a later run than the one that was terminated."""
    latest = await client.get_workflow_handle(workflow_id).describe()
    return latest.status is not WorkflowExecutionStatus.TERMINATED


async def cancel(client: Client, entries: Sequence[board.QueueEntry]) -> None:
    async def cancel_one(entry: board.QueueEntry) -> None:
        workflow_type = WorkflowType.GPU_CHECK if entry.for_gpu else WorkflowType.WHEEL
        with suppress(RPCError):  # it has just ended
            await client.get_workflow_handle(workflow_type.id_for(entry.filename)).cancel()

    await _gather_limited(map(cancel_one, entries))


async def cancel_matching(client: Client, patterns: Sequence[str]) -> list[str]:
    """Cancel what is named by a package, a file name or a shell pattern, and give those file names."""
    entries = []
    for entry in await waiting(client):
        if any(_matches(entry.filename, pattern.strip()) for pattern in patterns):
            entries.append(entry)
    await cancel(client, entries)
    return [entry.filename for entry in entries]


def _matches(filename: str, pattern: str) -> bool:
    return fnmatch(filename, pattern) or layout.project_of(filename) == canonicalize_name(pattern)
