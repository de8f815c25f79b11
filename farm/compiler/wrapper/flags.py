"""The wrapper's rules: what a build script asked for becomes what the tag promises.

A compile runs in the work folder and names every file relative to it, so that neither the object
nor its cache key holds a path of this machine.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from farm.catalog import Build, matches
from farm.combos import Archs, Minor
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper.arguments import CompilerOption, parse, unparse
from farm.hashing import digest

_SOURCES = (".cu", ".hip", ".cpp", ".cc", ".cxx", ".c")
_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
# Targets, host compiler and parallelism are ours to choose.
_OURS = {
    "nvcc": ("-gencode", "-arch", "-code", "-ccbin", "-t", "--compress-mode"),
    "hipcc": ("--offload-arch",),
}
_PER_CALL = ("-o", "-MF", "-MT", "-MQ", "-MD", "-MMD", "-MP", "-B")
# These write further files beside the source, where a compiler cannot write.
_KEEPS_FILES = re.compile(r"--?(keep|keep-dir|save-temps)(=.*)?|-Wp,-M.*")
_NATIVE = re.compile(r"-m(arch|tune|cpu)=native")
# Wheels are stripped, so the host's debug information would only cost time.
_DEBUG = re.compile(r"-g\d?|-ggdb\d?|-f(debug|file|macro)-prefix-map=.*")
_TORCH_MACROS = ("PYBIND11_", "TORCH_API_INCLUDE_EXTENSION_H", "Py_LIMITED_API", "_GLIBCXX_USE_CXX11_ABI")
# CUDA 12.8 has this mode too, but drivers before 550 cannot read it.
_BEST_COMPRESSION_FROM = Minor(13, 0)


@dataclass(frozen=True)
class CompileCommand:
    """The compile of one file."""

    tool: str
    source: str
    """Relative to the work folder."""
    options: tuple[CompilerOption, ...]
    output: Path
    depfile: Path | None
    torch_free: bool
    is_probe: bool = False
    """Whether the script compiles it to learn something about the compiler."""
    env: dict[str, str] = field(default_factory=dict)

    @property
    def made(self) -> str:
        """Where the object is left, from the work folder."""
        return f"objects/{digest([self.source, self.output, self.options])[:16]}.o"

    @property
    def name(self) -> str:
        """Relative to the root of the source, as recipes name files."""
        return self.source.removeprefix("src/")

    @property
    def include_folders(self) -> tuple[str, ...]:
        return tuple(option.value or "" for option in self.options if option.name in _FOLDERS)


@dataclass(frozen=True)
class FlagRules:
    build: Build
    workspace: Workspace

    def apply(self, tool: str, arguments: Sequence[str], cwd: Path) -> CompileCommand | list[str]:
        """A compile to schedule, or the arguments for a call that is none: a link, or a question."""
        asked = list(parse(arguments))
        names = {option.name for option in asked}
        sources = [o for o in asked if o.value is None and o.name[:1] != "-" and o.name.endswith(_SOURCES)]
        options = list(self._enforced(tool, asked))
        if len(sources) != 1 or not names & {"-c", "-dc"} or names & {"-E", "-S", "-M", "-MM"}:
            has_input = any(option.name[:1] != "-" for option in asked)
            ccbin = ["-ccbin", str(self.workspace.toolchain.compilers.cxx)] if tool == "nvcc" else []
            return [*ccbin, *unparse(options)] if has_input else list(arguments)
        values = {option.name: option.value for option in asked}
        source = self.workspace.relative(cwd / sources[0].name)
        free = tool == "nvcc" and matches(source.removeprefix("src/"), self.build.release.torch_free)
        options = list(self._portable([option for option in options if option != sources[0]], cwd))
        options = self._free_of_torch(options) if free else self._bound_to_torch(options, source, tool)
        output = cwd / (values.get("-o") or Path(source).with_suffix(".o").name)
        depfile = cwd / name if (name := values.get("-MF")) else None
        is_probe = not source.startswith("src/") or "CMakeFiles" in cwd.parts
        return CompileCommand(tool, source, tuple(options), output, depfile, free, is_probe)

    def _enforced(self, tool: str, asked: list[CompilerOption]) -> Iterator[CompilerOption]:
        for option in asked:
            if option.name == "-Xcompiler":
                kept = [flag for flag in _split(option.value or "") if not _NATIVE.fullmatch(flag)]
                yield from (CompilerOption("-Xcompiler", flag) for flag in kept)
            elif not (_NATIVE.fullmatch(option.name) or option.name in _OURS.get(tool, ())):
                yield option
        if tool == "hipcc":
            yield from (CompilerOption("--offload-arch", str(arch)) for arch in self.build.combination.archs)
        if tool == "nvcc":
            yield from gencodes(self.build.combination.archs, asked)
            yield CompilerOption("-Xfatbin", "-compress-all")
            if self.build.combination.runtime.version >= _BEST_COMPRESSION_FROM:
                yield CompilerOption("--compress-mode", "size")

    def _portable(self, options: Iterable[CompilerOption], cwd: Path) -> Iterator[CompilerOption]:
        for option in options:
            if option.name in _PER_CALL or _DEBUG.fullmatch(option.name):
                continue
            if _KEEPS_FILES.fullmatch(option.name):
                continue
            if option.name not in (*_FOLDERS, "-include"):
                yield option
            elif self.workspace.sees(path := cwd / (option.value or "")):
                yield CompilerOption(option.name, self.workspace.relative(path))
            elif option.name == "-include":
                yield option

    def _free_of_torch(self, options: list[CompilerOption]) -> list[CompilerOption]:
        """Nothing is left that differs between torch releases or Pythons, except the ABI."""

        def is_torchs(option: CompilerOption) -> bool:
            if option.name in _FOLDERS:
                return self.workspace.is_pythons(option.value or "")
            return option.name == "-std" or (
                option.name == "-D" and str(option.value).startswith(_TORCH_MACROS)
            )

        abi = int(bool(self.workspace.toolchain.environment.facts.machine.cxx11_abi))
        # A setup.py may force the ABI; then its kernels must follow.
        forced = [o for o in options if o.name == "-D" and str(o.value).startswith("_GLIBCXX_USE_CXX11_ABI=")]
        return [
            CompilerOption("-I", "headers/slim"),
            *(option for option in options if not is_torchs(option)),
            *self.workspace.cuda_includes(),
            CompilerOption("-I", "site/torch/include"),
            *self.workspace.library_includes(having="curand_kernel.h"),
            forced[-1] if forced else CompilerOption("-D", f"_GLIBCXX_USE_CXX11_ABI={abi}"),
            CompilerOption("-std", f"c++{self.build.release.torch_free_std}"),
        ]

    def _bound_to_torch(self, options: list[CompilerOption], source: str, tool: str) -> list[CompilerOption]:
        build = self.build
        lean = (
            [CompilerOption("-I", "headers/lean")]
            if matches(source.removeprefix("src/"), build.release.lean)
            else []
        )
        least = build.combination.torch_build.cxx_std if build.combination.torch_build else 17
        if least > 17:  # upstream may pin a standard that this torch's headers have outgrown
            options = [
                CompilerOption("-std", f"c++{least}") if o == CompilerOption("-std", "c++17") else o
                for o in options
            ]
        if build.trim and tool in ("cc", "cxx"):
            sizes = [str(size) for size in build.trim]
            options += [
                CompilerOption("-D", f"WHEELFARM_TRIM={','.join(sizes)}"),
                CompilerOption("-D", f'WHEELFARM_TRIM_TEXT="{", ".join(sizes)}"'),
            ]
        return [*lean, *options, *self.workspace.cuda_includes(), *self.workspace.library_includes()]


def gencodes(archs: Archs, asked: Iterable[CompilerOption]) -> list[CompilerOption]:
    """Machine code for exactly these architectures. Where a file asks for `sm_90a`, that stays."""
    targets = " ".join(
        option.value or "" for option in asked if option.name in ("-gencode", "-arch", "-code")
    )
    options = []
    for arch in archs:
        suffixes = set(re.findall(rf"(?:sm|compute)_{arch.number}([af]?)\b", targets)) or {""}
        for target in sorted(f"{arch.number}{suffix}" for suffix in suffixes):
            options.append(CompilerOption("-gencode", f"arch=compute_{target},code=sm_{target}"))
    return options


def _split(host_flags: str) -> list[str]:
    """nvcc takes a list of them, split at spaces and at commas that are not escaped."""
    return [flag for flag in re.split(r"(?<!\\),|\s+", host_flags.strip("'\"")) if flag]
