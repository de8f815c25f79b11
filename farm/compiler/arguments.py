"""A compiler's command line as options and their values."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_ALIASES = {
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--compiler-options": "-Xcompiler",
    "--compiler-bindir": "-ccbin",
    "--threads": "-t",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--output-file": "-o",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--amdgpu-target": "--offload-arch",
    "--cuda-gpu-arch": "--offload-arch",
    "--compile": "-c",
    "--device-c": "-dc",
    "--relocatable-device-code": "-rdc",
    "--x": "-x",
    "--std": "-std",
    "-keep-dir": "--keep-dir",
    "-compress-mode": "--compress-mode",
    "--fatbin-options": "-Xfatbin",
    "--ptxas-options": "-Xptxas",
    "--linker-options": "-Xlinker",
}
_WITH_VALUE = {
    *("-gencode", "-arch", "-code", "-ccbin", "-t", "-std", "-x", "-o", "-MF", "-MT", "-MQ"),
    *("-I", "-isystem", "-iquote", "-idirafter", "-include", "-B", "-D", "-U"),
    *(
        "-Xcompiler",
        "-Xptxas",
        "-Xfatbin",
        "-Xlinker",
        "-Xcudafe",
        "--compress-mode",
        "--offload-arch",
        "--keep-dir",
        "-rdc",
    ),
}
_GLUED = ("-I", "-B", "-D", "-U")


class CompilerOption(NamedTuple):
    name: str
    value: str | None = None

    def words(self) -> list[str]:
        if self.value is None:
            return [self.name]
        if self.name in _GLUED:
            return [self.name + self.value]
        if self.name in ("-std", "-gencode", "-Xfatbin", "-Xptxas", "--compress-mode", "--offload-arch"):
            return [f"{self.name}={self.value}"]
        return [self.name, self.value]


def parse(arguments: Sequence[str]) -> Iterator[CompilerOption]:
    """Each option under one name, however it was spelled."""
    words = iter(arguments)
    for word in words:
        yield _option(word, words)


def _option(word: str, rest: Iterator[str]) -> CompilerOption:
    name, equals, value = word.partition("=")
    name = _ALIASES.get(name, name)
    if name in _WITH_VALUE:
        return CompilerOption(name, value if equals else next(rest, ""))
    if word[:2] in _GLUED or (word[:2] == "-t" and word[2:].isdigit()):
        return CompilerOption(word[:2], word[2:])
    return CompilerOption(word if equals else name)


def unparse(options: Iterable[CompilerOption]) -> list[str]:
    return [word for option in options for word in option.words()]
