"""What a build is given, whoever provides it."""

import re
from dataclasses import dataclass
from pathlib import Path

from farm import process
from farm.combos import Minor
from farm.errors import FarmError
from farm.toolchain.environments import Environment


@dataclass(frozen=True)
class Compilers:
    nvcc: Path
    cc: Path
    cxx: Path
    cuda: Path
    """The folder that holds CUDA's `include`, and its `lib` or `lib64`."""
    gcc_root: Path | None = None
    """The folder that holds gcc with all its headers, if it works from wherever that is."""

    def describe(self) -> dict[str, str]:
        """Exact versions, which stand for the compilers in the object cache's key."""
        env = process.clean_environment()
        nvcc = process.output_of([self.nvcc, "--version"], doing=f"run {self.nvcc}", env=env)
        gcc = process.output_of([self.cxx, "-dumpfullversion"], doing=f"run {self.cxx}", env=env)
        target = process.output_of([self.cxx, "-dumpmachine"], doing=f"run {self.cxx}", env=env)
        if not (release := re.search(r"release \d+\.\d+, V(\S+)", nvcc)):
            raise FarmError(f"{self.nvcc} does not report a CUDA release.")
        return {"nvcc": release[1], "gcc": gcc.strip(), "target": target.strip()}

    @property
    def cuda_version(self) -> Minor:
        return Minor.of(self.describe()["nvcc"])


@dataclass(frozen=True)
class Toolchain:
    kind: str
    compilers: Compilers
    environment: Environment

    def describe(self) -> dict[str, str]:
        machine = self.environment.facts.machine
        versions = {"python": machine.python, "torch": machine.torch or ""}
        return {"kind": self.kind, **self.compilers.describe(), **versions}
