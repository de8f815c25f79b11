"""flash-attn's files under a 10 GB memory cap, with 8 jobs allowed.

    python -m benchmarks.memory

It makes a cgroup under its own, so it needs the right to: root, or a delegated cgroup.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.sampling import Occupancy, build_of, prepare_sample, timed
from farm.compiler.driver import compile_wheel
from farm.compiler.scheduler import capacity
from farm.compiler.workspace import Workspace
from farm.fetch.bubblewrap import find_sandbox
from farm.system.folders import work_folder
from farm.toolchain.kinds.choice import toolchain_for

CAP, JOBS = 10 * 1000**3, 8
FILES = [f"flash_{kind}_causal_sm80.cu" for kind in ("fwd_hdim64_bf16", "bwd_hdim64_fp16", "bwd_hdim64_bf16")]


@contextmanager
def capped() -> Iterator[Path]:
    own = next(group for group in capacity.cgroups("memory") if (group / "memory.stat").exists())
    group = own / f"wheelfarm-{os.getpid()}"
    group.mkdir()
    try:
        limit = "memory.max" if (group / "memory.max").exists() else "memory.limit_in_bytes"
        (group / limit).write_text(str(CAP))
        (group / "cgroup.procs").write_text(str(os.getpid()))
        yield group
    finally:
        (own / "cgroup.procs").write_text(str(os.getpid()))
        group.rmdir()


def read(group: Path, *names: str) -> str:
    return next((group / name).read_text() for name in names if (group / name).exists())


def main() -> None:
    build, occupancy = build_of("flash-attn"), Occupancy()
    toolchain = toolchain_for(build).build_environment
    with (
        tempfile.TemporaryDirectory() as scratch,
        capped() as group,
        work_folder() as work,
        timed() as timing,
    ):
        log = Path(scratch) / "log"
        prepare_sample(build, work / "src", FILES)
        compiled = compile_wheel(
            build,
            Workspace(work, toolchain, find_sandbox()),
            log,
            objects=None,
            jobs=JOBS,
            on_progress=occupancy,
        )
        files = re.findall(r"(?m)^wheelfarm: (\S+: .* (\d+) MiB)$", log.read_text())
        killed = re.findall(r"(?m)^oom_kill (\d+)", read(group, "memory.events", "memory.oom_control"))[0]
        peak = int(read(group, "memory.peak", "memory.max_usage_in_bytes"))
    print(*(line for line, _ in files), sep="\n")
    print(f"all at once would take {sum(int(mib) << 20 for _, mib in files) / 1e9:.1f} GB")
    print(f"finished: {timing}; at most {occupancy.most_running} at once; cgroup peak {peak / 1e9:.1f} GB")
    print(f"killed: {killed}; retried: {compiled.effort.retries}")


if __name__ == "__main__":
    main()
