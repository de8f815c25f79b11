"""The machine's own compilers, Python and torch, once they are seen to agree."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm.catalog import Host
from farm.combos import CUDAS, Combination, Minor, Runtime
from farm.errors import Refused
from farm.system import process
from farm.system.probe import active_python, probe
from farm.toolchain import host_compilers
from farm.toolchain.build_environment import BuildEnvironment, Compilers
from farm.toolchain.environments import PythonEnvironment
from farm.toolchain.host_compilers import INSTEAD

# A module system or a container may have set these for the machine's Python and driver.
_NEEDED = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE")


@cache
def environment(python: Path | None) -> PythonEnvironment:
    """It is the user's own, so it is probed outside the sandbox."""
    python = (python or active_python()).absolute()
    variables = process.clean_environment(python.parent, keep=_NEEDED)
    return PythonEnvironment(python, probe(python, variables), variables)


def toolchain(python: Path | None, kind: str = "cuda", links_torch: bool = True) -> BuildEnvironment:
    """`kind`, "cuda" or "rocm", is the toolkit to look for when the wheel does not link torch."""
    env = environment(python)
    runtime = _torchs_runtime(env) if links_torch else None
    compilers = host_compilers.find(runtime.kind if runtime else kind)
    if runtime:
        require_compiler(compilers, runtime, f"the torch of {env.python} is built for")
    cuda = None if compilers.is_rocm else CUDAS.get(compilers.runtime.version)
    if cuda and _gcc(compilers) > cuda.newest_gcc:
        raise Refused(
            f"{compilers.cxx} is gcc {_gcc(compilers)}, but nvcc {cuda.version} accepts "
            f"gcc {cuda.newest_gcc} at most.\nSet CC and CXX to an older one, {INSTEAD}."
        )
    if not (env.facts.include / "Python.h").exists():
        raise Refused(f"{env.python} has no Python.h. Install its development package, {INSTEAD}.")
    return BuildEnvironment("host", compilers, env)


def describe(python: Path | None = None, kind: str = "cuda", links_torch: bool = True) -> Host:
    """What a plan must know of this machine to name its wheels."""
    found = toolchain(python, kind, links_torch)
    return Host(found.environment.facts.machine, _gcc(found.compilers), python, found.compilers.runtime)


def require_compiler(compilers: Compilers, runtime: Runtime, wanted_by: str = "the build is for") -> None:
    if compilers.runtime != runtime:
        raise Refused(
            f"{compilers.nvcc} is {compilers.runtime.title}, but {wanted_by} {runtime.title}.\n"
            + host_compilers.how_to_choose(runtime.kind, runtime.title)
        )


def require(
    env: PythonEnvironment, combination: Combination, requirements: Iterable[str], links_torch: bool
) -> None:
    """Refuse unless the environment is that combination's, and has the packages."""
    machine = env.facts.machine
    is_same = Minor.of(machine.python) == combination.python
    if links_torch:
        is_same &= _torchs_runtime(env) == combination.runtime
        is_same &= Minor.of(machine.torch or "") == combination.torch
    if not is_same:
        raise Refused(
            f"{env.python} is Python {machine.python} with torch {machine.torch} for {machine.runtime}, not "
            f"Python {combination.python} with torch {combination.torch} for {combination.runtime}.\n"
            f"Choose another with --python, {INSTEAD}."
        )
    installed = {canonicalize_name(name): found.version for name, found in env.facts.distributions.items()}
    for requirement in map(Requirement, requirements):
        marker = requirement.marker
        if marker and not marker.evaluate({"python_version": str(combination.python)}):
            continue
        version = installed.get(canonicalize_name(requirement.name))
        if not version or not requirement.specifier.contains(version, prereleases=True):
            raise Refused(f"{env.python} lacks {requirement}. Install it there, {INSTEAD}.")


def _torchs_runtime(env: PythonEnvironment) -> Runtime:
    machine = env.facts.machine
    if not machine.runtime:
        found = f"a CPU build of torch ({machine.torch})" if machine.torch else "no torch"
        raise Refused(f"{env.python} has {found}. Install a CUDA or ROCm build of torch there, {INSTEAD}.")
    return machine.runtime


def _gcc(compilers: Compilers) -> int:
    return Minor.of(compilers.versions["gcc"]).major
