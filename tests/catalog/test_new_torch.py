"""A torch that the facts do not know is read from its own wheels, and `up` follows pip."""

import socket
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from farm import planning, up
from farm.catalog import Build, Host, Selection, find_recipe, load_recipe
from farm.catalog.obstacles import nearest_working
from farm.cluster.orders import build_of, orders_for
from farm.combos import FALLBACK, Machine, Minor, Runtime, facts, parse_archs, parse_python
from farm.errors import FarmError
from farm.fetch import conda, torch_files, torch_listing
from farm.fetch.torch_releases import read_build
from farm.install import building
from farm.install.request import InstallRequest, Variants
from farm.store import open_store
from farm.system import processors
from farm.system.probe import Interpreter
from farm.toolchain import downloaded
from tests.catalog.torch_index import add_torch, facts_without, only_index
from tests.client.helpers import H100
from tests.support import TINY, copy_tiny, edit, served, wheelfarm

NEW = Minor(2, 40)
NO_TORCH = H100 | {"torch": None, "torch_cuda": None, "cxx11_abi": None}


def start_anew():
    """Forget what this process has read, as a new one would have."""
    facts._READ_BUILDS.clear()
    facts.WHY_UNREAD.clear()
    nearest_working.cache_clear()
    torch_listing._answer_of.cache_clear()


@pytest.fixture
def index(tmp_path, monkeypatch):
    """It has torch 2.40, which comes with a CUDA, a Python and a GPU that the facts do not know either."""
    folder = tmp_path / "index"
    add_torch(folder, "2.11.0", "13.0", ["310", "312"])
    add_torch(folder, "2.40.0", "13.8", ["312", "320", "320t"], gpus="sm_80 sm_90 sm_130")
    add_torch(folder, "2.40.1", "13.8", ["312"])
    add_torch(folder, "2.41.0rc1", "13.8")
    with served(folder) as url:
        for name, value in only_index(url, tmp_path / "cache").items():
            monkeypatch.setenv(name, value)
        yield folder
    start_anew()


@pytest.fixture
def go_offline(monkeypatch):
    def refuse(*_arguments, **_settings):
        raise ConnectionRefusedError("offline")

    return lambda: monkeypatch.setattr(socket, "getaddrinfo", refuse)


def plan(recipe=TINY, **axes):
    selection = Selection(**{axis: (value,) for axis, value in axes.items()})
    return planning.plan([load_recipe(recipe)], selection, None)


def test_a_new_release_is_planned_with_what_its_first_wheels_say(index):
    (item,) = plan(torch=NEW)
    assert item.build.filename == "tiny-1.0+cu138sm90.torch2.40-cp312-cp312-manylinux_2_28_x86_64.whl"
    assert "read from torch itself: torch-2.40.0-cp312" in item.reason
    read = item.build.combination.torch_build
    assert (read.requirement, read.gcc, read.cxx_std, read.cxx11_abi) == ("torch===2.40.0", 14, 23, True)
    assert item.build.combination.has_managed_toolchain


@pytest.mark.parametrize(
    ("axes", "told"),
    [
        ({"python": parse_python("3.20t")}, "not in the store"),
        ({"archs": parse_archs("sm130")}, "not in the store"),
        ({"python": Minor(3, 11)}, "no build for Python 3.11"),
        ({"archs": parse_archs("sm75")}, "no GPU older than sm80"),
        ({"platform": "aarch64"}, "has no torch 2.40 for aarch64"),
        ({"runtime": Runtime.cuda("13.0")}, "not found for CUDA 13.0, only for 13.8"),
        ({"torch": Minor(2, 41)}, "The package index has no torch 2.41 for x86_64. Its newest is 2.40.1."),
    ],
)
def test_what_was_read_decides_what_can_be_built(index, axes, told):
    (item,) = plan(**{"torch": NEW} | axes)
    assert told in item.reason


@pytest.mark.parametrize(("torch", "cuda"), [("2.40", "14.0"), ("2.40", "13.0"), ("2.16", "13.8")])
def test_a_build_for_another_cuda_is_read_from_pytorchs_index(index, torch, cuda):
    runtime = Runtime.cuda(cuda)
    add_torch(index / "pytorch" / str(runtime), f"{torch}.0+{runtime}", cuda)
    (item,) = plan(torch=Minor.of(torch), runtime=runtime)
    assert item.status == "missing"
    assert item.build.combination.torch_build.requirement == f"torch=={torch}.0+{runtime}"


def test_a_row_may_name_a_new_release(index, tmp_path):
    recipe = copy_tiny(tmp_path)
    edit(recipe / "recipe.toml", 'cuda = "13.0"\ntorch = "2.11"', 'cuda = "13.8"\ntorch = "2.40"')
    assert [item.status for item in plan(recipe)] == ["missing"]


def test_the_catalogue_builds_for_a_new_release_as_for_the_one_before(index):
    planned = planning.plan(
        [find_recipe("rotary-emb")], Selection(torch=(NEW,), python=(Minor(3, 12),)), None
    )
    assert [str(item.build.wheel.tag) for item in planned] == [
        f"cu138{arch}.torch2.40" for arch in ("sm80", "sm90", "sm100", "sm120")
    ]


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda index: add_torch(index, "2.42.0", None), "not a build for CUDA"),
        (lambda index: add_torch(index, "2.42.0", "13.8", without="torch/lib/libc10.so"), "has no torch/lib"),
    ],
)
def test_a_wheel_that_cannot_be_read_is_refused_with_the_cause(index, spoil, told):
    spoil(index)
    (item,) = plan(torch=Minor(2, 42))
    assert (item.status, told in item.reason) == ("refused", True)


def test_a_wheel_that_is_no_archive_is_refused(index):
    next(index.glob("torch/torch-2.40.0-cp312-*")).write_text("<html>Sign in</html>")
    assert "Could not read torch-2.40.0-cp312" in plan(torch=NEW)[0].reason


def test_what_was_read_once_serves_offline_and_the_rest_is_refused(index, go_offline):
    (online,) = plan(torch=NEW)
    start_anew()
    go_offline()
    assert plan(torch=NEW)[0].reason == online.reason
    assert "Could not list the files of torch" in plan(torch=Minor(2, 41))[0].reason


@pytest.mark.parametrize(
    "axes", [{}, {"torch": Minor(2, 16)}, {"torch": Minor(1, 9)}, {"runtime": Runtime.cuda("12.4")}]
)
def test_a_plan_that_names_no_new_torch_asks_no_index(index, axes):
    plan(**axes)
    assert torch_listing._answer_of.cache_info().misses == 0


def test_a_worker_reads_the_torch_of_an_order_itself(index, tmp_path, go_offline):
    (item,) = plan(torch=NEW)
    store = open_store(str(tmp_path / "store"))
    (order,) = orders_for([item.build], store, 60)
    start_anew()
    (tmp_path / "first").mkdir()
    assert build_of(order, store, tmp_path / "first").filename == item.build.filename

    start_anew()
    go_offline()
    next(tmp_path.glob("cache/wheelfarm/torches/*")).write_text("{")
    (tmp_path / "second").mkdir()
    with pytest.raises(FarmError, match=r"facts lack torch 2\.40"):
        build_of(order, store, tmp_path / "second")


def test_install_builds_for_a_new_release_with_the_managed_toolchain(index):
    machine = Machine(**H100 | {"torch": "2.40.1+cu138", "torch_cuda": "13.8"})
    build = building.choose(InstallRequest(Requirement("rotary-emb")), None, machine, Variants(), None)
    assert (build.host, str(build.wheel.tag)) == (None, "cu138sm90.torch2.40")


def test_a_hosts_own_torch_is_asked_for_its_cxx_standard(tmp_path):
    (tmp_path / "torch/utils").mkdir(parents=True)
    (tmp_path / "torch/utils/cpp_extension.py").write_text("flags = ['-fPIC', '-std=c++20']")
    assert torch_files.installed_cxx_standard(tmp_path) == 20
    recipe = load_recipe(TINY)

    def source(torch):
        host = Host(Machine(**H100 | {"torch": torch}), 13)
        return Build(recipe, recipe.release[0], FALLBACK, host=host).torch_facts_source

    assert source("2.11.0+cu130") is None
    assert source("2.11.0a0+eb65b36") == "the installed torch 2.11.0a0+eb65b36"


@pytest.fixture
def up_chooses(monkeypatch, tmp_path):
    """What `up` builds for on a machine with these facts, and what it says."""

    def choose(machine=None, **axes):
        folders = dict.fromkeys(["include", "prefix", "base_prefix"], tmp_path)
        interpreter = Interpreter(machine=Machine(**NO_TORCH | (machine or {})), **folders)
        monkeypatch.setattr(up, "probe", lambda _python: interpreter)
        said = []
        chosen = up.selection_for_this_machine(Selection(**axes), said.append)
        return f"{chosen.torch[0]} {chosen.runtime[0]} {chosen.python[0]} {chosen.platform[0]}", "".join(said)

    return choose


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({}, "2.40 cu138 3.12 x86_64"),
        ({"python": "3.10.4"}, "2.11 cu130 3.10 x86_64"),
        ({"python": "3.20t"}, "2.40 cu138 3.20t x86_64"),
        ({"machine": "aarch64"}, "2.13 cu130 3.12 aarch64"),
        ({"torch": "2.11.0+cpu"}, "2.40 cu138 3.12 x86_64"),
    ],
)
def test_up_builds_for_the_torch_that_pip_would_install(index, up_chooses, machine, expected):
    add_torch(index, "2.13.0", "13.0", processor="aarch64")
    chosen, said = up_chooses(machine)
    assert (chosen, "which pip would install" in said) == (expected, True)


@pytest.mark.parametrize("variable", ["PIP_CONSTRAINT", "UV_CONSTRAINT"])
def test_up_keeps_to_the_users_constraints(index, up_chooses, tmp_path, monkeypatch, variable):
    (tmp_path / "constraints.txt").write_text("torchvision<1\r\nTorch <2.20  # for now\r\n")
    monkeypatch.setenv(variable, str(tmp_path / "constraints.txt"))
    assert up_chooses()[0] == "2.11 cu130 3.12 x86_64"


def test_up_takes_an_older_torch_for_a_gpu_that_pips_has_dropped(index, up_chooses):
    chosen, said = up_chooses({"gpus": ["V100"]})
    assert (chosen, "serves this GPU" in said) == ("2.14 cu126 3.12 x86_64", True)


def test_up_builds_for_an_installed_release_that_is_newer_than_the_facts(index, up_chooses):
    assert up_chooses({"torch": "2.40.0+cu138", "torch_cuda": "13.8"}) == ("2.40 cu138 3.12 x86_64", "")


def test_offline_up_takes_the_newest_torch_that_has_the_python(index, up_chooses, go_offline):
    go_offline()
    chosen, said = up_chooses({"python": "3.10.4"})
    assert (chosen, "does not answer" in said) == ("2.14 cu130 3.10 x86_64", True)
    assert up_chooses()[0].startswith(f"{max(facts.RELEASES)} ")


@pytest.mark.slow
@pytest.mark.parametrize(("torch", "processor"), [("2.16", "x86_64"), ("2.16", "aarch64"), ("2.5", "x86_64")])
def test_the_real_wheels_say_what_the_facts_say(torch, processor, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    read = read_build(Minor.of(torch), None, processor)
    row = next(build for build in facts.builds_of(read.torch, processor) if build.is_default)
    # Before 2.6, a wheel's tag claims an older glibc than it needs.
    glibc = row.glibc if read.torch < Minor(2, 6) else read.glibc
    assert replace(read, read_from="", gpus=(), glibc=glibc) == row


@pytest.mark.slow
def test_a_cuda_that_conda_forge_lacks_gets_the_newest_nvcc_before_it():
    packages = conda.solve(downloaded.nvcc_specs(Minor(13, 9)), processors.native())
    (nvcc,) = [
        Minor.of(package.split("/cuda-nvcc-")[1]) for package in packages if "/cuda-nvcc-13" in package
    ]
    assert Minor(13, 2) <= nvcc
    assert downloaded.may_compile_for(nvcc, Minor(13, 9))
    assert not downloaded.may_compile_for(Minor(13, 0), Minor(13, 2))


@pytest.mark.slow
def test_a_release_deleted_from_the_facts_is_planned_as_before(tmp_path):
    options = (
        "plan",
        "rotary-emb",
        "--torch",
        "2.16.0+cu132",
        "--python",
        "3.12,3.15t",
        "--store",
        tmp_path / "s",
    )
    *builds, totals = wheelfarm(*options).stdout.splitlines()
    *same_builds, note, same_totals = wheelfarm(
        *options, env=facts_without("2.16", tmp_path)
    ).stdout.splitlines()
    assert (same_builds, same_totals) == (builds, totals)
    assert note.startswith("The facts of torch 2.16 were read from torch itself: torch-2.16.0-")
