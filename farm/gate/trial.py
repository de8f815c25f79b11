"""The checks that run a wheel's code."""

import json
import os
import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from farm.catalog.model import Assertion
from farm.combos import Arch, Archs, WheelName, unserved
from farm.errors import FarmError, Refused
from farm.fetch.bubblewrap import find_sandbox
from farm.gate.inspection import CheckFailed, require_named_requirements, run_check
from farm.gate.unpacked import UnpackedWheel
from farm.store.proof import CheckResult
from farm.system import boundary, process, processors
from farm.system.probe import probe
from farm.system.sandbox import Sandbox
from farm.toolchain.environments import PythonEnvironment
from farm.toolchain.provision import VerifyEnvironment, with_system_libraries

_IMPORT_SECONDS = 600
_EMULATED_IMPORT_SECONDS = 3600
_GPU_CHECKS_SECONDS = 3600
_MAX_REPORT_BYTES = 64 * 1024**2
_DRIVER_VARIABLES = ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
# It runs under the wheel's Python. Before each step it prints what to say if that step fails, so that even a
# crash leaves its cause. It ends with `os._exit`, so that only the imports are judged, and not the shutdown.
_IMPORT_SCRIPT = """
import importlib, importlib.util, json, os, sys
site, first, modules, assertions, without_packages = json.loads(sys.argv[1])
def skip_packages_of(name):
    parts = name.split(".")
    for package in (".".join(parts[:count + 1]) for count in range(len(parts))):
        spec = None if package in sys.modules else importlib.util.find_spec(package)
        if spec and spec.submodule_search_locations:
            sys.modules[package] = importlib.util.module_from_spec(spec)
has_gil = getattr(sys, "_is_gil_enabled", lambda: True)
for name in first + modules:
    print("step:", name, "does not import", flush=True)
    if name in without_packages:
        skip_packages_of(name)
    had_gil = has_gil()
    origin = getattr(importlib.import_module(name), "__file__", None) or ""
    if has_gil() and not had_gil:
        print("enables the GIL:", name, flush=True)
    if name in modules and not origin.startswith(site + os.sep):
        sys.exit("ImportError: the wheel has no such module; the environment has one at " + origin)
for code, reason in assertions:
    print("step:", *reason.split(), flush=True)
    exec(code, {})
print("step: done", flush=True)
os._exit(0)
"""


def run(
    wheels: Sequence[UnpackedWheel],
    companions: Sequence[UnpackedWheel],
    verify_environment: VerifyEnvironment,
    work: Path,
    checks: Sequence[Path],
    requires: Sequence[str] = (),
    assertions: Sequence[Assertion] = (),
    exact: Archs = (),
) -> tuple[list[CheckResult], Arch | None]:
    """Import wheels of one combination side by side, then run any GPU checks. Also gives the GPU.

    `exact` are the architectures whose code runs on no later GPU.
    """
    all_wheels = [*wheels, *companions]
    combination = wheels[0].combination
    assert combination
    if checks:
        require_own_processor(wheels[0].name)
    try:
        # The requirements are installed next, and the installer runs outside the sandbox.
        for wheel in all_wheels:
            require_named_requirements(wheel)
    except CheckFailed as failure:
        return [CheckResult(check="imports", passed=False, detail=f"Not tried. {failure}")], None

    requirements = [*_outside_requirements(all_wheels), *requires]
    if checks:
        requirements.append("pytest")
    links_torch = any(wheel.links_torch for wheel in wheels)
    environment = verify_environment.environment(combination, requirements, links_torch)
    # Stubs of the driver's libraries let a module import with no GPU. The GPU checks need the real ones.
    with_stubs = environment
    for wheel in wheels:
        if wheel.release:
            folder = work / f"system-{wheel.name.name}"
            with_stubs = with_system_libraries(with_stubs, wheel.release, combination, folder)
    sandbox = find_sandbox(on_host=bool(verify_environment.host))
    site = install(all_wheels, work / "site", environment)

    imported = run_check("imports", lambda: imports(wheels, with_stubs, site, sandbox, assertions))
    if not (checks and imported.passed):
        return [imported], None
    number, gpu = gpu_for(wheels, environment, sandbox, exact)
    on_gpu = run_check("gpu", lambda: gpu_checks(environment, site, checks, number, sandbox))
    return [imported, on_gpu], gpu


def require_own_processor(name: WheelName) -> None:
    """An emulated program cannot use this machine's GPU driver."""
    if not processors.is_native(name.machine):
        raise Refused(
            f"The GPU checks of {name.label} cannot run here: the wheel is for {name.machine}, and this "
            f"machine is {platform.machine()}. Run them on an {name.machine} machine, or leave --gpu out."
        )


def _outside_requirements(wheels: Sequence[UnpackedWheel]) -> list[str]:
    """What the wheels require, apart from torch and each other."""
    provided = {"torch", *(wheel.name.name for wheel in wheels)}
    requirements = []
    for wheel in wheels:
        requirements += wheel.requirements_beyond(provided)
    return requirements


def install(wheels: Sequence[UnpackedWheel], site: Path, environment: PythonEnvironment) -> Path:
    """Lay the wheels out in a folder of their own, so that the shared environment stays as it is.

    `installer.install` does not serve for a stranger's wheel, outside the sandbox: it never returns for a
    member whose path is that of the `.data` folder, and it leaves out what lies in `__pycache__`.
    """
    for wheel in wheels:
        tree = wheel.tree
        for folder in (tree, *tree.glob("*.data/platlib"), *tree.glob("*.data/purelib")):
            shutil.copytree(folder, site, dirs_exist_ok=True)
    # An RPATH may point from the wheel to NVIDIA's packages, which a user has beside it.
    if environment.facts.site and not (site / "nvidia").exists():
        (site / "nvidia").symlink_to(environment.facts.site / "nvidia")
    return site


def _variables(environment: PythonEnvironment, site: Path, keep: Sequence[str] = ()) -> dict[str, str]:
    """The wheels' folder comes first on the path, since the environment may have the same modules."""
    variables = process.clean_environment(keep=keep) | environment.variables
    search_path = filter(None, [str(site), variables.get("PYTHONPATH")])
    return variables | {"PYTHONPATH": os.pathsep.join(search_path)}


def _with_environment(environment: PythonEnvironment, sandbox: Sandbox) -> Sandbox:
    """Let the sandbox see the environment, and the folders where this machine may keep its GPU driver."""
    library_path = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    driver_folders = [Path(entry) for entry in library_path if entry.startswith("/")]
    return sandbox.showing([*environment.folders, *driver_folders])


def imports(
    wheels: Sequence[UnpackedWheel],
    environment: PythonEnvironment,
    site: Path,
    sandbox: Sandbox,
    more: Sequence[Assertion] = (),
) -> str:
    """Import all modules in one process. Then run the recipes' assertions, and `more`."""
    modules: list[str] = []
    assertions: list[Assertion] = []
    without_packages: list[str] = []
    for wheel in wheels:
        modules += wheel.modules
        if wheel.release and wheel.release.package_needs_gpu:
            without_packages += wheel.modules
        if wheel.release:
            assertions += wheel.release.assertion
    assertions += more
    if not modules:
        raise CheckFailed("It holds no extension module.")
    # An extension finds torch's libraries only once torch has loaded them.
    links_torch = any(wheel.links_torch for wheel in wheels)
    first = ["torch"] if links_torch else []
    under = f"under torch {environment.facts.machine.torch}" if links_torch else "without torch"
    if environment.emulator:
        under += (
            f", on an {environment.facts.machine.machine} processor emulated by {environment.emulator.title}"
        )

    code = [(assertion.code, assertion.reason) for assertion in assertions]
    request = [str(site), first, modules, code, without_packages]
    command: process.Command = [environment.python, "-c", _IMPORT_SCRIPT, json.dumps(request)]
    limit = _EMULATED_IMPORT_SECONDS if environment.emulator else _IMPORT_SECONDS
    finished = _with_environment(environment, sandbox).run(
        command, site, [site], env=_variables(environment, site), gpus=True, timeout=limit
    )
    steps = re.findall(r"(?m)^step: (.*)$", finished.output) or ["Python does not start"]
    # The status alone is not enough: a module could end the process with 0 before the others are tried.
    if finished.status != 0 or steps[-1] != "done":
        raise CheckFailed(f"{steps[-1].rstrip('.')} {under}: {_cause_of_failure(finished)}")
    detail = f"{', '.join(modules)} {under}"
    if without_packages:
        detail += "; the code of their packages was not run, since it needs a GPU"
    if assertions:
        detail += f"; assertions that hold: {len(assertions)}"
    # A free-threaded Python does so for a module that does not declare itself safe without the GIL.
    if enabler := re.search(r"(?m)^enables the GIL: (.*)$", finished.output):
        detail += f"; importing {enabler[1]} turns the GIL back on"
    elif environment.facts.machine.free_threaded:
        detail += "; the GIL stays off"
    return detail


def _cause_of_failure(finished: process.Finished) -> str:
    # Python gives a fatal signal as a negative status, and bubblewrap as 128 plus the signal.
    signal = -finished.status if finished.status < 0 else finished.status - 128
    if signal <= 0:
        return finished.tail(1)
    return "it hangs" if finished.timed_out else f"Python dies of signal {signal}"


def gpu_for(
    wheels: Sequence[UnpackedWheel], environment: PythonEnvironment, sandbox: Sandbox, exact: Archs = ()
) -> tuple[int, Arch]:
    """The number and kind of a GPU that can run the wheels."""
    variables = process.clean_environment(keep=_DRIVER_VARIABLES) | environment.variables
    sandbox = _with_environment(environment, sandbox)

    def confine(command: process.Command, cwd: Path) -> process.Command:
        return sandbox.around(command, cwd, [cwd], gpus=True, env=variables)

    # As in `Sandbox.run`, the variables are for the Python inside, and not for bubblewrap.
    machine = probe(environment.python, {} if sandbox.program else variables, confine).machine
    gpus = [Arch.parse(gpu) for gpu in machine.gpus]
    for number, gpu in enumerate(gpus):
        if not any(unserved([gpu], wheel.name.tag.archs, exact) for wheel in wheels):
            return number, gpu
    has = f"has only {', '.join(map(str, sorted(set(gpus))))}" if gpus else "has no GPU that torch can use"
    raise FarmError(f"The GPU checks of {wheels[0].name.label} cannot run: this machine {has}.")


def gpu_checks(
    environment: PythonEnvironment, site: Path, files: Sequence[Path], number: int, sandbox: Sandbox
) -> str:
    """Run a recipe's test files with pytest, on the GPU with this number."""
    folder = site.with_name("checks")
    folder.mkdir()
    # Without this file, pytest would look for settings in the folders above.
    (folder / "pytest.ini").write_text("[pytest]\n")
    for file in files:
        boundary.copy_file(file, file.parent, folder / file.name)
    variables = _variables(environment, site, _DRIVER_VARIABLES)
    # `number` counts among the GPUs that the user has made visible.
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
    sandbox = _with_environment(environment, sandbox).showing([site])
    finished = sandbox.run(command, folder, [folder], env=variables, gpus=True, timeout=_GPU_CHECKS_SECONDS)
    if finished.status != 0:
        raise CheckFailed(f"The GPU checks fail:\n{finished.tail(30)}")
    return _summarise_report(folder)


def _summarise_report(folder: Path) -> str:
    """The wheel's code could end pytest with status 0, so only a report shows that the checks ran."""
    try:
        report = boundary.read_file(folder / "report.xml", folder, _MAX_REPORT_BYTES)
        cases = ElementTree.fromstring(report).findall(".//testcase")
    except (OSError, ElementTree.ParseError, boundary.UnsafeFile):
        raise CheckFailed("The GPU checks ended without a report, so nothing shows that they ran.") from None
    skipped = sum(case.find("skipped") is not None for case in cases)
    if skipped == len(cases):
        raise CheckFailed("Every GPU check was skipped, which proves nothing.")
    return f"{len(cases) - skipped} passed, {skipped} skipped"
