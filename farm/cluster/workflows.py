"""In what order a farm does things. Temporal replays this code, so it does nothing itself."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    FailureError,
    TimeoutError,
    WorkflowAlreadyStartedError,
    is_cancelled_exception,
)

from farm.cluster.messages import COMPILING, BuildFailure, BuildOrder, Task, for_gpu_checks, gpu_queue

ATTEMPTS = 10
_RETRY = RetryPolicy(timedelta(seconds=2), maximum_interval=timedelta(minutes=2), maximum_attempts=ATTEMPTS)
# Wheels that are nearly done go first, or a large matrix would publish nothing until its end.
_PRIORITIES = {"build": 1, "gpu": 1, "shard": 2, "survey": 3}
_ASK_AGAIN = timedelta(hours=1)
_BOARD_INTERVAL = timedelta(seconds=10)


async def _step(task: Task, queue: str = COMPILING) -> list[list[str]]:
    shards: list[list[str]] = await workflow.execute_activity(
        "step",
        task,
        task_queue=queue,
        start_to_close_timeout=timedelta(days=7),
        heartbeat_timeout=timedelta(seconds=task.order.patience),
        retry_policy=_RETRY,
        priority=Priority(_PRIORITIES[task.step]),
    )
    return shards


async def _write_to_store(name: str, *arguments: object) -> Any:
    """It takes no worker's slot, and is tried for as long as the store is down."""
    patiently = RetryPolicy(maximum_interval=timedelta(minutes=1))
    return await workflow.execute_local_activity(
        name, args=arguments, start_to_close_timeout=timedelta(minutes=5), retry_policy=patiently
    )


def _explain(error: ActivityError) -> BuildFailure:
    cause = error.cause
    if isinstance(cause, ApplicationError) and cause.details:
        failure = BuildFailure(**cause.details[0])
        if cause.non_retryable:
            return failure
    else:
        failure = BuildFailure("Its worker fell silent." if isinstance(cause, TimeoutError) else str(cause))
    return BuildFailure(f"Given up after {ATTEMPTS} attempts. The last: {failure.reason}", failure.log)


async def _start_apart(name: str, argument: object, id: str) -> bool:
    """Start a workflow that outlives this one, unless it is running."""
    try:
        await workflow.start_child_workflow(
            name,
            argument,
            id=id,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
    except WorkflowAlreadyStartedError:
        return False
    return True


async def _tell(id: str, signal: str, argument: object) -> bool:
    """Whether that workflow was still running."""
    try:
        await workflow.get_external_workflow_handle(id).signal(signal, argument)
    except FailureError as error:
        if is_cancelled_exception(error):
            raise
        return False
    return True


async def _fail(order: BuildOrder, failure: BuildFailure) -> ApplicationError:
    await _write_to_store("record_failure", order.filename, failure)
    return ApplicationError(failure.reason, non_retryable=True)


@workflow.defn
class Wheel:
    """Its id is the wheel's file name, so that a wheel is in the queue at most once."""

    def __init__(self) -> None:
        self._answers: list[BuildFailure | None] = []

    @workflow.signal
    def kernels_done(self, failure: BuildFailure | None) -> None:
        self._answers.append(failure)

    @workflow.run
    async def run(self, order: BuildOrder) -> None:
        kernels = f"kernels {order.family}"
        try:
            if not (failure := await self._wait_for(kernels, order)):
                targets = await _step(Task(order, "build", "final build"))
        except (FailureError, asyncio.CancelledError) as error:
            if not isinstance(error, ActivityError) or is_cancelled_exception(error):
                await _tell(kernels, "leave", order.filename)
                await _write_to_store("record_failure", order.filename, BuildFailure("It was cancelled."))
                raise
            failure = _explain(error)
        if failure:
            raise await _fail(order, failure)
        if order.has_gpu_checks:
            check = for_gpu_checks(order, targets[0] if targets else ())
            await _start_apart("GpuCheck", check, f"gpu {order.filename}")

    async def _wait_for(self, kernels: str, order: BuildOrder) -> BuildFailure | None:
        while not self._answers:
            if await _start_apart("Kernels", [order], kernels) or await _tell(kernels, "join", order):
                with suppress(asyncio.TimeoutError):  # somebody may have terminated it
                    await workflow.wait_condition(lambda: bool(self._answers), timeout=_ASK_AGAIN)
            # This run may have replaced one of another recipe, whose failure is not ours.
            self._answers = [each for each in self._answers if not each or each.recipe in ("", order.recipe)]
        return self._answers[0]


@workflow.defn
class Kernels:
    """Fills the shared cache once for all the wheels of a family, while any of them waits."""

    @workflow.init
    def __init__(self, orders: list[BuildOrder]) -> None:
        self._waiting = {order.filename: order for order in orders}

    @workflow.signal
    def join(self, order: BuildOrder) -> None:
        self._waiting[order.filename] = order

    @workflow.signal
    def leave(self, filename: str) -> None:
        self._waiting.pop(filename, None)

    @workflow.run
    async def run(self, orders: list[BuildOrder]) -> None:
        while self._waiting:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(list(self._waiting.values()))
            await self._serve(next(iter(self._waiting.values())))

    async def _serve(self, first: BuildOrder) -> None:
        def alike() -> list[str]:
            same = (first.recipe, first.trim)
            return [name for name, order in self._waiting.items() if (order.recipe, order.trim) == same]

        filling = asyncio.create_task(self._fill(first))
        await workflow.wait_condition(lambda: filling.done() or not alike())
        if not filling.done():
            filling.cancel()
            await workflow.wait([filling])
            return
        failure = filling.result()
        served = [name for name in alike() if not failure or failure.is_shared or name == first.filename]
        for name in served:
            self.leave(name)
        await asyncio.gather(*(_tell(name, "kernels_done", failure) for name in served))

    async def _fill(self, order: BuildOrder) -> BuildFailure | None:
        running = []
        try:
            shards = await _step(Task(order, "survey", "survey"))
            for number, files in enumerate(shards, 1):
                task = Task(order, "shard", f"shard {number} of {len(shards)}", files)
                running.append(asyncio.create_task(_step(task)))
            await asyncio.gather(*running)
        except ActivityError as error:
            return replace(_explain(error), recipe=order.recipe)
        finally:
            for shard in running:
                shard.cancel()
        return None


@workflow.defn
class GpuCheck:
    """Waits for a GPU that can run any of the wheel's architectures."""

    @workflow.run
    async def run(self, order: BuildOrder) -> None:
        task = Task(order, "gpu", "GPU checks")
        offers = [asyncio.create_task(_step(task, gpu_queue(arch))) for arch in order.archs]
        done, _ = await workflow.wait(offers, return_when=asyncio.FIRST_COMPLETED)
        try:
            await next(iter(done))
        except ActivityError as error:
            raise await _fail(order, _explain(error)) from None


@workflow.defn
class Board:
    """Copies the queue into the store, for the index, until it is empty."""

    def __init__(self) -> None:
        self._quiet_rounds = 0

    @workflow.signal
    def wake(self) -> None:
        self._quiet_rounds = 0

    @workflow.run
    async def run(self) -> None:
        while self._quiet_rounds < 2:  # Temporal's listing lags a little
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new()
            await workflow.sleep(_BOARD_INTERVAL)
            self._quiet_rounds += 1
            if await _write_to_store("post_queue"):
                self._quiet_rounds = 0
