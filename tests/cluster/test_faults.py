"""Machines and servers fail, and each wheel is still published exactly once."""

import signal
import threading
import time
from pathlib import Path

import psutil
import pytest

from farm.fetch.bubblewrap import find_sandbox
from farm.system.folders import cache_root
from tests.store.faults import faulty_proxy
from tests.support import alive, eventually

HEARTBEAT_SECONDS = 10
SHORT_TIMEOUT = f"--heartbeat-timeout={HEARTBEAT_SECONDS}"


def program_of(worker):
    """A worker's `pid` is that of its supervisor."""
    (program,) = psutil.Process(worker.pid).children()
    return program


def test_a_worker_killed_while_it_compiles(rig, recipe, blocker):
    doomed = rig.worker("doomed")
    (row,) = rig.submit(recipe, SHORT_TIMEOUT)
    blocker.wait_for_compiler()
    started = psutil.Process(doomed.pid).children(recursive=True)
    assert "nvcc" in [each.name() for each in started]
    doomed.stop(signal.SIGKILL)
    eventually(lambda: not any(map(alive, started)), patience=60)
    blocker.release()
    heir = rig.worker("heir")
    assert rig.published(row["filename"]).origin.effort.misses == 0
    assert "attempt 2" in heir.log.read_text()


def test_a_worker_killed_while_it_uploads(rig, recipe):
    uploading, killed = threading.Event(), threading.Event()

    def rule(method, path):
        """The wheel has arrived, and its metadata and record never do."""
        if method == "PUT" and path.endswith(".whl.metadata"):
            uploading.set()
            killed.wait()
            return "down"
        return None

    with faulty_proxy(rig.farm.variables["AWS_ENDPOINT_URL"]) as proxy:
        proxy.rule = rule
        doomed = rig.worker("doomed", env={"AWS_ENDPOINT_URL_S3": proxy.url})
        (row,) = rig.submit(recipe, SHORT_TIMEOUT)
        assert uploading.wait(300)
        started = psutil.Process(doomed.pid).children(recursive=True)
        doomed.stop(signal.SIGKILL)
        eventually(lambda: not any(map(alive, started)), patience=60)
        killed.set()
    assert not rig.store.record(row["filename"])
    rig.worker("heir")
    rig.published(row["filename"])


def test_temporal_restarts(rig, recipe, blocker):
    worker = rig.worker("only")
    (row,) = rig.submit(recipe, SHORT_TIMEOUT)
    blocker.wait_for_compiler()
    rig.farm.temporal.stop(signal.SIGKILL)
    blocker.release()
    eventually(lambda: not program_of(worker).children())  # it ends with nobody to tell
    rig.farm.temporal.start()
    rig.published(row["filename"])


def test_an_outage_of_s3_costs_one_attempt_however_long_it_lasts(rig, recipe, blocker):
    # boto3's own retries would only put off the failure.
    worker = rig.worker("only", env={"AWS_MAX_ATTEMPTS": "1"})
    (row,) = rig.submit(recipe, SHORT_TIMEOUT)
    blocker.wait_for_compiler()
    rig.farm.minio.stop(signal.SIGKILL)
    try:
        blocker.release()
        eventually(lambda: "failed: " in worker.log.read_text())
        # By now a task that had ended, or had stopped its heartbeats, would have been tried again.
        time.sleep(HEARTBEAT_SECONDS + 5)
        assert "attempt 2" not in worker.log.read_text()
    finally:
        rig.farm.minio.start()
    rig.published(row["filename"])
    assert "attempt 3" not in worker.log.read_text()


def test_a_workers_disk_fills_up(rig, recipe, blocker):
    (work := cache_root() / "work").mkdir(parents=True, exist_ok=True)
    small_disk = [find_sandbox().program, "--dev-bind", "/", "/", "--size", str(32 << 20), "--tmpfs", work]
    cramped = rig.worker("cramped", under=[*small_disk, "--die-with-parent"])
    (row,) = rig.submit(recipe)
    blocker.wait_for_compiler()
    filler = f"/proc/{program_of(cramped).children()[-1].pid}/root{work}/filler"
    with pytest.raises(OSError, match="No space left"):
        Path(filler).write_bytes(bytes(32 << 20))
    blocker.release()
    eventually(lambda: any("disk" in (each["paused"] or "") for each in rig.status()["workers"]))
    rig.worker("roomy")
    rig.published(row["filename"])
