"""What torch's own files say of how it was built. They are searched as bytes, and never run."""

import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from farm.combos import Arch, Archs, Minor
from farm.errors import FarmError

_EXTENSION_BUILDER = "torch/utils/cpp_extension.py"
# One of torch's own functions that takes the C++11 ABI's std::string. The part of libstdc++ that is linked
# into the library has such symbols under either ABI.
_CXX11_SYMBOL = rb"_ZN3c10\w{1,200}St7__cxx11"
_MAX_MEMBER_BYTES = 256 * 1024**2
"""Eight times the largest file that is read."""


class UnreadableTorch(FarmError):
    """A wheel lacks what every torch so far has had."""


@dataclass(frozen=True)
class TorchFiles:
    cuda: Minor
    cxx11_abi: bool
    gcc: int
    cxx_std: int
    gpus: Archs


def read_wheel(wheel: zipfile.ZipFile) -> TorchFiles:
    cuda = re.search(rb"(?m)^cuda\b.*= *['\"](\d\d?\.\d\d?)", _member(wheel, "torch/version.py"))
    if not cuda:
        raise UnreadableTorch("It is not a build for CUDA.")
    # The smallest of torch's C++ libraries.
    library = _member(wheel, "torch/lib/libc10.so")
    # Each object in it names its compiler, and the C library's start files may name an older one.
    gccs = re.findall(rb"GCC: \([^)\0]{0,80}\) (\d\d?)\.", library)
    if not gccs:
        raise UnreadableTorch("Its libraries do not say which gcc built them.")
    cxx_std = _cxx_standard(_member(wheel, _EXTENSION_BUILDER))
    if not cxx_std:
        raise UnreadableTorch(f"Its {_EXTENSION_BUILDER} names no C++ standard.")
    return TorchFiles(
        cuda=Minor.of(cuda[1].decode()),
        cxx11_abi=re.search(_CXX11_SYMBOL, library) is not None,
        gcc=max(map(int, gccs)),
        cxx_std=cxx_std,
        gpus=_gpus(_member(wheel, "torch/lib/libtorch_python.so")),
    )


def installed_cxx_standard(site: Path) -> int | None:
    """The C++ standard of the torch that is installed in this folder."""
    file = site / _EXTENSION_BUILDER
    return _cxx_standard(file.read_bytes()) if file.is_file() else None


def _cxx_standard(extension_builder: bytes) -> int | None:
    """The one that torch gives its extensions. An example in that file may show another, so most wins."""
    standards = Counter(re.findall(rb"-std=c\+\+(\d\d)", extension_builder))
    return int(standards.most_common(1)[0][0]) if standards else None


def _gpus(python_library: bytes) -> Archs:
    """From the text that `torch.cuda.get_arch_list` splits. Empty if it is not found."""
    lists = re.findall(rb"sm_\d{2,3}[af]?(?: (?:sm|compute)_\d{2,3}[af]?)+", python_library)
    numbers = re.findall(rb"sm_(\d+)", max(lists, key=len, default=b""))
    return tuple(sorted({Arch("sm", int(number)) for number in numbers}))


def _member(wheel: zipfile.ZipFile, name: str) -> bytes:
    try:
        member = wheel.getinfo(name)
    except KeyError:
        raise UnreadableTorch(f"It has no {name}.") from None
    if member.file_size > _MAX_MEMBER_BYTES:
        raise UnreadableTorch(f"Its {name} is larger than the limit of {_MAX_MEMBER_BYTES >> 20} MiB.")
    with wheel.open(member) as file:
        # With a size, no more is unpacked than the archive has declared.
        return file.read(member.file_size)
