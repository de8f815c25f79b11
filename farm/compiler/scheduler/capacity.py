"""The cores and memory that this process may use, cgroup limits included."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
# A limit, its usage, and the prefix of the keys in memory.stat: for cgroup version 2, and last for 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def cgroups(controller: str) -> Iterator[Path]:
    """Our cgroup and all above it, in version 1 and 2: the limit of each applies."""
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = CGROUPS / controller if controllers else CGROUPS
            own = Path(path.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int] | None:
    """None if a file is missing or says that there is no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in file.read_text().split()]
        return numbers if min(numbers) >= 0 else None
    return None


def allowed_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for group in cgroups("cpu"):
        version_2 = _numbers(group / "cpu.max")
        limit = version_2 or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if limit:
            quota, period = limit
            cores = min(cores, math.ceil(quota / period))
    return cores


def free_memory() -> int:
    free = psutil.virtual_memory().available
    for group in cgroups("memory"):
        for limit_file, usage_file, stat_prefix in _MEMORY_FILES:
            if numbers := _numbers(group / limit_file, group / usage_file):
                limit, usage = numbers
                free = min(free, limit - usage + _page_cache(group, stat_prefix))
    return free


def _page_cache(group: Path, stat_prefix: str) -> int:
    """It counts as the group's usage, but the kernel gives it up when memory is needed."""
    stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return sum(int(stat.get(f"{stat_prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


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
    columns = ["ppid", "nice", "cpu_num", "cpu_percent"]
    processes = {process.pid: process.info for process in psutil.process_iter(columns)}

    def belongs_to_a_build(pid: int) -> bool:
        while pid not in builds and pid in processes and pid > 1:
            pid = processes[pid]["ppid"]
        return pid in builds

    percent = 0.0
    for pid, info in processes.items():
        competes = info["cpu_num"] in cpus and (info["nice"] or 0) <= niceness
        # A build's compilers are counted by its slots.
        if info["cpu_percent"] and competes and not belongs_to_a_build(pid):
            percent += info["cpu_percent"]
    return percent / 100
