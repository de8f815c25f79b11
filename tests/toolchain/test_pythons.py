"""Free-threaded Pythons, and the newest regular one."""

import shutil

import pytest

from farm.combos import parse_python
from farm.fetch import conda
from farm.store import open_store
from farm.system import processors
from farm.toolchain import pythons
from tests.support import PLAIN, TINY, build, edit, wheelfarm


def import_check(store, wheel):
    return open_store(str(store)).record(wheel.name).proof.findings[-1].detail


@pytest.mark.slow
@pytest.mark.parametrize(("python", "abi"), [("3.14", "cp314"), ("3.14t", "cp314t"), ("3.15", "cp315")])
def test_conda_forge_gives_the_python_that_is_meant(python, abi):
    packages = conda.solve(pythons.python_specs(parse_python(python)), processors.native())
    (chosen,) = [package for package in packages if "/python-3." in package]
    assert chosen.endswith(f"_{abi}.conda")


def test_a_free_threaded_host_builds_and_the_record_says_what_became_of_the_gil(as_host, tmp_path):
    """Without torch, which would be another download of gigabytes."""
    pythons.make_environment(tmp_path / "env", parse_python("3.14t"), ["setuptools"])
    host = ["--toolchain", "host", "--python", tmp_path / "env/bin/python"]
    wheel, _ = build(PLAIN, tmp_path / "store", *host, env=as_host)
    assert "-cp314-cp314t-" in wheel.name
    assert import_check(tmp_path / "store", wheel).endswith("importing plain turns the GIL back on")

    recipe = shutil.copytree(PLAIN, tmp_path / "safe")
    declared = (
        "PyObject* made = PyModule_Create(&module); PyUnstable_Module_SetGIL(made, Py_MOD_GIL_NOT_USED);"
    )
    edit(recipe / "source/plain.c", "return PyModule_Create(&module);", f"{declared} return made;")
    safe, _ = build(recipe, tmp_path / "other", *host, env=as_host)
    assert import_check(tmp_path / "other", safe).endswith("the GIL stays off")

    regular = shutil.copy(wheel, tmp_path / wheel.name.replace("cp314t", "cp314"))
    refusal = wheelfarm("verify", regular, "--recipe", PLAIN, *host, status=2).stderr
    assert "is Python 3.14t" in refusal


@pytest.mark.long
def test_the_managed_toolchain_builds_for_a_free_threaded_python(toolchain, tmp_path):
    wheel, _ = build(TINY, tmp_path, "--python", "3.14t")
    assert wheel.name.endswith("-cp314-cp314t-manylinux_2_28_x86_64.whl")
    assert import_check(tmp_path, wheel).endswith("importing tiny turns the GIL back on")
