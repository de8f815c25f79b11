"""The local version that says what a wheel is for, and the file name that carries it."""

import re
from dataclasses import dataclass

from packaging.utils import InvalidWheelFilename, NormalizedName, parse_wheel_filename
from packaging.version import Version

from farm.combos.arch import Archs, join_archs, parse_archs
from farm.combos.processors import DEFAULT_PROCESSOR
from farm.combos.versions import Minor, Runtime, parse_python
from farm.errors import BadInput

_TAG = re.compile(
    r"(?P<runtime>cu\d{3}|rocm\d+\.\d+)(?P<archs>(?:sm\d+|gfx[0-9a-f]+)+)"
    r"(?:\.torch(?P<torch>\d+\.\d+))?(?:\.(?P<variant>(?!torch\d)[a-z][a-z0-9]*))?"
)
MAX_FILENAME_LENGTH = 255
"""What file systems allow. Without it, a name's dotted sets of tags could multiply into millions."""
_LEGACY_GLIBC = {"manylinux1": Minor(2, 5), "manylinux2010": Minor(2, 12), "manylinux2014": Minor(2, 17)}


@dataclass(frozen=True)
class Tag:
    """`cu118sm80.torch2.0`. The short form has no torch; anything but the plain build has a variant."""

    runtime: Runtime
    archs: Archs
    torch: Minor | None = None
    variant: str | None = None
    exact: Archs = ()
    """See `exact_archs`. A wheel's record tells these, and its name does not."""

    @classmethod
    def parse(cls, text: str) -> "Tag":
        found = _TAG.fullmatch(text.strip().removeprefix("+").lower())
        if not found:
            raise BadInput(f"{text!r} is not a tag such as cu130sm90.torch2.11.")
        torch = Minor.of(found["torch"]) if found["torch"] else None
        return cls(Runtime.parse(found["runtime"]), parse_archs(found["archs"]), torch, found["variant"])

    def __str__(self) -> str:
        segments = [f"{self.runtime}{join_archs(self.archs)}"]
        if self.torch:
            segments.append(f"torch{self.torch}")
        if self.variant:
            segments.append(self.variant)
        return ".".join(segments)


@dataclass(frozen=True)
class WheelName:
    """The file name of a wheel that wheelfarm builds. `WheelInfo` reads the name of any wheel."""

    name: NormalizedName
    version: Version
    """The public version, without the tag."""
    tag: Tag
    python: Minor
    glibc: Minor
    machine: str = DEFAULT_PROCESSOR
    revision: int = 0

    @classmethod
    def parse(cls, filename: str) -> "WheelName":
        if len(filename) > MAX_FILENAME_LENGTH:
            raise BadInput(f"{filename[:80]!r}... is longer than a file's name may be.")
        try:
            name, version, build, tags = parse_wheel_filename(filename)
        except InvalidWheelFilename as error:
            raise BadInput(f"{filename!r} is not the name of a wheel: {error}") from None
        if not version.local:
            raise BadInput(f"{filename} has no tag in its version, such as +cu130sm90.torch2.11.")
        platforms = list(filter(None, (manylinux_of(tag.platform) for tag in tags)))
        pythons = {tag.abi for tag in tags if tag.abi.removesuffix("t") == tag.interpreter}
        if not platforms or len(pythons) != 1:
            raise BadInput(f"{filename} is not a manylinux wheel for one version of CPython.")
        glibc, machine = min(platforms)
        tag = Tag.parse(version.local)
        python = parse_python(pythons.pop())
        revision = build[0] if build else 0
        return cls(name, Version(version.public), tag, python, glibc, machine, revision)

    @property
    def full_version(self) -> str:
        return f"{self.version}+{self.tag}"

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.full_version}"

    @property
    def stem(self) -> str:
        """What the `.dist-info` and `.data` folders are called."""
        return f"{self.name.replace('-', '_')}-{self.full_version}"

    @property
    def interpreter(self) -> str:
        return f"cp{self.python.major}{self.python.minor}"

    @property
    def abi(self) -> str:
        """`cp314`, or `cp314t` for the free-threaded Python."""
        return f"{self.interpreter}t" if self.python.free_threaded else self.interpreter

    @property
    def platform(self) -> str:
        return f"manylinux_{self.glibc.major}_{self.glibc.minor}_{self.machine}"

    @property
    def compatibility(self) -> str:
        return f"{self.interpreter}-{self.abi}-{self.platform}"

    @property
    def label(self) -> str:
        """How filters, logs and errors name a build. The usual processor goes without saying."""
        label = f"{self.name} {self.version} {self.abi} {self.tag}"
        return label if self.machine == DEFAULT_PROCESSOR else f"{label} {self.machine}"

    def __str__(self) -> str:
        build = f"-{self.revision}" if self.revision else ""
        return f"{self.stem}{build}-{self.compatibility}.whl"


def manylinux_of(platform: str) -> tuple[Minor, str] | None:
    """The glibc and the processor of a platform tag, if it is a manylinux one."""
    if found := re.fullmatch(r"manylinux_(\d{1,9})_(\d{1,9})_(\w+)", platform):
        return Minor(int(found[1]), int(found[2])), found[3]
    legacy, _, machine = platform.partition("_")
    return (_LEGACY_GLIBC[legacy], machine) if legacy in _LEGACY_GLIBC else None
