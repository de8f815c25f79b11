"""The order in which a real Temporal hands out the steps. The steps themselves do nothing here."""

import asyncio

from temporalio import activity, workflow
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from farm.cluster import queue, workflows
from farm.cluster.messages import COMPILING, BuildOrder, Task, TaskKind

ORDER = BuildOrder("a.whl", "family", "recipe", "cu130", "2.11", ["sm90"], [], False, False, 60)
STEPS = [TaskKind.SURVEY] * 8 + [TaskKind.SHARD] * 24 + [TaskKind.BUILD] * 8


@workflow.defn
class Crowd:
    @workflow.run
    async def run(self) -> None:
        await asyncio.gather(*(workflows._run_task(Task(ORDER, step, step)) for step in STEPS))


async def backlog(client):
    kind = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=COMPILING),
        task_queue_type=kind,
        report_stats=True,
    )
    return (await client.workflow_service.describe_task_queue(request)).stats.approximate_backlog_count


async def order_taken(client):
    taken = []

    @activity.defn
    async def step(task: Task) -> list[list[str]]:
        taken.append(task.step)
        return []

    async with Worker(client, task_queue="w", workflows=[Crowd], workflow_runner=UnsandboxedWorkflowRunner()):
        crowd = await client.start_workflow(Crowd.run, id="crowd", task_queue="w")
        while await backlog(client) < len(STEPS):
            await asyncio.sleep(0.2)
        async with Worker(client, task_queue=COMPILING, activities=[step], max_concurrent_activities=1):
            await crowd.result()
    return taken


def test_final_builds_go_first_and_surveys_last(farm):
    assert queue.with_client(farm.variables["WHEELFARM_TEMPORAL"], order_taken) == STEPS[::-1]
