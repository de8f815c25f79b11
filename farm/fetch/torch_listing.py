"""Which wheels of torch an index lists, and which of them pip would install."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from farm.combos import Minor, Runtime, parse_python
from farm.combos.data import DATA
from farm.combos.tag import MAX_FILENAME_LENGTH, manylinux_of
from farm.fetch import download, network
from farm.inputs import read_text

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_MAX_CONSTRAINTS_BYTES = 16 * 1024**2


@dataclass(frozen=True)
class TorchWheel:
    """A manylinux wheel of a final release, for one CPython."""

    filename: str
    url: str
    sha256: str
    """Empty if the index does not say."""
    version: Version
    runtime: Runtime | None
    """The CUDA that its version names. A wheel on PyPI names none."""
    python: Minor
    glibc: Minor
    processor: str

    @property
    def torch(self) -> Minor:
        return Minor(self.version.major, self.version.minor)


def on_package_index() -> list[TorchWheel]:
    """On the indexes that pip and uv are set to use. Raises `download.Unreachable`."""
    return _listed_on(download.package_index_urls())


def pytorch_index(runtime: Runtime) -> str:
    """PyTorch's own index for one CUDA, or the user's mirror of it."""
    root = os.environ.get("WHEELFARM_TORCH_INDEX") or DATA["torch"]["index"]
    return f"{root.rstrip('/')}/{runtime}"


def on_pytorch_index(runtime: Runtime) -> list[TorchWheel]:
    """Raises `download.Unreachable`."""
    return _listed_on((pytorch_index(runtime),))


def _listed_on(indexes: tuple[str, ...]) -> list[TorchWheel]:
    answer = _answer_of(indexes)
    if isinstance(answer, download.Unreachable):
        raise answer
    return answer


@cache
def _answer_of(indexes: tuple[str, ...]) -> list[TorchWheel] | download.Unreachable:
    """An index is asked once, however many releases a matrix names, and also if it does not answer."""
    try:
        files = download.listing("torch", indexes)
    except download.Unreachable as error:
        return error
    wheels = (_wheel(file) for file in files if not file.is_yanked)
    return [wheel for wheel in wheels if wheel]


def _wheel(file: "DistributionPackage") -> TorchWheel | None:
    """None for whatever no extension is built against: a prerelease, a build for the CPU or for Windows."""
    if len(file.filename) > MAX_FILENAME_LENGTH:
        return None
    try:
        _, version, _, tags = parse_wheel_filename(file.filename)
    except InvalidWheelFilename:
        return None
    if version.is_prerelease or not re.fullmatch(r"(cu[1-9]\d\d)?", version.local or ""):
        return None
    abis = [tag.abi for tag in tags if re.fullmatch(r"cp3\d\d?t?", tag.abi)]
    systems = list(filter(None, (manylinux_of(tag.platform) for tag in tags)))
    if not abis or not systems:
        return None
    glibc, processor = min(systems)
    return TorchWheel(
        filename=file.filename,
        url=file.url,
        sha256=file.digests.get("sha256", ""),
        version=version,
        runtime=Runtime.cuda(version.local) if version.local else None,
        python=parse_python(min(abis)),
        glibc=glibc,
        processor=processor,
    )


def pips_choice(python: Minor, processor: str, glibc: Minor | None) -> TorchWheel | None:
    """The wheel that `pip install torch` takes for such a Python. Raises `download.Unreachable`."""
    allowed = constraints()
    fitting = []
    for wheel in on_package_index():
        is_too_new = glibc is not None and wheel.glibc > glibc
        if (wheel.python, wheel.processor) == (python, processor) and not is_too_new:
            fitting.append(wheel)
    return max(
        (wheel for wheel in fitting if wheel.version in allowed),
        key=lambda wheel: wheel.version,
        default=None,
    )


def constraints() -> SpecifierSet:
    """The versions of torch that the constraints files in pip's and uv's settings allow."""
    names = f"{network.pip_settings().get('constraint', '')} {os.environ.get('UV_CONSTRAINT', '')}".split()
    allowed = SpecifierSet()
    for name in names:
        if "://" in name:  # Only files on this machine are read.
            continue
        for line in read_text(Path(name).expanduser(), _MAX_CONSTRAINTS_BYTES, "constraints").splitlines():
            # A comment, a hash or a line's continuation may follow the requirement.
            text = re.split(r"#| --|\\", line)[0].strip()
            if not text.lower().startswith("torch"):
                continue
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            if canonicalize_name(requirement.name) == "torch":
                allowed &= requirement.specifier
    return allowed
