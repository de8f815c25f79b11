"""Which worker a real Temporal gives a task to, by the processors of both. The steps do nothing here."""

import asyncio
from contextlib import suppress
from dataclasses import asdict, replace

import pytest
from temporalio.converter import value_to_type
from temporalio.service import RPCError

from farm.cluster import queue
from farm.cluster.activities import Activities
from farm.cluster.messages import BuildOrder
from farm.cluster.steps import StepOutcome
from farm.cluster.worker import FarmWorker, WorkerSettings
from farm.combos import parse_archs
from farm.store import open_store

ORDER = BuildOrder("", "", "recipe", "13.0", "2.11", ["sm90"], [], False, True, 60)


def test_an_order_from_before_processors_is_for_x86_64():
    payload = asdict(ORDER)
    del payload["platform"]
    assert value_to_type(BuildOrder, payload).platform == "x86_64"


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        ("x86_64", {"x86_64 survey", "x86_64 build", "x86_64 gpu", "aarch64 survey", "aarch64 build"}),
        ("aarch64", {"aarch64 survey", "aarch64 build", "aarch64 gpu"}),
    ],
)
def test_a_worker_takes_only_what_its_processor_can_do(farm, tmp_path, monkeypatch, processor, expected):
    taken, running = set(), []

    async def note(_self, task, _folder):
        running.append(task.step)
        assert len([step for step in running if step != "gpu"]) <= 1, "It has one slot for both queues."
        await asyncio.sleep(0.2)
        running.remove(task.step)
        taken.add(f"{task.order.platform} {task.step}")
        return StepOutcome()

    monkeypatch.setattr(Activities, "_run_in_own_process", note)
    settings = WorkerSettings("one", 1, gpus=parse_archs("sm90"), least_disk_gb=0, processor=processor)
    orders = []
    for platform in ("x86_64", "aarch64"):
        name = f"for_{processor}-1.0+cu130sm90.torch2.11-cp312-cp312-manylinux_2_28_{platform}.whl"
        orders.append(replace(ORDER, filename=name, family=name, platform=platform))

    async def work(client):
        await queue.submit(client, orders)
        worker = asyncio.create_task(FarmWorker(client, open_store(str(tmp_path / "store")), settings).run())
        while not expected <= taken:
            assert not worker.done()
            await asyncio.sleep(0.1)
        await asyncio.sleep(1)  # in which it would take the rest
        worker.cancel()
        await asyncio.wait([worker])
        # What is left in the queue would go to the next test's worker.
        async for left in client.list_workflows("ExecutionStatus = 'Running'"):
            with suppress(RPCError):
                await client.get_workflow_handle(left.id).terminate()

    queue.with_client(farm.variables["WHEELFARM_TEMPORAL"], work)
    assert taken == expected
