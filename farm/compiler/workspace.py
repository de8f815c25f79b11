"""The folder that a build runs in. It looks the same on every machine.

src/      the source
bin/      nvcc or hipcc, gcc and g++, which are all the wrapper, and ninja
cuda/     CUDA_HOME or ROCM_HOME: the toolkit and the recipe's packages, with the wrapper as compiler
gcc, site, python, prefix, headers    links to a managed gcc, torch's folder, Python's headers and ours
libraries a link to the headers of cuBLAS and the like, where neither the toolkit nor torch has them
objects/  the objects, which the wrapper copies to where the script wants them
tmp/, dist/    the script's temporary files, and its wheel

In the sandbox the script can write only in src/, tmp/ and dist/, and the compilers in none of these.
"""

import os
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from farm.compiler.arguments import CompilerOption
from farm.system import boundary, process
from farm.system.sandbox import NONE, Sandbox
from farm.toolchain.build_environment import BuildEnvironment

_PACKAGE = Path(__file__).parent
HEADERS = _PACKAGE / "headers"
# nvcc puts a hash of the source's absolute path into names, so the folder must have one name everywhere.
FIXED_ROOT = "/wheelfarm"
# What __DATE__ and __TIME__ stand for: 1980, as in the wheel's zip.
_FIXED_TIME = {"SOURCE_DATE_EPOCH": "315532800"}
# Each name under which a script may call gcc, and the tool that the wrapper takes it for.
_GCC_NAMES = {"gcc": "cc", "cc": "cc", "g++": "cxx", "c++": "cxx"}
_BINUTILS = ("ar", "ranlib", "ld", "nm", "objcopy", "strip")
# Those that come with the recipe's packages are newer than the compiler's, and must not be linked against.
_COMPILER_LIBRARIES = ("libstdc++", "libgcc", "libgomp")
_TORCH_HEADER_FOLDERS = ("ATen", "c10", "caffe2", "torch")


@dataclass(frozen=True)
class Workspace:
    root: Path
    build_environment: BuildEnvironment
    confinement: Sandbox = NONE
    """The machine's sandbox, before this build's folders are added to it."""

    @cached_property
    def sandbox(self) -> Sandbox:
        """It shows this folder, the toolchain, and what the wrapper needs of wheelfarm."""
        for_wrapper = [_PACKAGE, Path(sys.base_prefix), process.own_program("ninja")]
        return self.confinement.showing([self.root, *self.build_environment.folders, *for_wrapper])

    @property
    def source(self) -> Path:
        return self.root / "src"

    @property
    def writable(self) -> list[Path]:
        """For the script. The rest holds the links to the compilers, which it must not redirect."""
        return [self.source, self.root / "tmp", self.root / "dist"]

    @property
    def device_tool(self) -> str:
        return "hipcc" if self.build_environment.compilers.is_rocm else "nvcc"

    @cached_property
    def _python_links(self) -> dict[str, Path]:
        facts = self.build_environment.environment.facts
        site = {"site": facts.site} if facts.site else {}
        return {**site, "python": facts.include, "prefix": facts.base_prefix / "include"}

    def create(self) -> None:
        for folder in ("bin", "cuda/bin", "tmp", "objects", "dist"):
            (self.root / folder).mkdir(parents=True)
        self._create_links()
        for name, tool in {**_GCC_NAMES, self.device_tool: self.device_tool}.items():
            self._create_wrapper(name, tool)
        self._create_toolkit()

    def _create_links(self) -> None:
        compilers = self.build_environment.compilers
        links = {**self._python_links, "headers": HEADERS, "bin/ninja": process.own_program("ninja")}
        if compilers.gcc_root:
            links["gcc"] = compilers.gcc_root
            # conda's are called x86_64-conda-linux-gnu-ar and so on, and scripts call plain `ar`.
            prefix = str(compilers.cc).removesuffix("gcc")
            links |= {f"bin/{name}": Path(prefix + name) for name in _BINUTILS}
        if headers := self.build_environment.library_headers:
            links["libraries"] = next(headers.glob("targets/*/include"))
        if self.build_environment.environment.facts.torch_headers == links["prefix"]:
            self._create_site_view(links.pop("site"), links["prefix"])
        for name, target in links.items():
            (self.root / name).symlink_to(target)

    def _create_site_view(self, site: Path, prefix_headers: Path) -> None:
        """Show torch's headers where its wheels have them, so that kernels compile by the same command."""
        view = self.root / "site"
        (view / "torch" / "include").mkdir(parents=True)
        for folder in ("", "torch", "torch/include"):
            _link_missing(view / folder, (site / folder).glob("*"))
        _link_missing(view / "torch/include", [prefix_headers / name for name in _TORCH_HEADER_FOLDERS])

    def _create_wrapper(self, name: str, tool: str) -> None:
        # The real Python, since the sandbox does not show wheelfarm's virtual environment.
        python, shim = os.path.realpath(sys.executable), _PACKAGE / "wrapper" / "shim.py"
        command = shlex.join([python, "-IS", str(shim), str(self.root), tool])
        script = self.root / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)

    def _create_toolkit(self) -> None:
        """Scripts expect CUDA, cuDNN and the like in one folder, laid out as NVIDIA's installer does."""
        toolkit, home, packages = (
            self.build_environment.compilers.cuda,
            self.root / "cuda",
            self.build_environment.packages,
        )
        (home / "bin" / self.device_tool).symlink_to(self.root / "bin" / self.device_tool)
        added = [*packages.glob("targets/*"), packages] if packages else []
        libraries = toolkit / "lib64" if (toolkit / "lib64/libcudart.so").exists() else toolkit / "lib"
        _overlay(home / "include", toolkit / "include", [folder / "include" for folder in added])
        _overlay(home / "lib64", libraries, [folder / "lib" for folder in added])
        (home / "lib").symlink_to("lib64")
        if self.build_environment.compilers.is_rocm:  # its parts lie beside these, and scripts ask hipconfig
            for path in (*toolkit.iterdir(), toolkit / "bin" / "hipconfig"):
                link = home / path.relative_to(toolkit)
                if not link.exists():
                    link.symlink_to(path)

    def relative(self, path: Path) -> str:
        """A path as the compiler is given it: from the root, and through a link where one leads there."""
        path = Path(os.path.normpath(path))
        if path.is_relative_to(self.root):
            return str(path.relative_to(self.root))
        links = dict(self._python_links)
        if not self.build_environment.compilers.is_rocm:
            links["cuda/include"] = self.build_environment.compilers.cuda / "include"
        for name, target in links.items():
            # Under a system Python, the prefix's subfolders belong to other packages.
            if path == target or (name != "prefix" and path.is_relative_to(target)):
                return str(name / path.relative_to(target))
        return str(path)

    def sees(self, path: Path) -> bool:
        """Whether a path that the script names exists for it. It must not learn of any other."""
        return path.exists() and self.sandbox.shows(boundary.real_path(path))

    def program(self, tool: str) -> Path:
        """The real compiler behind a name of the wrapper."""
        compilers = self.build_environment.compilers
        return {"cc": compilers.cc, "cxx": compilers.cxx}.get(tool, compilers.nvcc)

    def compiler(self, tool: str) -> list[str]:
        """The first words of a compile's command."""
        if tool == "hipcc":
            return [str(self.program(tool))]
        gcc, gcc_flags = self.program("cc" if tool == "cc" else "cxx"), []
        if gcc_root := self.build_environment.compilers.gcc_root:
            # Run through the link, and told not to resolve it, gcc names its headers by relative paths.
            gcc = "gcc" / gcc.relative_to(gcc_root)
            gcc_flags = ["-no-canonical-prefixes", "-fno-canonical-system-headers"]
        if tool == "nvcc":
            return [
                str(self.program(tool)),
                "-ccbin",
                str(gcc),
                *(f"-Xcompiler={flag}" for flag in gcc_flags),
            ]
        return [str(gcc), *gcc_flags]

    def is_pythons(self, relative: str) -> bool:
        """Whether a path lies among Python's headers or packages."""
        return relative.partition("/")[0] in self._python_links

    def cuda_includes(self) -> list[CompilerOption]:
        """nvcc adds these itself, but by their absolute paths."""
        if self.build_environment.compilers.is_rocm:
            return []
        options = [CompilerOption("-I", "cuda/include"), CompilerOption("-isystem", "cuda/include/cccl")]
        return [option for option in options if (self.root / str(option.value)).exists()]

    def library_includes(self, having: str = "") -> list[CompilerOption]:
        """The headers of cuBLAS and the like that came with torch, or were downloaded for it.

        With `having`, only the folders that hold that header, and none if the toolkit has it.
        """
        if having and (self.root / "cuda/include" / having).exists():
            return []
        candidates = [*sorted(self.root.glob("site/nvidia/*/include")), self.root / "libraries"]
        folders = [folder for folder in candidates if (folder / having).exists()]
        return [CompilerOption("-isystem", self.relative(folder)) for folder in folders]

    def compiler_environment(self) -> dict[str, str]:
        compilers = self.build_environment.compilers
        env = process.clean_environment(compilers.cxx.parent, compilers.nvcc.parent, keep=compilers.inherited)
        return env | compilers.variables | _FIXED_TIME | {"TMPDIR": str(self.root / "tmp")}


def _overlay(view: Path, base: Path, added: list[Path]) -> None:
    """Show `base` at `view`, with whatever it lacks from the other folders."""
    if not added:
        view.symlink_to(base)
        return
    view.mkdir()
    for folder in (base, *added):
        wanted = [path for path in folder.glob("*") if not path.name.startswith(_COMPILER_LIBRARIES)]
        # Debian's toolkit has a link for libcublas.so and not its target. That must not hide the real one.
        _link_missing(view, filter(Path.exists, wanted))


def _link_missing(view: Path, paths: Iterable[Path]) -> None:
    """Give `view` a link to each path whose name it does not have yet."""
    for path in paths:
        if not os.path.lexists(view / path.name):
            (view / path.name).symlink_to(path)
