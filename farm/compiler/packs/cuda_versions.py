"""Up to which minor of CUDA an object may be linked with a binding that a later CUDA compiled."""

import operator
import re

from farm.combos import Minor

_MACRO = r"\b(?:CUDA_VERSION|CUDART_VERSION)\b"
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"', re.DOTALL)
_TEST_OF_EXISTENCE = re.compile(rf"\b(?:defined|ifdef|ifndef)[\s(]*+{_MACRO}")
_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_OPERATOR = "|".join(_OPERATORS)
_NUMBER = r"\b([0-9]{1,9})[uUlL]*\b"
# A comparison counts only where nothing binds closer to it, as `+ 10` or `* 2` would.
_BEFORE = r"(?:(?<=[(&|,])|(?<=\bif)|(?<=\belif))\s*+"
_AFTER = r"(?=[ \t\r]*+(?:[)&|?,;\n]|\Z))"
_COMPARISON = re.compile(
    rf"{_BEFORE}(?:{_MACRO}\s*({_OPERATOR})\s*{_NUMBER}|{_NUMBER}\s*({_OPERATOR})\s*{_MACRO}){_AFTER}"
)
_LAST_MINOR = 99


def newest_that_reads_alike(source: bytes, cuda: Minor) -> Minor | None:
    """The last minor from `cuda` on for which this file's uses of CUDA's version give the same results.

    With a later one, the binding and the kernels might disagree on the layout of a structure.
    None if no later minor makes a difference.
    """
    if b"CUDA_VERSION" not in source and b"CUDART_VERSION" not in source:
        return None
    code = re.sub(r"\\\r?\n", "", source.decode(errors="replace"))
    code = _TEST_OF_EXISTENCE.sub("", _COMMENT_OR_STRING.sub(" ", code))
    # Any other use, such as arithmetic, may give another result with each minor.
    if re.search(_MACRO, _COMPARISON.sub("", code)):
        return cuda
    comparisons = set(_COMPARISON.findall(code))

    def results(minor: int) -> list[bool]:
        version = cuda.major * 1000 + minor * 10  # as the macros spell it
        return [_compare(version, *comparison) for comparison in comparisons]

    for minor in range(cuda.minor, _LAST_MINOR):
        if results(minor + 1) != results(cuda.minor):
            return Minor(cuda.major, minor)
    return None


def _compare(version: int, sign: str, right: str, left: str, sign_after_number: str) -> bool:
    """The groups of `_COMPARISON`. The first two are set if the macro comes first, or else the last two."""
    if sign:
        return bool(_OPERATORS[sign](version, int(right)))
    return bool(_OPERATORS[sign_after_number](int(left), version))
