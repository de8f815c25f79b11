"""The wrapper's rules: what a build script asked for becomes what the tag promises.

A compile runs in the build's folder and names every file relative to it, so that neither the object
nor its cache key holds a path of this machine.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from farm.catalog import Build, matches
from farm.combos import Arch, Archs, Minor
from farm.compiler.arguments import CompilerOption, parse, unparse
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper.processor_flags import for_processor
from farm.fetch.torch_files import installed_cxx_standard
from farm.hashing import digest

SOURCE_SUFFIXES = (".cu", ".hip", ".cpp", ".cc", ".cxx", ".c")
_INCLUDE_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
# With one of these, the compiler makes no object.
_NO_OBJECT = {"-E", "-S", "-M", "-MM"}
# The targets, the host compiler and the parallelism are wheelfarm's choice, not the script's.
_OVERRIDDEN = {
    "nvcc": ("-gencode", "-arch", "-code", "-ccbin", "-t", "--compress-mode"),
    "hipcc": ("--offload-arch",),
}
# These name files of one particular build, and so would keep its objects from serving another.
_PER_BUILD = ("-o", "-MF", "-MT", "-MQ", "-MD", "-MMD", "-MP", "-B")
# These write further files beside the source, where a compiler cannot write.
_KEEPS_FILES = re.compile(r"--?(keep|keep-dir|save-temps)(=.*)?|-Wp,-M.*")
# Code tuned to the builder's processor may crash on a user's.
_NATIVE = re.compile(r"-m(arch|tune|cpu)=native")
# Wheels are stripped, so debug information would only cost time. The kernels' line tables can take longer to
# compress than the kernels take to compile.
_DEBUG = re.compile(r"-g\d?|-ggdb\d?|-f(debug|file|macro)-prefix-map=.*|--?(lineinfo|generate-line-info)")
# torch defines these for every file, and they differ between its releases.
_TORCH_MACROS = ("PYBIND11_", "TORCH_API_INCLUDE_EXTENSION_H", "Py_LIMITED_API", "_GLIBCXX_USE_CXX11_ABI")
# With one of these, an object holds code that a later step of nvcc's links into machine code.
_RELOCATABLE = {
    CompilerOption("-rdc", "true"),
    *map(CompilerOption, ("-dc", "-dlto", "--dlink-time-opt", "-lto", "--lto")),
}
# One of torch's libraries, as a link names it: by -l, or by its path.
_TORCH_LIBRARY = re.compile(r"(-l|(.*/)?lib)(torch|c10)(_\w+)?(\.so)?")
_STATIC_RUNTIME = ("-static-libstdc++", "-static-libgcc")
# CUDA 12.8 has this mode too, but drivers before 550 cannot read it.
_BEST_COMPRESSION_FROM = Minor(13, 0)


@dataclass(frozen=True)
class CompileCommand:
    """The compile of one file."""

    tool: str
    """`nvcc`, `hipcc`, `cc` or `cxx`."""
    source: str
    """Relative to the build's folder."""
    options: tuple[CompilerOption, ...]
    output: Path
    """Where the script wants the object."""
    depfile: Path | None
    torch_free: bool
    """Whether the recipe says that its object is the same for every torch and Python."""
    is_probe: bool = False
    """Whether the script compiles it to learn something about the compiler."""
    env: dict[str, str] = field(default_factory=dict)
    archs: Archs = ()
    """Those that nvcc makes machine code for."""
    ptx_arch: Arch | None = None
    """If set, the machine code is made from this architecture's PTX, which is compiled once for all."""

    @property
    def is_relocatable(self) -> bool:
        return not _RELOCATABLE.isdisjoint(self.options)

    @property
    def made(self) -> str:
        """Where the object is left, relative to the build's folder."""
        return f"objects/{digest([self.source, self.output])[:16]}.o"

    @property
    def name(self) -> str:
        """Relative to the root of the source, as recipes name files."""
        return self.source.removeprefix("src/")

    @property
    def include_folders(self) -> tuple[str, ...]:
        return tuple(option.value or "" for option in self.options if option.name in _INCLUDE_FOLDERS)


@dataclass(frozen=True)
class FlagRules:
    build: Build
    workspace: Workspace

    def apply(self, tool: str, arguments: Sequence[str], cwd: Path) -> CompileCommand | list[str]:
        """A compile to schedule, or the arguments for a call that is none: a link, or a question."""
        asked = list(parse(arguments))
        options = for_processor(self._enforced(tool, asked), self.build.combination.platform)
        source_file = _the_file_to_compile(asked)
        if source_file is None:
            return self._unscheduled(tool, arguments, asked, options)

        source = self.workspace.relative(cwd / source_file.name)
        name = source.removeprefix("src/")
        torch_free = tool == "nvcc" and matches(name, self.build.release.torch_free)
        options = list(self._portable([option for option in options if option != source_file], cwd))
        options = self._free_of_torch(options) if torch_free else self._bound_to_torch(options, name, tool)
        if tool == "nvcc":
            options.insert(0, CompilerOption("-I", "headers/mergeable"))

        values = {option.name: option.value for option in asked}
        output = cwd / (values.get("-o") or Path(source).with_suffix(".o").name)
        depfile = values.get("-MF")
        # CMake and setuptools try the compiler out on small files of their own.
        is_probe = not source.startswith("src/") or "CMakeFiles" in cwd.parts
        call = CompileCommand(
            tool, source, tuple(options), output, cwd / depfile if depfile else None, torch_free, is_probe
        )
        return replace(call, archs=self.build.combination.archs) if tool == "nvcc" else call

    def _unscheduled(
        self, tool: str, arguments: Sequence[str], asked: list[CompilerOption], enforced: list[CompilerOption]
    ) -> list[str]:
        if not any(map(_is_file, asked)):  # a question, such as --version
            return list(arguments)
        # torch catches the exceptions of what links to it, so the two must share one C++ runtime.
        # LDFLAGS cannot make that difference: it reaches every library of a build.
        if any(_TORCH_LIBRARY.fullmatch(option.name) for option in asked):
            enforced = [option for option in enforced if (option.value or option.name) not in _STATIC_RUNTIME]
        # `-s` strips the symbols. The linker refuses that if it is to keep the relocations, which name them.
        if any("--emit-relocs" in argument for argument in arguments):
            enforced = [option for option in enforced if option.name != "-s"]
        # A link through nvcc makes device code too, so it needs the same targets and host compiler.
        host_compiler = (
            ["-ccbin", str(self.workspace.build_environment.compilers.cxx)] if tool == "nvcc" else []
        )
        return [*host_compiler, *unparse(enforced)]

    def _enforced(self, tool: str, asked: list[CompilerOption]) -> Iterator[CompilerOption]:
        """The script's options, with the tag's targets in place of its own."""
        for option in asked:
            if option.name == "-Xcompiler":
                for flag in _split_host_flags(option.value or ""):
                    if not _NATIVE.fullmatch(flag):
                        yield CompilerOption("-Xcompiler", flag)
            elif not _NATIVE.fullmatch(option.name) and option.name not in _OVERRIDDEN.get(tool, ()):
                yield option
        combination = self.build.combination
        if tool == "hipcc":
            yield from (CompilerOption("--offload-arch", str(arch)) for arch in combination.archs)
        if tool == "nvcc":
            yield from gencodes(combination.archs, asked)
            yield CompilerOption("-Xfatbin", "-compress-all")
            if combination.runtime.version >= _BEST_COMPRESSION_FROM:
                yield CompilerOption("--compress-mode", "size")

    def _portable(self, options: Iterable[CompilerOption], cwd: Path) -> Iterator[CompilerOption]:
        """Without the paths of this machine and of this build."""
        for option in options:
            if (
                option.name in _PER_BUILD
                or _DEBUG.fullmatch(option.name)
                or _KEEPS_FILES.fullmatch(option.name)
            ):
                continue
            if option.name not in (*_INCLUDE_FOLDERS, "-include"):
                yield option
                continue
            path = cwd / (option.value or "")
            if self.workspace.sees(path):
                yield CompilerOption(option.name, self.workspace.relative(path))
            elif option.name == "-include":  # the compiler looks for it along the include path
                yield option
            # A folder that does not exist is dropped. Older torches name several.

    def _free_of_torch(self, options: list[CompilerOption]) -> list[CompilerOption]:
        """Nothing is left that differs between torch releases or Pythons, except the C++ ABI."""
        stand_ins = ["headers/slim"]
        # Only on request, since they offer less than torch's headers, which other recipes' kernels may read.
        if self.build.release.torch_free_numbers:
            stand_ins.append("headers/numbers")
        return [
            *(CompilerOption("-I", folder) for folder in stand_ins),
            *(option for option in options if not self._comes_from_torch(option)),
            *self.workspace.cuda_includes(),
            # The slim headers include torch's real ones for random numbers.
            CompilerOption("-I", "site/torch/include"),
            *self.workspace.library_includes(having="curand_kernel.h"),
            self._abi_macro(options),
            CompilerOption("-std", f"c++{self.build.release.torch_free_std}"),
        ]

    def _comes_from_torch(self, option: CompilerOption) -> bool:
        if option.name in _INCLUDE_FOLDERS:
            return self.workspace.is_pythons(option.value or "")
        if option.name == "-D":
            return str(option.value).startswith(_TORCH_MACROS)
        return option.name == "-std"

    def _abi_macro(self, options: list[CompilerOption]) -> CompilerOption:
        # A setup.py may force the ABI; then its kernels must follow. The last definition counts.
        for option in reversed(options):
            if option.name == "-D" and str(option.value).startswith("_GLIBCXX_USE_CXX11_ABI="):
                return option
        has_cxx11_abi = bool(self.workspace.build_environment.environment.facts.machine.cxx11_abi)
        return CompilerOption("-D", f"_GLIBCXX_USE_CXX11_ABI={int(has_cxx11_abi)}")

    @cached_property
    def _cxx_std(self) -> int:
        """The standard that torch's headers need. A nightly's or a container's torch is asked itself."""
        torch_build = self.build.combination.torch_build
        site = self.workspace.build_environment.environment.facts.site
        if site and (not torch_build or (self.build.host and self.build.torch_facts_source)):
            return installed_cxx_standard(site) or 17
        return torch_build.cxx_std if torch_build else 17

    def _leads_to_torch(self, option: CompilerOption) -> bool:
        """Whether it puts torch's headers on the include path."""
        if option.name not in _INCLUDE_FOLDERS:
            return False
        return self.workspace.sees(self.workspace.root / (option.value or "") / "c10")

    def _bound_to_torch(self, options: list[CompilerOption], name: str, tool: str) -> list[CompilerOption]:
        build = self.build
        # Upstream may pin a standard that this torch's headers have outgrown. A file that cannot reach
        # those headers keeps it, since not all C++17 is valid C++20.
        if self._cxx_std > 17 and any(map(self._leads_to_torch, options)):
            newer = {
                CompilerOption("-std", f"{dialect}17"): CompilerOption("-std", f"{dialect}{self._cxx_std}")
                for dialect in ("c++", "gnu++")
            }
            options = [newer.get(option, option) for option in options]
        if matches(name, build.release.lean):
            options = [CompilerOption("-I", "headers/lean"), *options]
        # Kernels do not get these macros, so that trimmed and whole wheels share their objects.
        if build.trim and tool in ("cc", "cxx"):
            sizes = [str(size) for size in build.trim]
            options = [
                *options,
                CompilerOption("-D", f"WHEELFARM_TRIM={','.join(sizes)}"),
                CompilerOption("-D", f'WHEELFARM_TRIM_TEXT="{", ".join(sizes)}"'),
            ]
        return [*options, *self.workspace.cuda_includes(), *self.workspace.library_includes()]


def _is_file(option: CompilerOption) -> bool:
    return not option.name.startswith("-")


def _the_file_to_compile(options: list[CompilerOption]) -> CompilerOption | None:
    """None unless the call turns exactly one source file into an object."""
    names = {option.name for option in options}
    if not names & {"-c", "-dc"} or names & _NO_OBJECT:
        return None
    sources = [option for option in options if _is_file(option) and option.name.endswith(SOURCE_SUFFIXES)]
    return sources[0] if len(sources) == 1 else None


def gencodes(archs: Archs, asked: Iterable[CompilerOption]) -> list[CompilerOption]:
    """Machine code for exactly these architectures.

    Where a file asks for `sm_90a`, that stays: it uses instructions that plain `sm_90` lacks.
    """
    targets = " ".join(
        option.value or "" for option in asked if option.name in ("-gencode", "-arch", "-code")
    )
    options = []
    for arch in archs:
        for suffix in sorted(_suffixes(arch, targets)):
            target = f"{arch.number}{suffix}"
            options.append(CompilerOption("-gencode", f"arch=compute_{target},code=sm_{target}"))
    return options


def _suffixes(arch: Arch, targets: str) -> set[str]:
    """Those that the script's targets give this architecture. The plain one is empty."""
    if own := set(re.findall(rf"(?:sm|compute)_{arch.number}([af]?)\b", targets)):
        return own
    # `sm_120f` asks for the instructions of a whole family, and so speaks for sm121 too.
    for number in map(int, re.findall(r"(?:sm|compute)_(\d{3})f\b", targets)):
        if number // 10 == arch.number // 10 and number < arch.number:
            return {"f"}
    return {""}


def target_of(gencode: CompilerOption) -> Arch:
    """The architecture of one of `gencodes`' options."""
    return Arch.parse(str(gencode.value).rpartition("=")[2])


def _split_host_flags(host_flags: str) -> list[str]:
    """nvcc takes a list of them, split at spaces and at commas that are not escaped."""
    return [flag for flag in re.split(r"(?<!\\),|\s+", host_flags.strip("'\"")) if flag]
