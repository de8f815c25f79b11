"""Flags that a build script passes to every compiler, though only one for x86 knows them."""

import re
from collections.abc import Iterable

from farm.compiler.arguments import CompilerOption
from farm.system.processors import X86_64

# Each only allows or prefers some of x86's instructions, so code means the same without it.
# Code that uses those instructions by name still fails, at its `#include <immintrin.h>`.
_ONLY_FOR_X86 = re.compile(
    r"""
    -m(no-)?(mmx|s?sse[\d.a]*|avx[\w.-]*|amx-\w+|fma4?|f16c|bmi2?|popcnt|lzcnt|aes|pclmul|sha|cx16|movbe)
    | -m64 | -mfpmath=.+ | -mprefer-vector-width=.+ | -fcf-protection(=.+)?
    | -march=(?!armv).+
    | -mtune=(intel|nocona|core.*|k8.*|znver\d|.*(lake|well|bridge|rapids).*|nehalem|westmere)
    """,
    re.VERBOSE,
)


def for_processor(options: Iterable[CompilerOption], processor: str) -> list[CompilerOption]:
    """The options that a compiler for this processor is given. Each -Xcompiler must hold one flag."""
    if processor == X86_64.name:
        return list(options)
    return [option for option in options if not _ONLY_FOR_X86.fullmatch(_flag_of(option))]


def _flag_of(option: CompilerOption) -> str:
    return (option.value or "") if option.name == "-Xcompiler" else option.name
