"""The machine's own nvcc, gcc, Python and torch, once they are seen to agree."""

import os
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm import process
from farm.catalog import Host
from farm.combos import CUDAS, Combination, Minor
from farm.errors import Refused
from farm.toolchain.base import Compilers, Toolchain
from farm.toolchain.environments import Environment
from farm.toolchain.probe import active_python, probe

_INSTEAD = "or leave --toolchain host out"
# A module system or a container may have set these for the machine's Python and driver.
_NEEDED = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE")


@cache
def environment(python: Path | None = None) -> Environment:
    python = (python or active_python()).absolute()
    variables = process.clean_environment(python.parent, keep=_NEEDED)
    facts = probe(python, variables)
    if not facts.machine.runtime:
        found = f"a CPU build of torch ({facts.machine.torch})" if facts.machine.torch else "no torch"
        raise Refused(f"{python} has {found}. Install a CUDA build of torch there, {_INSTEAD}.")
    return Environment(python, facts, variables)


@cache
def toolchain(python: Path | None = None) -> Toolchain:
    env, compilers = environment(python), _compilers()
    runtime, nvcc = env.facts.machine.runtime, compilers.cuda_version
    if runtime and (runtime.kind, runtime.version) != ("cuda", nvcc):
        raise Refused(
            f"{compilers.nvcc} is CUDA {nvcc}, but the torch of {env.python} is built for {runtime.title}.\n"
            f"Set CUDA_HOME to a {runtime.title} toolkit, {_INSTEAD}."
        )
    if nvcc in CUDAS and (gcc := _gcc_major(compilers)) > CUDAS[nvcc].newest_gcc:
        raise Refused(
            f"{compilers.cxx} is gcc {gcc}, but nvcc {nvcc} accepts gcc {CUDAS[nvcc].newest_gcc} at most.\n"
            f"Set CC and CXX to an older one, {_INSTEAD}."
        )
    if not (env.facts.include / "Python.h").exists():
        raise Refused(f"{env.python} has no Python.h. Install its development package, {_INSTEAD}.")
    return Toolchain("host", compilers, env)


def describe(python: Path | None = None) -> Host:
    found = toolchain(python)
    return Host(found.environment.facts.machine, _gcc_major(found.compilers), python)


def require(env: Environment, combination: Combination, requirements: Iterable[str] = ()) -> None:
    """Refuse unless the environment is that combination's, and has the packages."""
    machine = env.facts.machine
    has = (machine.runtime, Minor.of(machine.torch or ""), Minor.of(machine.python))
    if has != (combination.runtime, combination.torch, combination.python):
        raise Refused(
            f"{env.python} is Python {machine.python} with torch {machine.torch} for {machine.runtime}, not "
            f"Python {combination.python} with torch {combination.torch} for {combination.runtime}.\n"
            f"Choose another with --python, {_INSTEAD}."
        )
    listing = (
        "import importlib.metadata as m\nfor d in m.distributions(): print(d.metadata['Name'], d.version)"
    )
    lines = process.output_of([env.python, "-c", listing], doing="list packages", env=env.variables)
    installed = {
        canonicalize_name(line.split()[0]): line.split()[-1] for line in lines.splitlines()[::-1] if line
    }
    for wanted in map(Requirement, requirements):
        version = installed.get(canonicalize_name(wanted.name))
        applies = not wanted.marker or wanted.marker.evaluate({"python_version": str(combination.python)})
        if applies and not (version and wanted.specifier.contains(version, prereleases=True)):
            raise Refused(f"{env.python} lacks {wanted}. Install it there, {_INSTEAD}.")


def _compilers() -> Compilers:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = (
        shutil.which(f"{home}/bin/nvcc")
        if home
        else shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    )
    if not nvcc:
        where = f"in {home}/bin" if home else "on PATH"
        raise Refused(f"There is no nvcc {where}. Set CUDA_HOME to a CUDA toolkit, {_INSTEAD}.")
    cc, cxx = (
        shutil.which(os.environ.get(variable) or name) for variable, name in (("CC", "gcc"), ("CXX", "g++"))
    )
    if not cc or not cxx:
        raise Refused(f"There is no gcc and g++ on PATH, or as CC and CXX. Install them, {_INSTEAD}.")
    root = Path(nvcc).resolve().parents[1]
    homes = [root, *root.glob("targets/*"), Path(nvcc).parents[1]]
    if not (cuda := next((home for home in homes if (home / "include/cuda_runtime.h").exists()), None)):
        raise Refused(f"{nvcc} comes without cuda_runtime.h. Install the whole CUDA toolkit, {_INSTEAD}.")
    return Compilers(Path(nvcc).resolve(), Path(cc).absolute(), Path(cxx).absolute(), cuda)


def _gcc_major(compilers: Compilers) -> int:
    return Minor.of(compilers.describe()["gcc"]).major
