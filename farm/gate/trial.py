"""The checks that run a wheel's code."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from farm import process
from farm.combos import Arch
from farm.errors import FarmError
from farm.gate.inspection import Flaw
from farm.gate.subject import Subject
from farm.toolchain.environments import Environment
from farm.toolchain.probe import probe

_IMPORT_LIMIT, _CHECKS_LIMIT = 600, 3600
_DRIVER = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_IMPORT = """
import importlib, os, sys
import torch
site = sys.argv[1]
for name in sys.argv[2:]:
    print("importing", name, flush=True)
    origin = getattr(importlib.import_module(name), "__file__", None) or ""
    if not origin.startswith(site + os.sep):
        sys.exit("ImportError: the wheel has no such module; the environment has one at " + origin)
print("all imported", flush=True)
os._exit(0)
"""


def install(subject: Subject, site: Path) -> Path:
    """Lay the wheel out in a folder of its own, so that the shared environment stays as it is."""
    shutil.copytree(subject.tree, site, copy_function=os.link)
    for folder in (*site.glob("*.data/platlib"), *site.glob("*.data/purelib")):
        shutil.copytree(folder, site, copy_function=os.link, dirs_exist_ok=True)
    return site


def _variables(environment: Environment, site: Path, keep: Sequence[str] = ()) -> dict[str, str]:
    variables = process.clean_environment(keep=keep) | environment.variables
    return variables | {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), variables.get("PYTHONPATH")]))}


def imports(subject: Subject, environment: Environment, site: Path) -> str:
    if not subject.modules:
        raise Flaw("It holds no extension module.")
    command: process.Command = [environment.python, "-c", _IMPORT, site, *subject.modules]
    finished = process.run(command, cwd=site, env=_variables(environment, site), timeout=_IMPORT_LIMIT)
    torch = f"torch {environment.facts.machine.torch}"
    if finished.status == 0 and "all imported" in finished.output:
        return f"{', '.join(subject.modules)} under {torch}"
    began = [line.split()[1] for line in finished.output.splitlines() if line.startswith("importing ")]
    crash = "it hangs" if finished.timed_out else f"Python dies of signal {-finished.status}"
    cause = crash if finished.status < 0 else finished.tail(1)
    raise Flaw(f"{began[-1] if began else 'torch'} does not import under {torch}: {cause}")


def gpu_for(subject: Subject, environment: Environment) -> tuple[int, Arch]:
    """The number and kind of a GPU that can run the wheel."""
    variables = process.clean_environment(keep=_DRIVER) | environment.variables
    gpus = [Arch.parse(gpu) for gpu in probe(environment.python, variables).machine.gpus]
    for number, gpu in enumerate(gpus):
        if any(arch.runs_on(gpu) for arch in subject.name.tag.archs):
            return number, gpu
    has = f"has only {', '.join(map(str, sorted(set(gpus))))}" if gpus else "has no GPU that torch can use"
    raise FarmError(f"The GPU checks of {subject.name.label} cannot run: this machine {has}.")


def gpu_checks(environment: Environment, site: Path, files: Sequence[Path], number: int) -> str:
    folder = site.with_name("checks")
    folder.mkdir()
    (folder / "pytest.ini").write_text("[pytest]\n")
    for file in files:
        shutil.copy(file, folder)
    variables = _variables(environment, site, _DRIVER)
    visible = variables.get("CUDA_VISIBLE_DEVICES")
    variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[number] if visible else str(number)
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    command: process.Command = [
        environment.python,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--junitxml=report.xml",
    ]
    finished = process.run(command, cwd=folder, env=variables, timeout=_CHECKS_LIMIT)
    if finished.status != 0:
        raise Flaw(f"The GPU checks fail:\n{finished.tail(30)}")
    cases = ElementTree.parse(folder / "report.xml").findall(".//testcase")
    skipped = sum(case.find("skipped") is not None for case in cases)
    if skipped == len(cases):
        raise Flaw("Every GPU check was skipped, which proves nothing.")
    return f"{len(cases) - skipped} passed, {skipped} skipped"
