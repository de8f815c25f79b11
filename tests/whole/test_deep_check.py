"""What would fail after the compile fails before it. An index of the test's own joins the usual one."""

import io
import secrets
import shutil
import tarfile

import pytest

from farm import pipeline
from farm.catalog import expand, load_recipe
from farm.combos import FALLBACK
from farm.errors import FarmError, SourceError
from farm.hashing import file_digest
from farm.system import process
from farm.system.folders import cache_root
from farm.toolchain.sdists import SdistBuilder
from tests.store.wheels import make_wheel
from tests.support import build, edit, renamed_plain, served, wheelfarm, wheelfarm_json


class Index:
    """Its projects' names end in `mark`, so that no environment of an earlier run can serve."""

    def __init__(self, folder):
        self.folder, self.mark = folder, secrets.token_hex(4)

    def add_wheel(self, name, version="1.0", requires=()):
        make_wheel(self.folder / name, name, version, compatibility="py3-none-any", requires=requires)
        self._list(name)

    def add_sdist(self, name, version, script):
        (self.folder / name).mkdir(exist_ok=True)
        with tarfile.open(self.folder / name / f"{name}-{version}.tar.gz", "w:gz") as tar:
            member = tarfile.TarInfo(f"{name}-{version}/setup.py")
            member.size = len(script)
            tar.addfile(member, io.BytesIO(script.encode()))
        self._list(name)

    def _list(self, name):
        files = [file for file in (self.folder / name).iterdir() if file.suffix != ".html"]
        links = (f'<a href="{file.name}#sha256={file_digest(file)}">{file.name}</a>' for file in files)
        (self.folder / name / "index.html").write_text("".join(links))


@pytest.fixture
def index(toolchain, tmp_path, monkeypatch):
    (tmp_path / "index").mkdir()
    index = Index(tmp_path / "index")
    with served(index.folder) as url:
        monkeypatch.setenv("UV_EXTRA_INDEX_URL", url)
        yield index
    toolchains = cache_root() / "toolchains"
    for info in toolchains.glob(f"*/lib/*/site-packages/*{index.mark}*.dist-info"):
        shutil.rmtree(info.parents[3], ignore_errors=True)
    for folder in toolchains.glob(f"requirement-*{index.mark}*"):
        shutil.rmtree(folder)


@pytest.fixture
def recipe(toolchain, tmp_path):
    return renamed_plain(tmp_path)


def add_to_release(recipe, line):
    edit(recipe / "recipe.toml", "links_torch", f"{line}\nlinks_torch")


def let_upstream_require(recipe, expression):
    edit(recipe / "source/setup.py", 'version="0.1"', f'version="0.1", install_requires={expression}')


def deep_problems(recipe):
    return "\n".join(wheelfarm_json("check", recipe, "--deep", status=1)["problems"])


def test_a_computed_requirement_that_wants_another_torch_fails_early_until_it_is_dropped(
    index, recipe, tmp_path
):
    old = f"old{index.mark}"
    index.add_wheel(old, requires=["torch<2"])
    let_upstream_require(recipe, f"[name for name in [{old!r}]]")
    failed = wheelfarm("build", recipe, "--store", tmp_path / "store", status=1).stderr
    assert "we can conclude that you require torch<2" in " ".join(failed.split())
    assert ": compiling" not in failed

    # A farm does not try a SourceError again.
    with pytest.raises(SourceError, match="drop_requires"):
        pipeline.compile_shard(expand(load_recipe(recipe))[0], (), pipeline.BuildSettings(), tmp_path / "log")

    add_to_release(recipe, f'drop_requires = "{old}"')
    build(recipe, tmp_path / "store")


def test_a_requirement_by_address_is_refused_before_it_is_fetched(recipe, tmp_path):
    helper = make_wheel(tmp_path, "helper", "1.0", compatibility="py3-none-any", requires=())
    let_upstream_require(recipe, [f"helper @ {helper.as_uri()}"])
    failed = wheelfarm("build", recipe, "--store", tmp_path / "store", status=1).stderr
    assert "requires helper from an address" in failed
    assert ": installing" not in failed


def test_the_deep_check_finds_a_patch_a_build_requirement_and_a_failing_script(index, recipe):
    tool = f"tool{index.mark}"
    index.add_wheel(tool)
    (recipe / "old.patch").write_text("--- a/gone.cu\n+++ b/gone.cu\n@@ -1 +1 @@\n-a\n+b\n")
    add_to_release(recipe, f'patches = "old.patch"\nbuild_requires = "{tool}>1"')
    edit(recipe / "source/setup.py", "CUDA =", "import undeclared\nCUDA =")
    assert "old.patch does not apply" in deep_problems(recipe)
    edit(recipe / "recipe.toml", 'patches = "old.patch"', "")
    assert f"you require {tool}>1" in " ".join(deep_problems(recipe).split())
    edit(recipe / "recipe.toml", f'build_requires = "{tool}>1"', "")
    assert "No module named 'undeclared'" in deep_problems(recipe)


def test_the_deep_check_covers_the_rows_that_it_does_not_run(index, recipe):
    old = f"old{index.mark}"
    index.add_wheel(old, requires=["torch<2"])
    let_upstream_require(recipe, ["torch>=2.12", f"{old}; python_version < '3.11'"])
    edit(recipe / "recipe.toml", 'python = "3.12"', 'python = ["3.10", "3.12"]')
    add_to_release(recipe, f'drop_requires = ["torch", "{old}"]')
    assert wheelfarm_json("check", recipe, "--deep")["problems"] == []

    # Only read, since the marked requirement would otherwise make an environment of its own.
    edit(recipe / "recipe.toml", f'drop_requires = ["torch", "{old}"]', "")
    found = wheelfarm_json("check", recipe, "--deep", status=1, env={"WHEELFARM_SANDBOX": "off"})["problems"]
    assert "Upstream requires torch>=2.12, which rules out the row's torch 2.11" in found[0]
    assert "For torch 2.11 with Python 3.10" in found[1]
    assert "fail too" not in found[1]


def without_torch(*requirements):
    return SdistBuilder(FALLBACK.torch_build, FALLBACK.python, with_torch=False).environment(requirements)


def test_a_requirement_with_only_an_sdist_is_built_in_the_sandbox(index, tmp_path):
    front, back = f"front{index.mark}", f"back{index.mark}"
    (tmp_path / "secret").touch()
    index.add_wheel(front, requires=[f"{back}>=1,<2"])
    for version in ("1.5", "2.0"):
        script = f"""import os, setuptools
open("{back}.py", "w").write(f"print('{version}', {{os.path.exists('{tmp_path}/secret')}})")
setuptools.setup(name="{back}", version="{version}", py_modules=["{back}"])
"""
        index.add_sdist(back, version, script)
    python = without_torch(front).python
    assert process.output_of([python, "-c", f"import {back}"], doing="import") == "1.5 False\n"


def test_an_sdist_cannot_supply_another_project_and_is_not_built_without_a_sandbox(index, monkeypatch):
    name = f"liar{index.mark}"
    index.add_sdist(name, "1.0", "import setuptools\nsetuptools.setup(name='numpy', version='1.0')\n")
    with pytest.raises(SourceError, match=f"does not build a wheel of {name}"):
        without_torch(name)
    monkeypatch.setenv("WHEELFARM_SANDBOX", "off")
    with pytest.raises(FarmError, match="needs a sandbox"):
        without_torch(name)
