"""A farm whose parts are each a host of their own, with links that fail and clocks that are wrong.

The workers share this machine's toolchains, since their network leads to no package index.
"""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import httpx
import pytest

from farm.cluster import services
from farm.cluster.local import LocalFarm
from farm.store import audit, board, open_store
from tests.cluster.conftest import Blocker, Rig
from tests.cluster.network import Network, delaying_relay
from tests.support import WHEELFARM, copy_plain, edit, eventually, running, wheelfarm, wheelfarm_json

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ip"), reason="Making hosts needs root, with iproute2 installed."
)

# S3 takes no request from a clock that is more than 15 minutes off.
CLOCKS = {"ahead": 600, "behind": -600}
WORKERS = (*CLOCKS, "distant")
DELAY_SECONDS = 0.05
SHORT_TIMEOUT = "--heartbeat-timeout=10"


@pytest.fixture
def with_clock(toolchain, tmp_path):
    """Gives the variables that move one program's date by that many seconds."""
    source, library = Path(__file__).with_name("wrong_clock.c"), tmp_path / "wrong_clock.so"
    subprocess.run([toolchain.compilers.cc, "-shared", "-fPIC", source, "-o", library], check=True)
    return lambda seconds: {"LD_PRELOAD": str(library), "CLOCK_OFFSET_SECONDS": str(seconds)}


class Machines:
    """Temporal, MinIO and the index. The test's own thread is on the operator's host."""

    def __init__(self, folder, stack, patch, with_clock):
        self._with_clock = with_clock
        self.network = Network(stack)
        self.hosts = {
            name: self.network.add_host(name) for name in ("temporal", "minio", "index", "operator", *WORKERS)
        }
        self._stack = stack
        self._temporal = f"{self.hosts['temporal'].address}:7233"
        self._minio = f"{self.hosts['minio'].address}:9000"
        temporal = self._start_server("temporal", services.temporal(folder, 7233))
        minio, variables = services.minio(folder, 9000, password="only-for-this-test")
        self._start_server("minio", minio)
        variables |= self._addresses(self._temporal, self._minio)
        variables |= {"WHEELFARM_STORE": f"s3://{services.BUCKET}/main", "no_proxy": "*"}
        self.farm = LocalFarm(folder, temporal, minio, variables, stack)
        for name in os.environ.keys() - self.farm.environment.keys():
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        with self.hosts["index"].entered():
            patch.setenv("WHEELFARM_HOST", self.hosts["index"].address)
            url = self.farm.add_index(8000)
        stack.enter_context(self.hosts["operator"].entered())
        self.web = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=120))
        self.store = open_store(variables["WHEELFARM_STORE"])
        self._rig = Rig(self.farm, folder, cli=None)
        self.workers = {}

    def _start_server(self, name, server):
        server.command = [str(word).replace("127.0.0.1", "0.0.0.0") for word in server.command]
        with self.hosts[name].entered():
            return self._stack.enter_context(server)

    @staticmethod
    def _addresses(temporal, minio):
        url = f"http://{minio}"
        return {"WHEELFARM_TEMPORAL": temporal, "AWS_ENDPOINT_URL": url, "AWS_ENDPOINT_URL_S3": url}

    def start_workers(self, *names):
        for name in names:
            host = self.hosts[name]
            if name in CLOCKS:
                env = self._with_clock(CLOCKS[name])
            else:
                relays = [delaying_relay(host, each, DELAY_SECONDS) for each in (self._temporal, self._minio)]
                env = self._addresses(*map(self._stack.enter_context, relays))
            with host.entered():
                self.workers[name] = self._rig.worker(name, env=env)

    def cut(self, name, *others):
        return self.network.cut(self.hosts[name], *(self.hosts[other] for other in others))

    def log(self, *names):
        return "".join(self.workers[name].log.read_text() for name in names or self.workers)

    def page(self):
        return self.web.get("api/v1/builds").raise_for_status().json()

    def worker_rows(self):
        page = self.page()
        return {row["name"]: row for row in [*page["workers"], *page["silent_workers"]]}

    def states(self):
        return {name: row["state"] for name, row in self.worker_rows().items()}

    def see_published_once(self, *filenames):
        """And that the builds page ends with nothing queued, running or failed."""
        eventually(lambda: all(map(self.store.record, filenames)))
        eventually(lambda: self.states() == dict.fromkeys(self.workers, "idle") and not self.page()["builds"])
        stored = [
            key.rpartition("/")[2] for key in self.store.objects.keys("wheels/") if key.endswith(".whl")
        ]
        listed = [entry.filename for entry in self.store.ledger().entries()]
        assert sorted(stored) == sorted(listed) == sorted(filenames)
        assert audit.audit(self.store).problems == []
        page = self.page()
        assert (page["failures"], page["totals"]["published_in_24_hours"]) == ([], len(filenames))
        for filename in filenames:
            age = time.time() - datetime.fromisoformat(self.store.record(filename).published).timestamp()
            assert -5 < age < 500


@pytest.fixture
def machines(plain_wheel, with_clock, tmp_path):
    """`plain_wheel` has fetched all that a worker needs."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        yield (machines := Machines(tmp_path, stack, patch, with_clock))
        for worker in machines.workers.values():
            worker.stop(signal.SIGKILL)
            print(worker.log.read_text())


def submit(*arguments):
    return [row["filename"] for row in wheelfarm_json("submit", *arguments, SHORT_TIMEOUT)["builds"]]


def test_a_worker_that_lost_temporal_gives_way_to_the_one_that_takes_over(machines, recipe, blocker):
    # With nothing to share or split, it is the final build that the blocker holds up.
    edit(recipe / "recipe.toml", 'torch_free = ["*.cu"]', "")
    edit(recipe / "recipe.toml", "seconds = 100", "seconds = 1")
    machines.start_workers("ahead")
    (filename,) = submit(recipe)
    blocker.wait_for_compiler()
    with machines.cut("ahead", "temporal"):
        machines.start_workers("behind", "distant")
        eventually(lambda: "final build started, attempt 2" in machines.log("behind", "distant"))
        eventually(lambda: sorted(machines.states().values()) == ["busy", "idle", "paused"], patience=80)
        assert machines.worker_rows()["ahead"]["paused"] == "it cannot reach Temporal"
        assert "since it cannot reach Temporal" in machines.web.get("builds/").text
        assert machines.page()["totals"]["slots"] == 2
        eventually(lambda: "stopped, since its heartbeats timed out" in machines.log("ahead"), patience=80)
        blocker.release()
        eventually(lambda: "final build done" in machines.log("behind", "distant"))
    machines.see_published_once(filename)


@pytest.mark.long
def test_a_worker_that_lost_the_store_hands_everything_back(machines, recipe, blocker, tmp_path):
    # As the only worker, it has all the workflows, among them the one that writes the queue for the page.
    machines.start_workers("ahead")
    (filename,) = submit(recipe)
    blocker.wait_for_compiler()
    with machines.cut("ahead", "minio"):
        machines.start_workers("behind", "distant")
        blocker.release()
        eventually(lambda: machines.states()["ahead"] == "silent", patience=board.SILENT_SECONDS + 30)
        eventually(lambda: machines.store.record(filename))
        eventually(lambda: not board.posted_queue(machines.store.objects).waiting)
        started = machines.log("ahead").count("started")
        later = wheelfarm_json("submit", copy_plain(tmp_path / "later"), "--wait")["builds"][0]["filename"]
        assert machines.log("ahead").count("started") == started
    machines.see_published_once(filename, later)


@pytest.mark.long
def test_each_host_is_cut_off_in_turn_while_two_wheels_share_their_kernels(machines, tmp_path):
    recipe = copy_plain(tmp_path)
    blocker = Blocker.after_the_compile(recipe, tmp_path)
    machines.start_workers(*WORKERS)
    command = [*WHEELFARM, "submit", recipe, "--python=3.12", "--arch=sm80,sm90", "--wait", SHORT_TIMEOUT]
    with running(command) as waiting:
        blocker.wait_for_compiler()
        filenames = [row["filename"] for row in eventually(lambda: machines.page()["builds"])]
        for name in (*WORKERS, "temporal", "operator"):
            with machines.cut(name):
                time.sleep(25)
        with machines.cut("minio"):
            blocker.release()
            time.sleep(board.SILENT_SECONDS + 30)
            # It must not pass off what it knew as news.
            assert machines.web.get("builds/", timeout=10).status_code == 503
        assert waiting.wait() == 0
    machines.see_published_once(*filenames)


@pytest.mark.long
def test_a_worker_whose_clock_is_too_wrong_for_the_store_is_told_so(machines, with_clock):
    machines.store.make()
    refused = wheelfarm("worker", "--gpus=none", env=with_clock(3600), status=1)
    assert "Set this machine's clock" in refused.stderr
