"""On an H100, offline, with the machine's own nvcc and torch. Installs go into throw-away environments."""

import os
import shlex
import subprocess
import sys

import pytest

from farm.store import open_store
from farm.system.probe import find_python, probe
from tests.client.helpers import Venv
from tests.support import TINY, wheelfarm_json

pytestmark = pytest.mark.gpu

TRIPLE = """
import torch, tiny
values = torch.arange(4.0, device="cuda")
tiny.times(values.data_ptr(), len(values), 3)
print(values.tolist())
"""


@pytest.fixture(scope="module")
def python():
    """The one that has torch, which need not be the one that runs pytest."""
    return find_python(os.environ.get("GPU_PYTHON", sys.executable))


@pytest.fixture(scope="module")
def store(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "store"
    wheelfarm_json(
        "build",
        TINY,
        "--toolchain",
        "host",
        "--python",
        python,
        "--arch",
        "sm80,sm90,sm120",
        "--store",
        folder,
    )
    return folder


@pytest.fixture
def env(python, tmp_path):
    """If that Python is itself a venv's, system site packages alone would not reach its torch."""
    return Venv.make(tmp_path / "env", python, sees=[probe(python).site], options=["--system-site-packages"])


@pytest.fixture
def index(serve, store):
    return serve(store=open_store(str(store)))


def about_tiny(ran):
    """The machine's other packages are not ours to judge."""
    return [finding for finding in ran.json["findings"] if finding["package"] in ("tiny", "torch")]


def test_install_picks_sm90_over_sm80_and_the_kernels_run(cli, env, index):
    ran = cli("install", "tiny", "--index", index, "--python", env.python, "--json")
    assert ran.status == 0, ran.out + ran.err
    assert (set(ran.json["facts"]["gpus"]), bool(ran.json["facts"]["driver"])) == ({"sm90"}, True)
    assert "sm90." in ran.filenames[0]
    assert env.run(TRIPLE) == "[0.0, 3.0, 6.0, 9.0]"
    assert about_tiny(cli("doctor", "--python", env.python, "--json")) == []


def test_doctor_catches_an_sm120_wheel_and_its_command_mends_it(cli, env, index, store, tmp_path):
    env.unpack(next(store.rglob("*sm120*.whl")))
    ran = cli("doctor", "--python", env.python, "--index", index, "--json")
    (finding,) = about_tiny(ran)
    assert (ran.status, finding["kind"]) == (1, "wrong-gpu")
    assert "is for sm120, but that code does not run on this machine's sm90" in finding["cause"]

    failed = subprocess.run([env.python, "-c", TRIPLE], capture_output=True)
    (tmp_path / "log").write_bytes(failed.stderr)
    assert cli("doctor", "--log", tmp_path / "log", "--json").kinds == ["wrong-gpu"]

    assert cli(*shlex.split(finding["command"])[1:]).status == 0
    assert env.run(TRIPLE) == "[0.0, 3.0, 6.0, 9.0]"


def test_the_gpu_is_seen_without_torch(cli, python, tmp_path):
    ran = cli("doctor", "--python", Venv.make(tmp_path / "empty", python).python, "--json")
    assert (ran.kinds, set(ran.json["facts"]["gpus"])) == (["no-torch"], {"sm90"})
