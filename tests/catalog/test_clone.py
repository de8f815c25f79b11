"""After a real `pip install .`, a catalogue name means the recipe in that clone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from farm import clone as clone_module

ROOT = Path(__file__).parents[2]
RECIPE = Path("recipes", "flash-attn", "recipe.toml")
SHOW_SUMMARY = "from farm.catalog import find_recipe; print(find_recipe('flash-attn').summary)"


def copy_project(to):
    for folder in ("farm", "index_server", "recipes"):
        shutil.copytree(ROOT / folder, to / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, to)
    return to


def set_summary(project, summary):
    lines = (project / RECIPE).read_text().splitlines()
    edited = [f'summary = "{summary}"' if line.startswith("summary =") else line for line in lines]
    (project / RECIPE).write_text("\n".join(edited))


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    # An address spells the space as %20.
    return copy_project(tmp_path_factory.mktemp("installed") / "my clone")


@pytest.fixture(scope="module")
def site(clone):
    site = clone.with_name("site")
    set_summary(clone, "as installed")
    install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", site, "."]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=clone, check=True)
    set_summary(clone, "as edited")
    return site


def summary_seen(site, cwd):
    # With -P, as with the `wheelfarm` command, Python does not import from the working folder.
    command = [sys.executable, "-P", "-c", SHOW_SUMMARY]
    environment = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True).strip()


@pytest.fixture
def another_clone(tmp_path):
    set_summary(copy_project(tmp_path), "a stranger's")
    return tmp_path


def test_an_edit_in_the_clone_counts_wherever_the_user_is(site, another_clone):
    assert summary_seen(site, cwd=another_clone) == "as edited"


def test_the_installed_copy_serves_once_the_clone_is_gone(site, clone, another_clone):
    moved = clone.rename(clone.with_name("moved"))
    try:
        assert summary_seen(site, cwd=another_clone) == "as installed"
    finally:
        moved.rename(clone)


def test_an_install_from_an_index_has_no_clone(site, clone, tmp_path):
    from_index = shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("direct_url.json"))
    assert summary_seen(from_index, cwd=clone) == "as installed"


def test_another_users_folder_at_the_clones_path_is_not_trusted(site, clone, monkeypatch):
    monkeypatch.setattr(clone_module, "PACKAGE", site / "farm")
    assert clone_module.installed_from() == clone
    # Only root could really give the folder away.
    monkeypatch.setattr(clone_module, "_trusted_owners", lambda: {clone.stat().st_uid + 1})
    assert clone_module.installed_from() is None
