"""A project like apex and TransformerEngine: in git, with a submodule, flags, CMake and the driver."""

import shutil

import pytest

from farm.store import open_store
from tests.support import TINY, build, commit, edit, git, wheelfarm

RECIPE = """
name = "core"
summary = "Built by CMake"
license = "MIT"

[[release]]
version = "3.1"
source = {{ git = "{url}", commit = "{commit}" }}
modules = ["front", "core"]
build_options = ["--cuda_ext"]
build_requires = ["cmake"]
toolchain_packages = ["cuda-driver-dev"]
system_libraries = ["libcuda.so.1"]
assertion = [{{ code = "import core; assert callable(core.start)", reason = "start is a placeholder." }}]
matrix = [{{ cuda = "13.0", torch = "2.11", python = "3.12", arch = "sm90" }}]
"""


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    """Its address and the commit that works. Both repositories have moved on to ones that do not."""
    kernels, main = tmp_path_factory.mktemp("kernels"), tmp_path_factory.mktemp("core")
    shutil.copytree(TINY.with_name("cmake"), main, dirs_exist_ok=True)
    (kernels / "kernel.cu").write_text("__global__ void one(int* value) { *value = 1; }\n")
    for folder in (kernels, main):
        git(folder, "init", "--quiet")
    commit(kernels)
    git(main, "submodule", "--quiet", "add", kernels, "kernels")
    pinned = commit(main)
    for file in (kernels / "kernel.cu", main / "core.cpp"):
        file.write_text("#error a later commit\n")
        commit(file.parent)
    return {"url": main.as_uri(), "commit": pinned}


@pytest.fixture
def recipe(upstream, tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE.format(**upstream))
    return tmp_path / "recipe.toml"


def test_under_cmake_the_gencode_and_the_cache_apply_and_the_stub_lets_it_import(recipe, upstream, tmp_path):
    wheel, _ = build(recipe, tmp_path / "store")
    record = open_store(str(tmp_path / "store")).record(wheel.name)
    assert (record.proof.archs, record.origin.source_digest) == (("sm90",), upstream["commit"])

    edit(recipe, "callable(core.start)", "core.start is None")
    refused = wheelfarm("build", recipe, "--store", tmp_path / "other", status=1).stderr
    assert "start is a placeholder" in refused
    log = (tmp_path / refused.rpartition("The whole log is ")[2].strip()).read_text()
    assert "kernels/kernel.cu: from the cache" in log


def test_without_its_flags_the_python_only_wheel_is_refused(recipe, tmp_path):
    edit(recipe, 'build_options = ["--cuda_ext"]', "")
    refused = wheelfarm("build", recipe, "--store", tmp_path / "store", status=1).stderr
    assert "no GPU code at all" in refused
    assert "core does not import" in refused


def test_a_commit_that_is_not_there_is_a_clear_error_and_leaves_nothing(recipe, upstream, tmp_path):
    edit(recipe, upstream["commit"], "1" * 40)
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    failed = wheelfarm("build", recipe, "--store", tmp_path / "store", status=1, env=env)
    assert f"Could not fetch commit {'1' * 40}" in failed.stderr
    assert not list((tmp_path / "cache/wheelfarm/sources").glob("git-*"))


def test_new_starts_a_valid_recipe_from_a_git_url(upstream, tmp_path):
    wheelfarm(
        "new", f"git+{upstream['url']}@{upstream['commit']}", "--folder", tmp_path / "started", "--only-read"
    )
    text = (tmp_path / "started/recipe.toml").read_text()
    assert upstream["commit"] in text
    assert 'modules = ["core"]' in text
    assert "valid" in wheelfarm("check", tmp_path / "started").stdout
    assert "exists" in wheelfarm("new", upstream["url"], "--folder", tmp_path / "started", status=2).stderr


@pytest.mark.parametrize("make", [("branch",), ("tag", "-a", "-m", "A release")])
def test_new_pins_the_very_ref_that_was_named(upstream, tmp_path, make):
    clone = tmp_path / "core"
    git(tmp_path, "clone", "--quiet", upstream["url"], clone)
    git(clone, *make, "stable", upstream["commit"])
    git(clone, "branch", "zed/stable")
    git(clone, "tag", "zed/stable")
    wheelfarm("new", f"{clone.as_uri()}@stable", "--folder", tmp_path / "started", "--only-read")
    assert upstream["commit"] in (tmp_path / "started/recipe.toml").read_text()


def test_new_starts_a_valid_recipe_from_a_name_on_the_index(tmp_path):
    wheelfarm("new", "Flash_Attn==2.8.3", "--folder", tmp_path / "started", "--only-read")
    text = (tmp_path / "started/recipe.toml").read_text()
    assert "1e71dd64a9e0280e0447b8a0c2541bad4bf6ac65bdeaa2f90e51a9e57de0370d" in text
    assert 'modules = ["flash_attn_2_cuda"]' in text
    assert "flash-attn: valid" in wheelfarm("check", tmp_path / "started").stdout
