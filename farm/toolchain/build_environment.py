"""The compilers, Python and torch that a build is given, whichever toolchain provides them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from farm.combos import Minor, Runtime
from farm.errors import FarmError
from farm.system import process
from farm.toolchain.environments import PythonEnvironment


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
        # Where CUDA is installed too, hipcc may take itself for a front to nvcc.
        return {"HIP_PLATFORM": "amd"} if self.is_rocm else {}

    @cached_property
    def versions(self) -> dict[str, str]:
        """Exact versions, for the wheel's record and the object cache's key."""
        if self.is_rocm:
            patterns = {"hipcc": r"HIP version: *(\S+)", "clang": r"clang version (\S+)"}
        else:
            patterns = {"nvcc": r", V(\S+)"}
        answer, versions = self._ask(self.nvcc, "--version"), {}
        for name, pattern in patterns.items():
            found = re.search(pattern, answer)
            if not found:
                raise FarmError(f"{self.nvcc} --version does not report the version of {name}.")
            versions[name] = found[1]
        versions["gcc"] = self._ask(self.cxx, "-dumpfullversion")
        versions["target"] = self._ask(self.cxx, "-dumpmachine")
        return versions

    @property
    def runtime(self) -> Runtime:
        if self.is_rocm:
            return Runtime("rocm", Minor.of(self.versions["hipcc"]))
        return Runtime("cuda", Minor.of(self.versions["nvcc"]))

    def _ask(self, program: Path, question: str) -> str:
        env = process.clean_environment(keep=["LD_LIBRARY_PATH"]) | self.variables
        return process.output_of([program, question], doing=f"run {program}", env=env).strip()


@dataclass(frozen=True)
class BuildEnvironment:
    kind: str
    """The toolchain's name, for the wheel's record."""
    compilers: Compilers
    environment: PythonEnvironment
    packages: Path | None = None
    """The prefix of the recipe's `toolchain_packages`."""

    @property
    def folders(self) -> list[Path]:
        """What the sandbox must show of it."""
        compilers, folders = self.compilers, []
        for program in (compilers.nvcc, compilers.cc, compilers.cxx):
            # A compiler needs what lies beside its `bin`, and it may be a link to one elsewhere.
            folders += [program.parents[1], program.resolve().parents[1]]
        folders += [compilers.cuda, *self.environment.folders]
        return [*folders, self.packages] if self.packages else folders

    def describe(self) -> dict[str, str]:
        machine = self.environment.facts.machine
        described = {"kind": self.kind, **self.compilers.versions, "python": machine.python}
        if machine.torch and machine.runtime:
            described["torch"] = machine.torch
            if machine.runtime != self.compilers.runtime:
                described["stand-in"] = (
                    f"torch's {machine.runtime} build stood in for its {self.compilers.runtime} build"
                )
        return described
