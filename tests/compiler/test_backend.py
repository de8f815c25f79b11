"""Scripts like apex's, which take switches and compare nvcc with torch."""

from dataclasses import replace
from zipfile import ZipFile

import pytest

from farm.combos import FALLBACK, Minor, Runtime
from farm.compiler.backend import run_backend
from farm.compiler.workspace import Workspace
from farm.fetch.bubblewrap import find_sandbox
from farm.system.folders import work_folder
from farm.toolchain import managed
from tests.compiler.bench import tiny_build

TAKES_A_SWITCH = """
import sys
from setuptools import setup

modules = []
if "--cuda_ext" in sys.argv:
    sys.argv.remove("--cuda_ext")
    modules.append("kernels")
setup(name="tiny", version="1.0", py_modules=modules)
"""
COMPARES_VERSIONS = """
import torch
from setuptools import setup

assert torch.version.cuda == "13.2", f"nvcc is 13.2, and torch was built with {torch.version.cuda}"
setup(name="tiny", version="1.0", py_modules=["kernels"])
"""


def files_built_by(script, build, toolchain):
    with work_folder() as work, (work / "log").open("wb", buffering=0) as log:
        workspace = Workspace(work / "build", toolchain, find_sandbox())
        workspace.create()
        workspace.source.mkdir()
        (workspace.source / "setup.py").write_text(script)
        (workspace.source / "kernels.py").touch()
        wheel = run_backend(build, workspace, log, lambda finished: None)
        assert wheel, (work / "log").read_text()
        with ZipFile(wheel) as archive:
            return archive.namelist()


@pytest.mark.parametrize("setuptools", ["63.4.3", "64.0.3"])
def test_build_options_reach_the_script_under_an_old_setuptools(toolchain, setuptools):
    """Ubuntu 22.04 has 59.6, and a host toolchain uses the one that is installed."""
    build = tiny_build()
    build = replace(build, release=build.release.model_copy(update={"build_options": ("--cuda_ext",)}))
    requirements = [f"setuptools=={setuptools}", "wheel==0.37.1"]
    python = managed.environment(replace(FALLBACK, python=Minor(3, 10)), requirements, with_torch=False)
    assert "kernels.py" in files_built_by(TAKES_A_SWITCH, build, replace(toolchain, environment=python))


def test_a_torch_that_stands_in_reports_the_cuda_of_nvcc(toolchain):
    build = replace(tiny_build(torch=Minor(2, 16), runtime=Runtime.cuda("13.2")), stand_in=True)
    with_another_nvcc = replace(toolchain, compilers=managed.compilers(build.combination.torch_build))
    assert "kernels.py" in files_built_by(COMPARES_VERSIONS, build, with_another_nvcc)
    # The record must still tell the truth.
    assert "cu130 build stood in for its cu132 build" in with_another_nvcc.describe()["stand-in"]
