"""`--version`, former names of options, and the variables that several commands share."""

import shutil
import sys
from pathlib import Path

import pytest
import typer

import farm
from farm.cli import app
from farm.errors import FarmError
from tests.client.conftest import cli, facts, program, serve, venv
from tests.client.helpers import publish, wheel
from tests.store.wheels import make_wheel
from tests.support import PLAIN, TINY

__all__ = ["cli", "facts", "program", "serve", "venv"]

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def parsed(command, *arguments):
    """The values that a command would be called with."""
    return typer.main.get_command(app).commands[command].make_context(command, list(arguments)).params


def test_version_prints_the_packages_version(cli):
    ran = cli("--version")
    assert (ran.status, ran.out) == (0, f"wheelfarm {farm.__version__}\n")


@pytest.mark.parametrize("name", ["heartbeat-timeout", "patience"])
def test_the_heartbeat_timeout_is_read_under_both_names(name, monkeypatch):
    assert parsed("submit", f"--{name}=7")["heartbeat_timeout"] == 7
    monkeypatch.setenv(f"WHEELFARM_{name.upper().replace('-', '_')}", "9")
    assert parsed("submit")["heartbeat_timeout"] == 9


def planned_pythons(cli, *options):
    ran = cli("plan", PLAIN, "--json", *options)
    assert ran.status == 0, ran.err
    return [row["filename"].split("-")[-2] for row in ran.json["builds"]]


@pytest.mark.parametrize("versions", ["3.10,3.12", "3.10 3.12", "cp310; python3.12"])
def test_versions_in_the_python_variable_are_planned(cli, monkeypatch, versions):
    monkeypatch.setenv("WHEELFARM_PYTHON", versions)
    assert planned_pythons(cli) == ["cp310", "cp312"]
    assert planned_pythons(cli, "--python", "3.11") == ["cp311"]


def test_an_environment_in_the_python_variable_stands_for_its_version(cli, venv, tmp_path, monkeypatch):
    (folder := tmp_path / "with a space").symlink_to(venv.python.parents[1])
    for value in (folder, folder / "bin" / "python"):
        monkeypatch.setenv("WHEELFARM_PYTHON", str(value))
        assert planned_pythons(cli) == [f"cp{VERSION.replace('.', '')}"]
        assert list(parsed("submit")["python"]) == [VERSION]
        assert parsed("install", "x")["python"] == str(folder / "bin" / "python")


def test_with_the_host_toolchain_the_python_variable_names_the_interpreter(venv, monkeypatch):
    monkeypatch.setenv("WHEELFARM_PYTHON", str(venv.python.parents[1]))
    assert list(parsed("build", "x", "--toolchain=host")["python"]) == [str(venv.python)]
    monkeypatch.setenv("WHEELFARM_TOOLCHAIN", "HOST")
    assert list(parsed("build", "x")["python"]) == [str(venv.python)]
    assert list(parsed("submit")["python"]) == [VERSION]


@pytest.mark.parametrize(
    ("versions", "is_noted"), [(VERSION, False), (f"3.8,{VERSION}", False), ("3.8,3.9", True), ("3.99", True)]
)
def test_versions_exported_for_build_leave_install_with_the_active_python(
    venv, monkeypatch, capsys, versions, is_noted
):
    monkeypatch.setenv("VIRTUAL_ENV", str(venv.python.parents[1]))
    monkeypatch.setenv("WHEELFARM_PYTHON", versions)
    assert parsed("install", "x")["python"] is None
    assert (str(venv.python) in capsys.readouterr().err) == is_noted


def test_one_version_still_chooses_that_python_and_says_so(program, monkeypatch, capsys):
    program("python3.8", "exit 0")
    monkeypatch.setenv("WHEELFARM_PYTHON", "3.8")
    assert Path(parsed("doctor")["python"]).name == "python3.8"
    assert "WHEELFARM_PYTHON is 3.8, so " in capsys.readouterr().err


def test_a_python_variable_that_is_neither_is_named(cli, monkeypatch):
    monkeypatch.setenv("WHEELFARM_PYTHON", "/no/such/python")
    for ran in (cli("plan", PLAIN), cli("doctor")):
        assert (ran.status, "WHEELFARM_PYTHON is '/no/such/python'" in ran.err) == (2, True)


@pytest.fixture
def dry_run(cli, facts):
    return lambda index, *options: cli(
        "install", "flash-attn", "--index", index, "--facts", facts(), "--dry-run", "--json", *options
    )


def test_what_is_exported_for_build_does_not_break_install_or_doctor(
    cli, dry_run, serve, tmp_path, monkeypatch
):
    monkeypatch.setenv("WHEELFARM_PYTHON", "3.10,3.12")
    monkeypatch.setenv("WHEELFARM_TOOLCHAIN", "container")
    index = serve(wheel())
    assert dry_run(index).filenames == [wheel()]
    (tmp_path / "log").write_text("All is well.\n")
    assert cli("doctor", "--log", tmp_path / "log").status == 0
    # As flags, they are meant for this command, and are still refused.
    assert dry_run(index, "--python", "3.12").status == 2
    assert dry_run(index, "--toolchain", "container").status == 2


@pytest.mark.parametrize(("exported", "used"), [("host", "host"), ("managed", None), ("container", None)])
def test_install_takes_from_the_toolchain_variable_what_it_can_use(monkeypatch, capsys, exported, used):
    monkeypatch.setenv("WHEELFARM_TOOLCHAIN", exported)
    assert parsed("install", "x", "--build")["toolchain"] == used
    assert ("is ignored" in capsys.readouterr().err) == (exported == "container")


@pytest.fixture
def recipe_taken(cli, tmp_path, monkeypatch):
    """The folder of the recipe that a command hands to the gate, for a wheel of some package."""
    taken = []

    def note_recipe(_wheel, recipe, *_, **__):
        taken.append(recipe and recipe.folder)
        raise FarmError("The gate itself is not under test.")

    def run(command, package, *options):
        ran = cli(command, make_wheel(tmp_path, package), *options)
        assert "not under test" in ran.err
        return taken.pop()

    monkeypatch.setattr("farm.gate.verify.verify", note_recipe)
    return run


def exported_packages(cli, tmp_path):
    store = publish(tmp_path, wheel())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("farm.catalog.catalogue", list)  # its pages would take many seconds
        ran = cli("export", tmp_path / "site", "--store", store.location)
    assert ran.status == 0, ran.err
    return {folder.name for folder in (tmp_path / "site/api/v1/packages").iterdir()}


@pytest.mark.parametrize("command", ["verify", "publish"])
def test_several_exported_recipes_serve_every_command(cli, recipe_taken, tmp_path, monkeypatch, command):
    monkeypatch.setenv("WHEELFARM_RECIPE", f"{PLAIN} {TINY}")
    assert {"plain", "tiny"} <= exported_packages(cli, tmp_path)
    assert (recipe_taken(command, "plain"), recipe_taken(command, "tiny")) == (PLAIN, TINY)
    assert recipe_taken(command, "rotary-emb").name == "rotary-emb"
    assert recipe_taken(command, "other") is None
    assert recipe_taken(command, "tiny", "--recipe", PLAIN) == PLAIN


def test_one_exported_recipe_may_have_spaces_in_its_path(cli, recipe_taken, tmp_path, monkeypatch):
    folder = shutil.copytree(PLAIN, tmp_path / "my recipe")
    monkeypatch.setenv("WHEELFARM_RECIPE", str(folder))
    assert "plain" in exported_packages(cli, tmp_path)
    assert recipe_taken("verify", "plain") == folder


def test_an_exported_recipe_that_is_not_there_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFARM_RECIPE", f"{PLAIN} ./nowhere")
    ran = cli("verify", make_wheel(tmp_path, "plain"))
    assert (ran.status, "In WHEELFARM_RECIPE: './nowhere'" in ran.err) == (2, True)


def test_a_new_recipe_is_not_written_into_the_farms_folder(tmp_path, monkeypatch, capsys):
    def folder_of(*command):
        folder = parsed(*command)["folder"]
        return folder and Path(folder)

    monkeypatch.setenv("WHEELFARM_FOLDER", str(tmp_path))
    assert folder_of("new", "x") == tmp_path  # as in version 0.1
    assert "WHEELFARM_RECIPE_FOLDER" in capsys.readouterr().err
    (tmp_path / "temporal.db").touch()
    assert folder_of("new", "x") is None
    assert folder_of("new", "x", f"--folder={tmp_path}") == tmp_path
    monkeypatch.setenv("WHEELFARM_RECIPE_FOLDER", "mine")
    assert (folder_of("new", "x"), folder_of("farm")) == (Path("mine"), tmp_path)
