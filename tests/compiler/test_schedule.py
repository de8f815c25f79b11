import os
import signal
import sys
from contextlib import closing

import psutil
import pytest

from farm.compiler.scheduler import capacity, costs
from farm.compiler.scheduler.schedule import ScheduledJob, Scheduler
from farm.compiler.scheduler.slots import Claim, Slots
from tests.compiler.bench import bench, tiny_build
from tests.support import eventually, running

GB = 10**9


@pytest.fixture(autouse=True)
def _own_slots(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFARM_SLOTS", str(tmp_path / "slots"))


def claims(*gigabytes):
    return [Claim(memory=int(size * GB)) for size in gigabytes]


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(capacity, "CGROUPS", tmp_path)
        monkeypatch.setattr(capacity, "MEMBERSHIP", tmp_path / "membership")

    return write


def test_a_version_2_limit_above_our_own_cgroup_counts_and_page_cache_is_free(cgroup):
    memory = {
        "job/memory.max": GB,
        "job/memory.current": GB // 2,
        "job/memory.stat": "inactive_file 100\nanon 7",
    }
    cgroup("0::/job/step", {"job/cpu.max": "100000 100000", "job/step/cpu.max": "max 100000", **memory})
    assert (capacity.allowed_cores(), capacity.free_memory()) == (1, GB // 2 + 100)


def test_a_version_1_limit_counts_where_a_container_sees_only_its_own_cgroup(cgroup):
    cpu = {"cpu/cpu.cfs_quota_us": 50_000, "cpu/cpu.cfs_period_us": 100_000}
    memory = {"limit_in_bytes": GB, "usage_in_bytes": GB // 4, "stat": "total_active_file 5"}
    cgroup(
        "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1",
        cpu | {f"memory/memory.{k}": v for k, v in memory.items()},
    )
    assert (capacity.allowed_cores(), capacity.free_memory()) == (1, 3 * GB // 4 + 5)


def test_only_what_fits_in_memory_starts_and_a_smaller_job_fills_the_gap(cgroup):
    cgroup("0::/", {"memory.max": GB, "memory.current": 0, "memory.stat": "anon 0"})
    with closing(Slots(8)) as slots, closing(Slots(8)) as other:
        assert slots.admit([], claims(0.6, 0.6, 0.3, 0.3)) == [0, 2]
        assert other.admit([], claims(0.3)) == []


def test_a_job_larger_than_the_machine_runs_alone():
    with closing(Slots(8)) as slots:
        assert slots.admit([], claims(10**6, 0.1)) == [0]


def test_builds_share_the_slots_and_a_free_one_goes_to_the_build_with_fewest():
    cores = len(os.sched_getaffinity(0)) + 1
    with closing(Slots(cores)) as first, closing(Slots(cores)) as second:
        assert len(first.admit([], claims(*[0] * (cores + 5)))) == cores
        assert second.admit([], claims(0)) == []
        assert first.admit(claims(*[0] * (cores - 1)), claims(0)) == []
        assert second.admit([], claims(0)) == [0]


def test_a_build_that_is_kept_to_some_cores_gets_its_turn_beside_one_that_has_them_all(monkeypatch):
    def slots_on(*cpus):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
        return closing(Slots(len(cpus)))

    with slots_on(0, 1) as wide, slots_on(0) as narrow:
        assert wide.admit([], claims(0, 0, 0)) == [0, 1]
        assert narrow.admit([], claims(0)) == []
        assert wide.admit(claims(0), claims(0)) == []
        assert narrow.admit([], claims(0, 0)) == [0]
        assert wide.admit([], claims(0, 0)) == [0]


def test_the_slots_of_a_killed_build_are_free():
    cores = len(os.sched_getaffinity(0))
    hold = (
        "import time; from farm.compiler.scheduler.slots import *\n"
        f"print(len(Slots({cores}).admit([], [Claim(memory=0)] * {cores})), flush=True); time.sleep(600)"
    )
    with running([sys.executable, "-c", hold], stdout=-1) as other, closing(Slots(cores)) as slots:
        assert other.stdout.readline() == f"{cores}\n"
        assert slots.admit([], claims(0)) == []
        other.kill()
        other.wait()
        assert slots.admit([], claims(0)) == [0]


def test_the_longest_file_starts_first_and_each_is_remembered(toolchain, objects):
    for name, seconds in {"short.c": 1, "long.c": 90, "middle.c": 30}.items():
        costs.remember(tiny_build(), name, (seconds, 1000), cached=False)
    order, seen = {}, []

    def on_progress(progress):
        seen.append(progress)
        order.update(dict.fromkeys(progress.running))

    with closing(Slots(64)) as neighbour, bench(toolchain, jobs=1, on_progress=on_progress) as b:
        neighbour.admit(claims(*[0] * 4096), [])  # so that all three are waiting when a slot comes free
        for name in ("short.c", "middle.c", "long.c"):
            (b.source / name).write_text("int f;\n")
        compiles = [b.start("gcc", name) for name in ("short.c", "middle.c", "long.c")]
        eventually(lambda: seen and seen[-1].waiting == 3)
        assert seen[-1].seconds_left == 121
        neighbour.admit([], [])
        assert [process.wait() for process in compiles] == [0, 0, 0]
    assert list(order) == ["long.c", "middle.c", "short.c"]
    assert costs.history(tiny_build())["long.c"].memory > 1_000_000


@pytest.mark.parametrize(
    ("whole", "partly_cached", "seconds_left"),
    [
        pytest.param([], [10], 100, id="after an interruption"),
        pytest.param([50], [10], 50, id="later in that build"),
        pytest.param([], [10, 10], 10, id="a further architecture"),
    ],
)
def test_the_time_left_follows_the_files_that_are_like_the_rest(whole, partly_cached, seconds_left):
    def file(**outcome):
        return ScheduledJob("kernel.cu", "batch", 100, Claim(memory=0), **outcome)

    finished = [file(took=seconds) for seconds in whole]
    finished += [file(took=seconds, is_partly_cached=True) for seconds in partly_cached]
    seen = []
    with closing(Slots(1)) as slots:
        scheduler = Scheduler(slots, seen.append)
        for job in finished:
            with scheduler.tracking(job):
                pass
        with scheduler.tracking(file()), scheduler.dispatching():
            eventually(lambda: seen)
    assert seen[0].seconds_left == pytest.approx(seconds_left)


def cicc():
    return next(
        (p for p in psutil.Process().children(recursive=True) if p.is_running() and name_of(p) == "cicc"),
        None,
    )


def name_of(process):
    try:
        return process.name()
    except psutil.Error:
        return None


def slow_file(b):
    kernels = "".join(
        f"template __global__ void times_kernel<{n}>(float*, int, at::PhiloxCudaState);\n" for n in range(40)
    )
    (b.source / "slow.cu").write_text(f'#include "times.cuh"\n{kernels}')
    return b.start("nvcc", "slow.cu")


def test_a_compiler_killed_as_the_kernel_kills_for_memory_is_retried(toolchain, objects):
    with bench(toolchain) as b:
        compiling = slow_file(b)
        eventually(cicc).send_signal(signal.SIGKILL)
        assert compiling.wait() == 0
        assert (b.stats.retries, b.stats.misses) == (1, 1)
        assert "trying again with more room" in (b.root / "log").read_text()


def test_a_compile_error_is_not_retried_and_ends_the_files_beside_it(toolchain, objects):
    with bench(toolchain, jobs=2) as b:
        (b.source / "endless.cpp").write_text('#include "never"\n')
        os.mkfifo(b.source / "never")
        endless = b.start("g++", "endless.cpp")
        eventually(lambda: "endless.cpp" in (b.root / "log").read_text())
        (b.source / "bad.c").write_text("int f() { return missing; }\n")
        assert "missing" in b.start("gcc", "bad.c").communicate()[1]
        assert endless.wait() == 1
        assert (b.stats.failure[0].name, b.stats.retries) == ("bad.c", 0)


def test_a_probe_in_a_temporary_folder_is_not_remembered(toolchain, objects):
    with bench(toolchain) as b:
        (b.root / "tmp/test.c").write_text("int f;\n")
        (b.source / "kept.c").write_text("int f;\n")
        assert [b.compile("gcc", name) for name in ("../tmp/test.c", "kept.c")] == ["miss", "miss"]
    assert list(costs.history(tiny_build())) == ["kept.c"]
