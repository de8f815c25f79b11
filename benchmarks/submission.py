"""A matrix of over 2,000 builds: the time to submit it, and how near it comes to Temporal's limits.

    python -m benchmarks.submission

`submit`, Temporal, MinIO and the workflows are real. Nothing is compiled: a stand-in ends each task at once,
and answers a survey with a shard for each of flash-attn's files, as the planner does on a large farm.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.shards import file_times
from farm import process
from farm.cluster import queue, workflows
from farm.cluster.local import local_farm
from farm.cluster.messages import COMPILING, WORKFLOWS, Task

MATRIX = ["flash-attn", "dropout-layer-norm", "fused-dense-lib", "xentropy-cuda-lib", "rotary-emb"]
# Temporal's defaults, at which it ends a workflow or refuses a message.
EVENTS, HISTORY_BYTES, PAYLOAD_BYTES = 51_200, 50 * 1024**2, 2 * 1024**2


@activity.defn
async def step(task: Task) -> list[list[str]]:
    return [[name] for name in file_times()] if task.step == "survey" else []


async def run_through(client: Client, filenames: list[str]) -> None:
    kinds = [workflows.Wheel, workflows.Kernels, workflows.GpuCheck]
    async with (
        Worker(client, task_queue=WORKFLOWS, workflows=kinds, workflow_runner=UnsandboxedWorkflowRunner()),
        Worker(client, task_queue=COMPILING, activities=[step]),
    ):
        await client.get_workflow_handle("board").terminate()
        failures = [await queue.failure_of(client, name) for name in filenames]
    print(f"{failures.count(None)} of their workflows ran to the end")
    runs = [each async for each in client.list_workflows("ExecutionStatus != 'Running'")]
    events, size = max(r.history_length for r in runs), max(r.raw_info.history_size_bytes for r in runs)
    largest = 0
    for run in sorted(runs, key=lambda each: -each.raw_info.history_size_bytes)[:20]:
        history = await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        largest = max(largest, *(event.ByteSize() for event in history.events))
    for name, found, limit in (
        ("most events in a history", events, EVENTS),
        ("largest history, in bytes", size, HISTORY_BYTES),
        ("largest event of the 20 largest histories, in bytes", largest, PAYLOAD_BYTES),
    ):
        print(f"{name}: {found:,}, {found / limit:.1%} of the limit")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, local_farm(Path(scratch)) as farm:
        began, command = time.monotonic(), [sys.executable, "-m", "farm", "submit", *MATRIX, "--json"]
        output = process.output_of(command, doing="submit", env=farm.environment)
        rows = json.loads(output.splitlines()[-1])["builds"]
        filenames = [row["filename"] for row in rows if row["status"] == "queued"]
        print(f"{len(filenames)} builds submitted in {time.monotonic() - began:.1f} s", flush=True)
        queue.with_client(farm.variables["WHEELFARM_TEMPORAL"], lambda client: run_through(client, filenames))


if __name__ == "__main__":
    main()
