"""`new` writes a recipe that `build` takes as it is."""

import shutil
import tomllib

import pytest

from tests.support import PLAIN, TINY, build, commit, edit, git, wheelfarm, wheelfarm_json

ASKS_FOR_THE_GPU = """import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
setup(
    name="ops",
    version="1",
    packages=["ops"],
    ext_modules=[CUDAExtension("ops._kernels", ["kernel.cu"])],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
"""
LOADS_A_LIBRARY = 'import torch\ntorch.ops.load_library(__path__[0] + "/_kernels.so")\n'


@pytest.fixture
def upstream(toolchain, tmp_path):
    return shutil.copytree(TINY.with_name("switched"), tmp_path / "upstream")


def committed(upstream):
    git(upstream, "init", "--quiet")
    commit(upstream)
    return ["new", upstream.as_uri(), "--folder", upstream.with_name("recipe")]


def new(upstream, **settings):
    """The recipe, its release, and what is left to do."""
    todo = wheelfarm_json(*committed(upstream), **settings)["todo"]
    recipe = tomllib.loads((upstream.with_name("recipe") / "recipe.toml").read_text())
    return recipe, recipe["release"][0], todo


def test_two_switches_with_odd_values_are_found_and_the_recipe_builds(upstream, tmp_path):
    recipe, release, todo = new(upstream)
    assert todo == []
    assert (recipe["name"], recipe["license"], release["version"]) == ("switched", "MIT", "2.5")
    assert release["env"] == {"SWITCHED_FROM_SOURCE": "yes", "SWITCHED_DEVICE": "nvidia"}
    assert (release["modules"], release["drop_requires"]) == (["switched._C"], ["torch"])
    assert {cost["files"]: cost["count"] for cost in release["cost"]} == {"*.c": 1, "*.cu": 1}
    assert build(tmp_path / "recipe", tmp_path / "store")[0].name.startswith("switched-2.5+cu130sm90")


def test_a_script_that_calls_nvcc_itself_is_seen_to_have_kernels(toolchain, tmp_path):
    _, release, _ = new(shutil.copytree(PLAIN / "source", tmp_path / "upstream"))
    assert (release["modules"], release["cost"][0]["count"]) == (["plain"], 2)


@pytest.mark.parametrize(
    ("kernel", "cause"), [(None, "it has no .cu file"), ("other.cu", "names 'kernel.cu', which it lacks")]
)
def test_a_source_without_its_kernels_is_refused_with_that_cause(upstream, tmp_path, kernel, cause):
    (upstream / "kernel.cu").rename(upstream / kernel if kernel else tmp_path / "gone")
    edit(upstream / "setup.py", 'os.getenv("SWITCHED_DEVICE") == "nvidia"', "True")
    edit(upstream / "setup.py", '"bdist_wheel": DownloadFirst, ', "")
    refused = wheelfarm(*committed(upstream), status=2).stderr
    assert "holds no kernels" in refused
    assert cause in refused
    assert not (tmp_path / "recipe").exists()


def test_the_script_runs_in_the_sandbox_or_not_at_all_and_its_failure_is_in_the_draft(upstream, tmp_path):
    marker = tmp_path / "marker"
    (upstream / "setup.py").write_text(f"open({str(marker)!r}, 'w')\n")
    _, _, todo = new(upstream)
    assert "does not build yet. setup.py fails: FileNotFoundError" in todo[0]

    options = ["new", upstream.as_uri(), "--folder", tmp_path / "read"]
    assert "only read" in wheelfarm(*options, env={"WHEELFARM_SANDBOX": "off"}).stderr
    assert not marker.exists()


@pytest.mark.long
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"{LOADS_A_LIBRARY}import einops\n", {"requires": ["einops"]}),
        (f"{LOADS_A_LIBRARY}torch.cuda.init()\n", {"package_needs_gpu": True}),
    ],
    ids=["an undeclared import", "a GPU at import"],
)
def test_a_library_whose_script_asks_for_the_gpu_builds(upstream, tmp_path, code, expected):
    (upstream / "setup.py").write_text(ASKS_FOR_THE_GPU)
    (upstream / "switched").rename(upstream / "ops")
    (upstream / "ops/__init__.py").write_text(code)
    _, release, _ = new(upstream)
    assert release.items() >= (expected | {"assume_gpu": True, "modules": ["ops"]}).items()
    build(tmp_path / "recipe", tmp_path / "store")


@pytest.mark.long
def test_a_cmake_project_gets_its_option_its_tool_and_the_drivers_library(toolchain, tmp_path):
    upstream = shutil.copytree(TINY.with_name("cmake"), tmp_path / "upstream")
    (upstream / "kernels").mkdir()
    shutil.copy(TINY.with_name("switched") / "kernel.cu", upstream / "kernels")
    _, release, _ = new(upstream)
    assert (release["build_options"], release["build_requires"]) == (["--cuda_ext"], ["cmake"])
    assert (release["modules"], release["system_libraries"]) == (["core"], ["libcuda.so.1"])
    build(tmp_path / "recipe", tmp_path / "store")
