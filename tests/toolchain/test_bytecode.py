"""The bytecode that the managed Pythons cannot save for themselves."""

import compileall
import shutil
import subprocess
import sys

from farm.combos import FALLBACK
from farm.toolchain import bytecode, environments


def import_log(python, module, **variables):
    """With -v, Python says of each module whether its bytecode matches."""
    command = [python, "-B", "-v", "-c", f"import {module}"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stderr


def test_the_standard_library_is_not_compiled_at_each_start(toolchain):
    prefix = toolchain.environment.facts.base_prefix
    bytecode.compile_standard_library(prefix)  # for a cache that an earlier version made
    log = import_log(prefix / "bin/python", "mailbox")
    assert f"matches {prefix}/lib/python3.12/mailbox.py" in log
    assert "stale" not in log


def test_another_environments_bytecode_is_used_only_for_the_same_files(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    (first / "lib").mkdir(parents=True)
    for name in ("same", "changed"):
        (first / f"lib/{name}.py").write_text("VALUE = 1\n")
    shutil.copytree(first, second)
    (second / "lib/changed.py").write_text("VALUE = 22\n")
    compileall.compile_dir(first, quiet=2)
    bytecode.copy_to_cache_prefix(first, second, tmp_path / "prefix")
    variables = {"PYTHONPATH": second / "lib", "PYTHONPYCACHEPREFIX": tmp_path / "prefix"}
    log = import_log(sys.executable, "same, changed", **variables)
    assert f"matches {second}/lib/same.py" in log
    assert f"matches {second}/lib/changed.py" not in log


def test_no_bytecode_is_taken_from_an_environment_that_a_recipe_chose(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch, python = FALLBACK.torch_build, FALLBACK.python

    def finished_environment(*requirements):
        folder = environments._folder_for(torch, python, environments._with_torch(torch, requirements))
        folder.mkdir(parents=True)
        (folder / "facts.json").touch()
        return folder

    finished_environment(*environments.BUILD_TOOLS, "helper")
    assert environments._bytecode_source(torch, python) is None
    own = finished_environment(*environments.BUILD_TOOLS)
    assert environments._bytecode_source(torch, python) == own
