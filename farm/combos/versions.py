"""Versions of Python, torch, CUDA and ROCm, however people spell them."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from farm.combos.data import DATA
from farm.errors import BadInput, Refused

_DOTTED = r"(\d{1,2})\.(\d{1,2})(?:\.\d+)*"
_PYTHON_PREFIX = "(?:python|cpython|py|cp)?"
_PYTHON_SPELLINGS = [_PYTHON_PREFIX + _DOTTED, _PYTHON_PREFIX + r"(3)(\d{1,2})"]
_TORCH = rf"(?:pytorch|torch)?v?{_DOTTED}(?:\.[*x])?"


class Minor(NamedTuple):
    """A version to its minor number, which is what binaries depend on."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def free_threaded(self) -> bool:
        """Whether this is a Python without the GIL: see `FreeThreadedPython`."""
        return False

    @property
    def regular(self) -> "Minor":
        """The version alone, which for Python 3.14t is 3.14. Specifiers, markers and conda take this."""
        return Minor(self.major, self.minor)

    def gap(self, other: "Minor") -> int:
        """For sorting by nearness. A major is further than any run of minors."""
        return abs((self.major - other.major) * 100 + self.minor - other.minor)

    @classmethod
    def of(cls, version: str) -> "Minor":
        """The start of a version that a program reported, such as `2.7.0a0+79aa174`."""
        if found := re.match(_DOTTED, version.strip()):
            return cls(int(found[1]), int(found[2]))
        raise BadInput(f"{version!r} is not a version such as 2.11.")


class FreeThreadedPython(Minor):
    """A Python without the GIL, such as 3.14t. It loads other binaries than the regular one does.

    As a tuple it is `(3, 14, "t")`. So it sorts between 3.14 and 3.15, and is unlike 3.14 in every
    comparison, hash and digest.
    """

    __slots__ = ()

    def __new__(cls, major: int, minor: int) -> "FreeThreadedPython":
        return tuple.__new__(cls, (major, minor, "t"))

    def __getnewargs__(self) -> tuple[int, int]:
        """For `copy` and `pickle`, which would pass all three items to `__new__`."""
        return self.major, self.minor

    def __str__(self) -> str:
        return f"{self.regular}t"

    def __repr__(self) -> str:
        return f"FreeThreadedPython({self.major}, {self.minor})"

    @property
    def free_threaded(self) -> bool:
        return True


def _normalize(text: str) -> str:
    return re.sub(r"[\s_=-]", "", text).lower()


def _parse(text: str, patterns: list[str], what: str, example: str) -> Minor:
    for pattern in patterns:
        if found := re.fullmatch(pattern, _normalize(text)):
            return Minor(int(found[1]), int(found[2]))
    raise BadInput(f"{text!r} is not a {what} version. Give major and minor, as in {example}.")


def parse_python(text: str) -> Minor:
    """Read `3.12` or `cp312`, and for a free-threaded Python `3.14t` or `cp314t`."""
    for spelling in _PYTHON_SPELLINGS:
        if found := re.fullmatch(spelling + "t", _normalize(text)):
            return FreeThreadedPython(int(found[1]), int(found[2]))
    return _parse(text, _PYTHON_SPELLINGS, "Python", '"3.12"')


def parse_torch(text: str) -> Minor:
    return _parse(text, [_TORCH], "torch", '"2.11"')


def parse_torch_build(text: str) -> tuple[Minor, "Runtime | None"]:
    """Also read what `torch.__version__` prints, such as `2.11.0+cu130`, which gives the runtime too."""
    # The plus is optional because in an address it arrives as a space.
    found = re.fullmatch(rf"{_TORCH}\+?(?P<build>cpu|cu\d+|rocm[\d.]+)", _normalize(text))
    if not found:
        if "+" in text:
            raise BadInput(
                f"{text!r} is not one of PyTorch's release builds, such as 2.11.0+cu130. "
                "To build for a nightly's or a container's torch, use --toolchain host where it is installed."
            )
        return parse_torch(text), None
    torch = Minor(int(found[1]), int(found[2]))
    if found["build"] == "cpu":
        raise Refused(
            f"torch {text.strip()} is a CPU build, which cannot load GPU extensions. "
            f"Name a build for CUDA or ROCm, or just the version, {torch}."
        )
    return torch, Runtime.parse(found["build"])


@dataclass(frozen=True, order=True)
class Runtime:
    """CUDA or ROCm, at a version."""

    kind: Literal["cuda", "rocm"]
    version: Minor

    @classmethod
    def cuda(cls, text: str) -> "Runtime":
        prefix = "(?:cuda|cu|v)?"
        return cls("cuda", _parse(text, [prefix + _DOTTED, prefix + r"([1-9]\d)(\d)"], "CUDA", '"13.0"'))

    @classmethod
    def rocm(cls, text: str) -> "Runtime":
        return cls("rocm", _parse(text, [f"(?:rocm|v)?{_DOTTED}"], "ROCm", '"6.4"'))

    @classmethod
    def parse(cls, text: str) -> "Runtime":
        return cls.rocm(text) if _normalize(text).startswith("rocm") else cls.cuda(text)

    @property
    def title(self) -> str:
        return f"{'CUDA' if self.kind == 'cuda' else 'ROCm'} {self.version}"

    @property
    def torch_index(self) -> str:
        """PyTorch's own index for it."""
        return f"{DATA['torch']['index']}/{self}"

    def __str__(self) -> str:
        major, minor = self.version
        return f"cu{major}{minor}" if self.kind == "cuda" else f"rocm{major}.{minor}"
