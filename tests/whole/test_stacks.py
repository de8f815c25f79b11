"""A stack of two small packages, from `build` through the gate to `install`."""

import shutil

import pytest

import index_server
from farm.store import open_store
from tests.client.helpers import Venv
from tests.store.wheels import make_wheel
from tests.support import ROOT, TINY, edit, renamed_plain, stored_wheel, wheelfarm, wheelfarm_json

STACK = """
name = "both"
summary = "Two extensions"
packages = ["{tiny}==1.0", "./plain == 1.0"]
assertion = [{{ code = "import tiny, plain; assert tiny is not plain", reason = "They are one module." }}]
matrix = [{{ cuda = "13.0", torch = "2.11", python = "3.12", arch = "sm90" }}]
"""


def write_stack(folder):
    renamed_plain(folder)
    (folder / "stack.toml").write_text(STACK.format(tiny=TINY))
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny_wheel):
    """The stack's folder, its store and its wheels."""
    stack = write_stack(tmp_path_factory.mktemp("stack"))
    store = stack / "store"
    wheelfarm("publish", tiny_wheel, "--recipe", TINY, "--store", store)
    assert "Build the stack first" in wheelfarm("stack", "verify", stack, "--store", store, status=1).stderr
    rows = wheelfarm_json("build", stack, "--store", store)["builds"]
    return stack, store, [stored_wheel(store, row["filename"]) for row in rows]


def test_the_gate_imports_the_set_in_one_process(built):
    stack, store, _ = built
    findings = wheelfarm_json("stack", "verify", stack, "--store", store)["findings"]
    assert findings[-1]["detail"] == "tiny, plain under torch 2.11.0+cu130; assertions that hold: 1"


def test_a_host_checks_the_stored_wheels_that_a_managed_toolchain_built(built, as_host):
    stack, store, _ = built
    host = ["--toolchain", "host", "--arch", "sm90"]
    findings = wheelfarm_json("stack", "verify", stack, *host, "--store", store, env=as_host)["findings"]
    assert findings[-1]["detail"].startswith("tiny, plain under torch 2.11.0+cu130")


def test_the_gate_refuses_a_set_that_is_incomplete_or_mixed(built, tiny_sm80_wheel, tmp_path):
    stack, _, (tiny, plain) = built

    def complaint(*wheels):
        return wheelfarm("stack", "verify", stack, *wheels, status=1).stdout

    assert "lacks tiny 1.0" in complaint(plain)
    assert "a wheel too many: tiny 1.0" in complaint(tiny, plain, tiny_sm80_wheel)
    (other := tmp_path / tiny.name.replace("cp312", "cp311")).symlink_to(tiny)
    assert "not all for one CUDA, torch and Python" in complaint(other, plain)


def test_the_gate_refuses_a_set_that_does_not_work_together(built, tmp_path):
    original, _, (tiny, plain) = built
    stack = shutil.copytree(original, tmp_path / "stack")
    edit(stack / "stack.toml", "is not plain", "is plain")
    assert "They are one module" in wheelfarm("stack", "verify", stack, tiny, plain, status=1).stdout
    demanding = make_wheel(tmp_path, plain.name.partition("-")[0], requires=("tiny>=2",))
    assert "requires tiny>=2" in wheelfarm("stack", "verify", stack, tiny, demanding, status=1).stdout


def test_install_takes_the_stacks_name(built, toolchain, tmp_path):
    (stack, store, _), environment = built, toolchain.environment
    venv = Venv.make(tmp_path / "env", environment.python, sees=[environment.facts.site])
    with index_server.running(open_store(str(store)), "127.0.0.1", 0) as url:
        done = wheelfarm("install", stack, "--index", url, "--python", venv.python, "--arch", "sm90")
    assert "and imported tiny, plain." in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("./plain == 1.0", "./plain", "needs its release"),
        ("./plain == 1.0", "./plain==2", "has no release '2'"),
        ("./plain == 1.0", f"{TINY}==1.0", "tiny is given twice"),
        ("./plain == 1.0", "megatron==1", "megatron is a stack"),
        ('"sm90"', '"sm70"', "stack.toml: in its matrix"),
    ],
)
def test_a_mistake_in_a_stack_is_named(tmp_path, old, new, message):
    edit(write_stack(tmp_path) / "stack.toml", old, new)
    done = wheelfarm("check", tmp_path, status=2)
    assert message in done.stdout


def test_the_catalogues_stack_is_planned_by_name():
    rows = wheelfarm_json("plan", "Megatron", "--arch", "A100")["builds"]
    assert [row["label"] for row in rows] == [
        f"{package} cp312 cu130sm80.torch2.11"
        for package in ("flash-attn 2.8.3", "transformer-engine-torch 2.12.0")
    ]


def test_a_stacks_folder_is_found_by_its_bare_name(tmp_path):
    (folder := tmp_path / "mine").mkdir()
    write_stack(folder)
    assert len(wheelfarm_json("plan", "mine", cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})["builds"]) == 2
