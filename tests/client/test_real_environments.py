"""Real torch and really compiled wheels, put together wrongly."""

import shlex
import subprocess
from dataclasses import replace

import pytest

from farm.catalog import expand, find_recipe
from farm.combos import FALLBACK, Minor
from farm.compiler import source
from farm.store import open_store
from farm.system.probe import examine
from farm.toolchain import managed
from tests.client.helpers import Venv
from tests.support import TINY


@pytest.fixture
def index(serve, tiny_store, tiny_wheel, tiny_sm80_wheel):
    return serve(store=open_store(str(tiny_store)))


@pytest.fixture
def doctor(cli, program):
    program("nvcc", "exit 1")
    return lambda env, *options: cli("doctor", "--python", env.python, "--arch", "H100", "--json", *options)


def test_the_wrong_architecture_is_read_from_the_binary_and_the_command_mends_it(
    cli, doctor, real, index, tiny_sm80_wheel
):
    real.unpack(tiny_sm80_wheel)
    (finding,) = doctor(real, "--index", index).json["findings"]
    assert finding["cause"].endswith(".so) is for sm80, but that code does not run on this machine's sm90.")
    mended = cli(*shlex.split(finding["command"])[1:])
    assert (mended.status, "tiny==1.0+cu130sm90.torch2.11" in mended.out) == (0, True)
    after = doctor(real)
    assert (after.status, after.json["examined"]) == (0, ["tiny 1.0+cu130sm90.torch2.11"])


def test_a_module_may_start_cuda_as_it_is_imported(toolchain, tmp_path):
    """As TransformerEngine does where there is a GPU. torch asks this before it starts CUDA."""
    (tmp_path / "eager.py").write_text("import torch\nassert not torch.cuda._is_in_bad_fork()\n")
    env = toolchain.environment
    found = examine(
        env.python, {"eager": None, "absent": None}, env=env.variables | {"PYTHONPATH": str(tmp_path)}
    )
    assert (list(found.failures), "sm_90" in found.machine.torch_archs) == (["absent"], True)


def test_a_wheel_of_ours_under_another_torch(doctor, tmp_path, tiny_wheel):
    newer = managed.environment(replace(FALLBACK, torch=Minor(2, 13)))
    env = Venv.make(tmp_path / "newer", newer.python, sees=[newer.facts.site])
    env.unpack(tiny_wheel)
    ran = doctor(env)
    assert ran.kinds == ["wrong-torch"]
    assert "torch 2.13" in ran.json["findings"][0]["cause"]


def test_a_python_only_build_of_the_real_flash_attn(doctor, real, toolchain, tmp_path):
    source.prepare(expand(find_recipe("flash-attn==2.8.3"))[0], tmp_path / "source")
    switches = {"FLASH_ATTENTION_FORCE_BUILD": "TRUE", "FLASH_ATTENTION_SKIP_CUDA_BUILD": "TRUE"}
    subprocess.run(
        [real.python, "-c", "from setuptools import build_meta; build_meta.build_wheel('dist')"],
        cwd=tmp_path / "source",
        env=toolchain.environment.variables | switches,
        check=True,
    )
    real.unpack(next((tmp_path / "source/dist").glob("*.whl")))
    ran = doctor(real)
    assert (ran.kinds, "lacks flash_attn_2_cuda" in ran.out) == (["no-kernels"], True)


def test_nothing_is_compiled_until_asked_and_then_with_the_managed_toolchain(cli, real, index, tmp_path):
    words = [
        "install",
        TINY,
        "--index",
        index,
        "--python",
        real.python,
        "--arch",
        "sm120",
        "--store",
        tmp_path / "s",
    ]
    assert "Add --build" in cli(*words).err
    assert not (tmp_path / "s").exists()
    ran = cli(*words, "--build", "--variant", "by2", "--json")
    assert (ran.status, ran.json["wheels"][0]["pin"]) == (0, "tiny==1.0+cu130sm120.torch2.11.by2")
    assert open_store(str(tmp_path / "s")).record(ran.filenames[0]).origin.toolchain["kind"] == "managed"


def test_a_containers_torch_gets_a_build_under_a_tag_of_its_own(
    cli, real, toolchain, as_host, monkeypatch, tmp_path
):
    torch = toolchain.environment.facts.site / "torch"
    (real.site / "torch").mkdir()
    for entry in set(torch.iterdir()) - {torch / "version.py", torch / "__pycache__"}:
        (real.site / "torch" / entry.name).symlink_to(entry)
    (real.site / "nvidia").symlink_to(torch.with_name("nvidia"))
    described = (torch / "version.py").read_text().replace("2.11.0+cu130", "2.11.0a0+eb65b36")
    (real.site / "torch/version.py").write_text(described)
    for name, value in as_host.items():
        monkeypatch.setenv(name, value)
    ran = cli(
        "install",
        TINY,
        "--build",
        "--python",
        real.python,
        "--arch",
        "sm90",
        "--store",
        tmp_path / "s",
        "--json",
    )
    assert ran.status == 0, ran.err
    assert ran.json["wheels"][0]["pin"].startswith("tiny==1.0+cu130sm90.torch2.11.local")
