"""The compilers, Python and torch that a build is given, whichever toolchain provides them."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from farm.combos import CUDAS, Minor, Runtime
from farm.errors import FarmError
from farm.system import process
from farm.toolchain.environments import PythonEnvironment

# Where CUDA is installed too, hipcc may take itself for a front to nvcc.
_ROCM_VARIABLES = {"HIP_PLATFORM": "amd"}


@dataclass(frozen=True)
class Compilers:
    nvcc: Path
    """Under ROCm, hipcc."""
    cc: Path
    cxx: Path
    cuda: Path
    """The folder that holds the toolkit's `include`, and its `lib` or `lib64`."""
    gcc_root: Path | None = None
    """The folder that holds gcc with all its headers, if it works from wherever that is."""
    is_rocm: bool = False

    @property
    def inherited(self) -> list[str]:
        """The user's variables that these compilers may need, as under a module system."""
        return [] if self.gcc_root else ["LD_LIBRARY_PATH"]

    @property
    def variables(self) -> dict[str, str]:
        return dict(_ROCM_VARIABLES) if self.is_rocm else {}

    @cached_property
    def versions(self) -> dict[str, str]:
        """Exact versions, for the wheel's record and the object cache's key."""
        return toolkit_versions(self.nvcc, is_rocm=self.is_rocm) | gcc_versions(self.cxx)

    @property
    def runtime(self) -> Runtime:
        return runtime_of(self.versions)


def toolkit_versions(program: Path, *, is_rocm: bool) -> dict[str, str]:
    """Those of nvcc, or of hipcc and its clang."""
    if is_rocm:
        patterns = {"hipcc": r"HIP version: *(\S+)", "clang": r"clang version (\S+)"}
    else:
        patterns = {"nvcc": r", V(\S+)"}
    answer, versions = _ask(program, "--version", _ROCM_VARIABLES if is_rocm else {}), {}
    for name, pattern in patterns.items():
        found = re.search(pattern, answer)
        if not found:
            raise FarmError(f"{program} --version does not report the version of {name}.")
        versions[name] = found[1]
    return versions


def gcc_versions(cxx: Path) -> dict[str, str]:
    return {"gcc": _ask(cxx, "-dumpfullversion", {}), "target": _ask(cxx, "-dumpmachine", {})}


def runtime_of(versions: dict[str, str]) -> Runtime:
    if "hipcc" in versions:
        return Runtime("rocm", Minor.of(versions["hipcc"]))
    return Runtime("cuda", Minor.of(versions["nvcc"]))


def _ask(program: Path, question: str, variables: dict[str, str]) -> str:
    env = process.clean_environment(keep=["LD_LIBRARY_PATH"]) | variables
    return process.output_of([program, question], doing=f"run {program}", env=env).strip()


@dataclass(frozen=True)
class BuildEnvironment:
    kind: str
    """The toolchain's name, for the wheel's record."""
    compilers: Compilers
    environment: PythonEnvironment
    packages: Path | None = None
    """The prefix of the recipe's `toolchain_packages`."""
    library_headers: Path | None = None
    """A prefix with the headers of cuBLAS and the like, where neither the toolkit nor torch brings them."""
    remarks: dict[str, str] = field(default_factory=dict, hash=False)
    """What the wheel's record is to say of this toolchain, besides its versions."""

    @property
    def folders(self) -> list[Path]:
        """What the sandbox must show of it."""
        compilers, folders = self.compilers, []
        for program in (compilers.nvcc, compilers.cc, compilers.cxx):
            # A compiler needs what lies beside its `bin`, and it may be a link to one elsewhere.
            folders += [program.parents[1], program.resolve().parents[1]]
        folders += [compilers.cuda, *self.environment.folders]
        return [*folders, *filter(None, (self.packages, self.library_headers))]

    def describe(self) -> dict[str, str]:
        machine = self.environment.facts.machine
        described = {"kind": self.kind, **self.compilers.versions, "python": machine.python}
        if machine.free_threaded:
            described["python"] += " free-threaded"
        if machine.torch and machine.runtime:
            described["torch"] = machine.torch
            is_newer_than_facts = machine.runtime.kind == "cuda" and machine.runtime.version not in CUDAS
            if is_newer_than_facts and self.compilers.runtime < machine.runtime:
                described["stand-in"] = (
                    f"nvcc {self.compilers.runtime.version} stood in for {machine.runtime.version}"
                )
            elif machine.runtime != self.compilers.runtime:
                described["stand-in"] = (
                    f"torch's {machine.runtime} build stood in for its {self.compilers.runtime} build"
                )
        return described | self.remarks
