"""The settings of the recipes that build from git, tried without their repositories."""

import shutil
import subprocess
from dataclasses import replace
from zipfile import ZipFile

import pytest

from farm.binaries.elf import SharedLibrary
from farm.catalog import Selection, Source, expand, find_recipe
from farm.catalog.model import Assertion
from farm.combos import Minor, Runtime, parse_archs
from farm.compiler.source import apply_patch
from farm.fetch import download
from farm.gate import contents
from farm.pipeline import BuildSettings, build_wheel
from farm.store import open_store
from tests.support import TINY, stored_wheel

LAYERS = TINY.with_name("layers")
CATCHES = Assertion(code="import layers; assert layers.catch_from_core() == 'from the core'", reason="Lost.")
PYTHON_FILES_OF_2_9 = "953147ed4c490e54c9884bb0d876a1341f05c5c5b7d304bf61f4740f6faee5af"


@pytest.mark.long
@pytest.mark.parametrize(
    ("version", "cuda", "torch", "python", "archs"),
    [
        ("1.6.0", "11.8", "2.0", "3.10", "sm80"),
        ("1.10.0", "12.1", "2.1", "3.10", "sm90"),
        ("2.9.0", "13.0", "2.11", "3.12", "sm103+sm121"),
    ],
)
def test_each_transformer_engines_settings_build_a_project_with_its_needs(
    tmp_path, version, cuda, torch, python, archs
):
    axes = [(Runtime.cuda(cuda),), (Minor.of(torch),), (Minor.of(python),), (parse_archs(archs),)]
    (build,) = expand(find_recipe(f"transformer-engine=={version}"), Selection(*axes, stand_in=True))
    ours = {
        "source": Source(path=str(LAYERS)),
        "patches": (),
        "modules": ("layers",),
        "assertion": (CATCHES,),
    }
    release = build.release.model_copy(update=ours)
    build = replace(build, release=release, recipe=build.recipe.model_copy(update={"release": (release,)}))

    build_wheel(build, open_store(str(tmp_path / "store")), BuildSettings(jobs=1))

    contents.unpack(stored_wheel(tmp_path / "store", build.filename), tmp_path / "wheel")
    (binding,) = (tmp_path / "wheel").glob("layers.*.so")
    assert "libstdc++.so.6" in SharedLibrary(binding).needed
    # Its own copy of the runtime must not take the place of torch's.
    exported = subprocess.check_output(
        ["nm", "-D", "--defined-only", tmp_path / "wheel/libcore.so"], text=True
    )
    assert "core_fail" in exported
    assert "__cxa_throw" not in exported


def test_the_patched_2_9_finds_nvrtc_and_its_headers_without_a_toolkit(toolchain, tmp_path):
    """PyPI's 2.9.0 has the Python files of that commit. An empty library stands in for the core."""
    recipe, site = find_recipe("transformer-engine==2.9.0"), tmp_path / "site"
    with ZipFile(download.from_index("transformer-engine", PYTHON_FILES_OF_2_9)) as wheel:
        wheel.extractall(site)
    shutil.copytree(
        site / "transformer_engine-2.9.0.dist-info", site / "transformer_engine_cu13-2.9.0.dist-info"
    )
    package = site / "transformer_engine"
    (package / "__init__.py").write_text("")
    core = [toolchain.compilers.cc, "-shared", "-xc", "/dev/null", "-o", package / "libtransformer_engine.so"]
    subprocess.run(core, check=True)
    (assertion,) = [each for each in recipe.release[0].assertion if "NVRTC" in each.reason]

    def holds(**variables):
        command = [toolchain.environment.python, "-c", assertion.code]
        finished = subprocess.run(command, cwd=site, env=toolchain.environment.variables | variables)
        return finished.returncode == 0

    for patch in recipe.release[0].patches:
        apply_patch(recipe.folder / patch, site)
    assert holds()
    assert not holds(NVTE_CUDA_INCLUDE_DIR=str(tmp_path))
