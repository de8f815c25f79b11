"""The cores and memory that this process may use, cgroup limits included."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cgroups(controller: str) -> Iterator[Path]:
    """Our cgroup and all above it, in version 1 and 2: the limit of each applies."""
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = CGROUPS / controller if controllers else CGROUPS
            own = Path(path.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int] | None:
    """Nothing if a file is missing or says that there is no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        return numbers if min(numbers) >= 0 else None
    return None


def allowed_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for group in cgroups("cpu"):
        if quota := _numbers(group / "cpu.max") or _numbers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        ):
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def free_memory() -> int:
    free = psutil.virtual_memory().available
    for group in cgroups("memory"):
        for limit, usage, prefix in (
            ("memory.max", "memory.current", ""),
            ("memory.high", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            if numbers := _numbers(group / limit, group / usage):
                stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                page_cache = sum(int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                free = min(free, numbers[0] - numbers[1] + page_cache)
    return free


def memory_of(pid: int | None) -> int:
    """What a process and its descendants hold, less the files they map, which can be dropped."""
    with suppress(psutil.Error):
        if pid:
            parent = psutil.Process(pid)
            usage = [process.memory_info() for process in (parent, *parent.children(recursive=True))]
            return sum(memory.rss - memory.shared for memory in usage)
    return 0


def cores_used_by_others(builds: Collection[int]) -> float:
    """Our cores that other programs, at our priority or above, have used since the last call."""
    cpus, niceness = os.sched_getaffinity(0), os.nice(0)
    seen = {p.pid: p.info for p in psutil.process_iter(["ppid", "nice", "cpu_num", "cpu_percent"])}

    def is_a_builds(pid: int) -> bool:
        return pid in builds or (pid in seen and pid > 1 and is_a_builds(seen[pid]["ppid"]))

    rivals = [
        info["cpu_percent"]
        for pid, info in seen.items()
        if info["cpu_percent"]
        and info["cpu_num"] in cpus
        and (info["nice"] or 0) <= niceness
        and not is_a_builds(pid)
    ]
    return float(sum(rivals)) / 100
