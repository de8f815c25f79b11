"""What a build is given, whoever provides it."""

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
    def variables(self) -> dict[str, str]:
        # Where CUDA is installed too, hipcc may take itself for a front to nvcc.
        return {"HIP_PLATFORM": "amd"} if self.is_rocm else {}

    @cached_property
    def versions(self) -> dict[str, str]:
        """Exact versions, which stand for the compilers in the object cache's key."""
        gcc = {"gcc": self._ask(self.cxx, "-dumpfullversion"), "target": self._ask(self.cxx, "-dumpmachine")}
        patterns = (
            {"hipcc": r"HIP version: *(\S+)", "clang": r"clang version (\S+)"}
            if self.is_rocm
            else {"nvcc": r", V(\S+)"}
        )
        answer, found = self._ask(self.nvcc, "--version"), {}
        for name, pattern in patterns.items():
            if not (version := re.search(pattern, answer)):
                raise FarmError(f"{self.nvcc} --version does not report the version of {name}.")
            found[name] = version[1]
        return found | gcc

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
    compilers: Compilers
    environment: PythonEnvironment
    packages: Path | None = None
    """The prefix of the recipe's `toolchain_packages`."""

    @property
    def folders(self) -> list[Path]:
        c = self.compilers
        programs = [
            spelling.parents[1] for each in (c.nvcc, c.cc, c.cxx) for spelling in (each, each.resolve())
        ]
        return [*programs, c.cuda, *self.environment.folders, *filter(None, [self.packages])]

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
