"""A matrix of over 2,000 builds: the time to submit it, and how near it comes to Temporal's limits.

    python -m benchmarks.submission

`submit`, Temporal, MinIO and the workflows are real. A history grows only with its family, the wheels that
share kernels, so the largest family is then run to its end. Nothing is compiled: a stand-in ends each task at
once, and answers a survey with 73 shards, as the planner does for flash-attn on a large farm.
"""

import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from farm.catalog import Build, expand, find_recipe
from farm.cluster import queue, workflows
from farm.cluster.local import LocalFarm, local_farm
from farm.cluster.messages import BOARD_ID, COMPILING, WORKFLOWS, Task, TaskKind
from farm.compiler.scheduler import costs
from farm.system import process

MATRIX = ["flash-attn", "dropout-layer-norm", "fused-dense-lib", "xentropy-cuda-lib", "rotary-emb"]
SHARDS = [[f"csrc/flash_attn/src/flash_fwd_split_hdim{number}_bf16_causal_sm80.cu"] for number in range(73)]
# Temporal's defaults, at which it ends a workflow or refuses a message.
EVENTS, HISTORY_BYTES, PAYLOAD_BYTES = 51_200, 50 * 1024**2, 2 * 1024**2


@activity.defn
async def step(task: Task) -> list[list[str]]:
    return SHARDS if task.step == TaskKind.SURVEY else []


async def run_through(client: Client, filenames: list[str]) -> None:
    kinds = [workflows.WheelWorkflow, workflows.KernelsWorkflow, workflows.GpuCheckWorkflow]
    async with (
        Worker(client, task_queue=WORKFLOWS, workflows=kinds, workflow_runner=UnsandboxedWorkflowRunner()),
        Worker(client, task_queue=COMPILING, activities=[step]),
    ):
        await client.get_workflow_handle(BOARD_ID).terminate()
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


def submit(farm: LocalFarm, words: list[str]) -> list[str]:
    began, command = time.monotonic(), [sys.executable, "-m", "farm", "submit", *words, "--json"]
    output = process.output_of(command, doing="submit", env=farm.environment)
    filenames = [row["filename"] for row in json.loads(output.splitlines()[-1])["builds"]]
    print(f"{len(filenames)} builds submitted in {time.monotonic() - began:.1f} s", flush=True)
    return filenames


def main() -> None:
    families = defaultdict[str, list[Build]](list)
    for build in (build for name in MATRIX for build in expand(find_recipe(name))):
        families[costs.family(build)].append(build)
    largest = max(families.values(), key=len)[0]
    runtime, archs = largest.combination.runtime, largest.combination.archs
    with tempfile.TemporaryDirectory() as scratch:
        with local_farm(Path(scratch) / "whole") as farm:
            submit(farm, MATRIX)
        with local_farm(Path(scratch) / "family") as farm:
            print(f"the largest family: {costs.family(largest)}")
            names = submit(farm, [largest.recipe.name, f"--cuda={runtime.version}", f"--arch={archs[0]}"])
            queue.with_client(farm.variables["WHEELFARM_TEMPORAL"], lambda client: run_through(client, names))


if __name__ == "__main__":
    main()
