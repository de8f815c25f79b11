"""The checks that run a wheel's code."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from farm.catalog.model import Assertion
from farm.combos import Arch, Archs, unserved
from farm.errors import FarmError
from farm.fetch.bubblewrap import find_sandbox
from farm.gate.inspection import CheckFailed, finding, require_named_requirements
from farm.gate.unpacked import UnpackedWheel
from farm.store.proof import CheckResult
from farm.system import boundary, process
from farm.system.probe import probe
from farm.system.sandbox import Sandbox
from farm.toolchain.environments import PythonEnvironment
from farm.toolchain.provision import VerifyEnvironment, with_system_libraries

_IMPORT_LIMIT, _CHECKS_LIMIT = 600, 3600
_MAX_REPORT_BYTES = 64 * 1024**2
_DRIVER = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_IMPORT = """
import importlib, json, os, sys
site, first, modules, assertions = json.loads(sys.argv[1])
for name in first + modules:
    print("step:", name, "does not import", flush=True)
    origin = getattr(importlib.import_module(name), "__file__", None) or ""
    if name in modules and not origin.startswith(site + os.sep):
        sys.exit("ImportError: the wheel has no such module; the environment has one at " + origin)
for code, reason in assertions:
    print("step:", *reason.split(), flush=True)
    exec(code, {})
print("step: done", flush=True)
os._exit(0)
"""


def run(
    subjects: Sequence[UnpackedWheel],
    companions: Sequence[UnpackedWheel],
    venue: VerifyEnvironment,
    work: Path,
    checks: Sequence[Path],
    requires: Sequence[str] = (),
    assertions: Sequence[Assertion] = (),
    exact: Archs = (),
) -> tuple[list[CheckResult], Arch | None]:
    """Import wheels of one combination side by side, then run any GPU checks. Also gives the GPU.

    `exact` are the architectures whose code runs on no later GPU.
    """
    wheels, combination = [*subjects, *companions], subjects[0].combination
    assert combination
    try:
        # The requirements are installed next, and the installer runs outside the sandbox.
        for each in wheels:
            require_named_requirements(each)
    except CheckFailed as flaw:
        return [CheckResult(check="imports", passed=False, detail=f"Not tried. {flaw}")], None
    provided = {"torch", *(each.name.name for each in wheels)}
    needs = [need for each in wheels for need in each.requirements_beyond(provided)]
    needs += [*requires, *(["pytest"] if checks else [])]
    environment = stubbed = venue.environment(combination, needs, any(each.links_torch for each in subjects))
    for each in subjects:
        if each.release:
            stubbed = with_system_libraries(
                stubbed, each.release, combination, work / f"system-{each.name.name}"
            )
    box, site = find_sandbox(on_host=bool(venue.host)), install(wheels, work / "site", environment)
    imported = finding("imports", lambda: imports(subjects, stubbed, site, box, assertions))
    if not (checks and imported.passed):
        return [imported], None
    number, gpu = gpu_for(subjects, environment, box, exact)
    return [imported, finding("gpu", lambda: gpu_checks(environment, site, checks, number, box))], gpu


def install(subjects: Sequence[UnpackedWheel], site: Path, environment: PythonEnvironment) -> Path:
    """Lay the wheels out in a folder of their own, so that the shared environment stays as it is."""
    for tree in (subject.tree for subject in subjects):
        for folder in (tree, *tree.glob("*.data/platlib"), *tree.glob("*.data/purelib")):
            shutil.copytree(folder, site, dirs_exist_ok=True)
    # An RPATH may point from the wheel to NVIDIA's packages, which a user has beside it.
    if environment.facts.site and not (site / "nvidia").exists():
        (site / "nvidia").symlink_to(environment.facts.site / "nvidia")
    return site


def _variables(environment: PythonEnvironment, site: Path, keep: Sequence[str] = ()) -> dict[str, str]:
    variables = process.clean_environment(keep=keep) | environment.variables
    return variables | {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), variables.get("PYTHONPATH")]))}


def _showing(environment: PythonEnvironment, box: Sandbox) -> Sandbox:
    driver = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return box.showing([*environment.folders, *(Path(each) for each in driver if each.startswith("/"))])


def imports(
    subjects: Sequence[UnpackedWheel],
    environment: PythonEnvironment,
    site: Path,
    box: Sandbox,
    more: Sequence[Assertion] = (),
) -> str:
    """All in one process."""
    if not (modules := [module for subject in subjects for module in subject.modules]):
        raise CheckFailed("It holds no extension module.")
    own = [each for subject in subjects if subject.release for each in subject.release.assertion]
    assertions = [(each.code, each.reason) for each in (*own, *more)]
    links_torch = any(subject.links_torch for subject in subjects)
    request = json.dumps([str(site), ["torch"] if links_torch else [], modules, assertions])
    command: process.Command = [environment.python, "-c", _IMPORT, request]
    finished = _showing(environment, box).run(
        command, site, [site], env=_variables(environment, site), gpus=True, timeout=_IMPORT_LIMIT
    )
    under = f"under torch {environment.facts.machine.torch}" if links_torch else "without torch"
    steps = re.findall(r"(?m)^step: (.*)$", finished.output) or ["Python does not start"]
    if finished.status == 0 and steps[-1] == "done":
        return f"{', '.join(modules)} {under}" + (
            f"; assertions that hold: {len(assertions)}" if assertions else ""
        )
    signal = -finished.status if finished.status < 0 else finished.status - 128  # as bubblewrap tells it
    crash = "it hangs" if finished.timed_out else f"Python dies of signal {signal}"
    raise CheckFailed(f"{steps[-1].rstrip('.')} {under}: {crash if signal > 0 else finished.tail(1)}")


def gpu_for(
    subjects: Sequence[UnpackedWheel], environment: PythonEnvironment, box: Sandbox, exact: Archs = ()
) -> tuple[int, Arch]:
    """The number and kind of a GPU that can run the wheels."""
    variables = process.clean_environment(keep=_DRIVER) | environment.variables
    box = _showing(environment, box)

    def confine(command: process.Command, cwd: Path) -> process.Command:
        return box.around(command, cwd, [cwd], gpus=True, env=variables)

    # As in `Sandbox.run`, the variables are for the Python inside, and not for bubblewrap.
    machine = probe(environment.python, {} if box.program else variables, confine).machine
    gpus = [Arch.parse(gpu) for gpu in machine.gpus]
    for number, gpu in enumerate(gpus):
        if not any(unserved([gpu], each.name.tag.archs, exact) for each in subjects):
            return number, gpu
    has = f"has only {', '.join(map(str, sorted(set(gpus))))}" if gpus else "has no GPU that torch can use"
    raise FarmError(f"The GPU checks of {subjects[0].name.label} cannot run: this machine {has}.")


def gpu_checks(
    environment: PythonEnvironment, site: Path, files: Sequence[Path], number: int, box: Sandbox
) -> str:
    folder = site.with_name("checks")
    folder.mkdir()
    (folder / "pytest.ini").write_text("[pytest]\n")
    for file in files:
        boundary.copy_file(file, file.parent, folder / file.name)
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
    box = _showing(environment, box).showing([site])
    finished = box.run(command, folder, [folder], env=variables, gpus=True, timeout=_CHECKS_LIMIT)
    if finished.status != 0:
        raise CheckFailed(f"The GPU checks fail:\n{finished.tail(30)}")
    try:
        report = boundary.read_file(folder / "report.xml", folder, _MAX_REPORT_BYTES)
        cases = ElementTree.fromstring(report).findall(".//testcase")
    except (OSError, ElementTree.ParseError, boundary.UnsafeFile):
        raise CheckFailed("The GPU checks ended without a report, so nothing shows that they ran.") from None
    skipped = sum(case.find("skipped") is not None for case in cases)
    if skipped == len(cases):
        raise CheckFailed("Every GPU check was skipped, which proves nothing.")
    return f"{len(cases) - skipped} passed, {skipped} skipped"
