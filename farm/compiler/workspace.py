"""The folder that a build runs in. It looks the same on every machine:

src/      the source
bin/      nvcc, gcc and g++, which are the wrapper, and ninja
cuda/     CUDA_HOME: the toolkit, with the wrapper as its nvcc
gcc, site, python, prefix, headers      links to a managed gcc, torch's folder, Python's headers and ours
"""

import os
import shlex
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from farm import process
from farm.catalog import Build
from farm.compiler.arguments import Option
from farm.toolchain.base import Toolchain

_HERE = Path(__file__).parent
_TOOLS = {"nvcc": "nvcc", "gcc": "cc", "cc": "cc", "g++": "cxx", "c++": "cxx"}
# ninja is to hand over every file at once; the scheduler decides which run.
_ALL_FILES = "512"
_OPTIMISED = "-O2 -DNDEBUG -fno-strict-overflow"


@dataclass(frozen=True)
class Workspace:
    root: Path
    toolchain: Toolchain

    @property
    def source(self) -> Path:
        return self.root / "src"

    @cached_property
    def _links(self) -> dict[str, Path]:
        facts = self.toolchain.environment.facts
        site = {"site": facts.site} if facts.site else {}
        return {**site, "python": facts.include, "prefix": facts.base_prefix / "include"}

    def create(self) -> None:
        for folder in ("bin", "cuda/bin", "tmp", "objects", "dist"):
            (self.root / folder).mkdir(parents=True)
        for name, target in {**self._links, "headers": _HERE / "headers"}.items():
            (self.root / name).symlink_to(target)
        if gcc_root := self.toolchain.compilers.gcc_root:
            (self.root / "gcc").symlink_to(gcc_root)
        (self.root / "bin" / "ninja").symlink_to(process.own_program("ninja"))
        for name, tool in _TOOLS.items():
            command = shlex.join([sys.executable, "-IS", str(_HERE / "shim.py"), str(self.root), tool])
            (self.root / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.root / "bin" / name).chmod(0o755)
        self._create_cuda_home()

    def _create_cuda_home(self) -> None:
        cuda, home = self.toolchain.compilers.cuda, self.root / "cuda"
        libraries = cuda / "lib64" if (cuda / "lib64").exists() else cuda / "lib"
        links = {"include": cuda / "include", "lib64": libraries, "bin/nvcc": self.root / "bin" / "nvcc"}
        for name, target in links.items():
            (home / name).symlink_to(target)

    def relative(self, path: Path) -> str:
        """A path as the compiler is given it."""
        path = Path(os.path.normpath(path))
        if path.is_relative_to(self.root):
            return str(path.relative_to(self.root))
        for name, target in self._links.items():
            # Under a system Python, the prefix's subfolders belong to other packages.
            if path == target or (name != "prefix" and path.is_relative_to(target)):
                return str(name / path.relative_to(target))
        return str(path)

    def compiler(self, tool: str) -> list[str]:
        """How a compile starts. gcc is reached by way of the link, and so names its own headers that way."""
        compilers = self.toolchain.compilers
        gcc, flags = compilers.cc if tool == "cc" else compilers.cxx, []
        if compilers.gcc_root:
            gcc = "gcc" / gcc.relative_to(compilers.gcc_root)
            flags = ["-no-canonical-prefixes", "-fno-canonical-system-headers"]
        if tool == "nvcc":
            return [str(compilers.nvcc), "-ccbin", str(gcc), *(f"-Xcompiler={flag}" for flag in flags)]
        return [str(gcc), *flags]

    def is_pythons(self, relative: str) -> bool:
        return relative.partition("/")[0] in self._links

    def cuda_includes(self) -> list[Option]:
        """nvcc adds these itself, but by their absolute paths."""
        folders = [Option("-I", "cuda/include"), Option("-isystem", "cuda/include/cccl")]
        return [option for option in folders if (self.root / str(option.value)).exists()]

    def library_includes(self, having: str = "") -> list[Option]:
        """The headers of cuBLAS and the like that came with torch, if the toolkit lacks them."""
        if having and (self.root / "cuda/include" / having).exists():
            return []
        folders = sorted(self.root.glob("site/nvidia/*/include"))
        return [Option("-isystem", self.relative(folder)) for folder in folders if (folder / having).exists()]

    def compiler_environment(self) -> dict[str, str]:
        folders = self.toolchain.compilers.cxx.parent, self.toolchain.compilers.nvcc.parent
        kept = ["LD_LIBRARY_PATH"] if self.toolchain.kind == "host" else []
        return process.clean_environment(*folders, keep=kept) | {"TMPDIR": str(self.root / "tmp")}

    def script_environment(self, build: Build) -> dict[str, str]:
        """What upstream's build script sees. None of the user's settings or credentials is in it."""
        python, tools = self.toolchain.environment.variables, self.root / "bin"
        link = "g++ -shared -pthread -s"
        return {
            **python,
            # In place of those that built this Python, which name its folders.
            "CFLAGS": _OPTIMISED,
            "CXXFLAGS": _OPTIMISED,
            **build.release.env,
            "PATH": os.pathsep.join([str(tools), python["PATH"]]),
            "TMPDIR": str(self.root / "tmp"),
            "CUDA_HOME": str(self.root / "cuda"),
            "CUDACXX": str(tools / "nvcc"),
            "PYTORCH_NVCC": "nvcc",  # torch would write the path into its ninja file without quotes
            "CC": "gcc",
            "CXX": "g++",
            "LDSHARED": link,
            "LDCXXSHARED": link,
            "TORCH_CUDA_ARCH_LIST": ";".join(arch.capability for arch in build.combination.archs),
            "MAX_JOBS": _ALL_FILES,
            "CMAKE_BUILD_PARALLEL_LEVEL": _ALL_FILES,
            "PYTHONUNBUFFERED": "1",
        }
