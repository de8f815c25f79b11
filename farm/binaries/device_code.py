"""Which GPUs a library holds code for, read from its fat binaries with no toolkit."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import zstandard

from farm.binaries.elf import Library
from farm.combos import Arch
from farm.errors import BadInput

_FATBIN = 0xBA55ED50
_PTX, _CUBIN = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_BUNDLE, _COMPRESSED_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_COMPRESSED_HEADER_BYTES = {1: 20, 2: 24, 3: 32}
_TABLE_BYTES = 16 * 1024
"""Enough of a bundle to hold its table of targets."""


@dataclass(frozen=True, order=True)
class Code:
    arch: Arch
    suffix: str = ""
    """`a` runs on that architecture alone, `f` on its family."""
    is_ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> "Code":
        """As torch lists its own: `sm_90a`, `compute_120`, `gfx90a:xnack-`."""
        arch = Arch.parse(text.split(":")[0])
        suffix = text[-1] if arch.family == "sm" and text[-1].isalpha() else ""
        return cls(arch, suffix, text.startswith("compute"))

    def runs_on(self, gpu: Arch) -> bool:
        if self.suffix == "a":
            return self.arch == gpu
        if self.is_ptx and not self.suffix:  # the driver compiles it for any later GPU
            return gpu.family == "sm" and self.arch <= gpu
        return self.arch.runs_on(gpu)

    def __str__(self) -> str:
        return f"{self.arch}{self.suffix}{' (PTX)' if self.is_ptx else ''}"


def device_code(library: Library) -> set[Code]:
    """Nothing for a library without kernels, and for one whose targets cannot all be told."""
    with suppress(BadInput, struct.error, zlib.error, zstandard.ZstdError, KeyError):
        return {*_nvidia(library.section(".nv_fatbin")), *_amd(library.section(".hip_fatbin"))}
    return set()


def _nvidia(section: memoryview) -> Iterator[Code]:
    """One fat binary for each source file. Only payloads are compressed, never these headers."""
    start = 0
    while start + 16 <= len(section):
        magic, header, size = struct.unpack_from("<I2xHQ", section, start)
        if magic != _FATBIN or not header:
            start += 8  # padding
            continue
        entry, start = start + header, start + header + size
        while entry < start:
            kind, header, size, number, flags = struct.unpack_from("<H2xIQ12xI8xQ", section, entry)
            if kind in (_PTX, _CUBIN):
                suffix = "".join(letter for flag, letter in _SUFFIXES.items() if flags & flag)
                yield Code(Arch("sm", number), suffix, kind == _PTX)
            entry += max(header + size, 8)


def _amd(section: memoryview) -> Iterator[Code]:
    """clang's offload bundles, one for each source file, each at a multiple of 4096 bytes."""
    for start in range(0, len(section), 4096):
        head = bytes(section[start : start + len(_BUNDLE)])
        if head == _BUNDLE:
            yield from _targets(bytes(section[start : start + _TABLE_BYTES]))
        elif head.startswith(_COMPRESSED_BUNDLE):
            yield from _targets(_inflate(section[start:]))


def _inflate(bundle: memoryview) -> bytes:
    version, method = struct.unpack_from("<4xHH", bundle)
    payload = bundle[_COMPRESSED_HEADER_BYTES[version] :][: 256 * 1024]
    if method == 0:
        return zlib.decompressobj().decompress(payload, _TABLE_BYTES)
    return (
        zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(bytes(payload)).read(_TABLE_BYTES)
    )


def _targets(bundle: bytes) -> Iterator[Code]:
    (count,), entry = struct.unpack_from("<Q", bundle, len(_BUNDLE)), len(_BUNDLE) + 8
    for _ in range(count):
        (length,) = struct.unpack_from("<16xQ", bundle, entry)
        target = bundle[entry + 24 : entry + 24 + length].decode(errors="replace")
        if not target.startswith("host"):
            # A generic or SPIR-V target is no `Arch`, and runs on more GPUs than we could name.
            yield Code.parse(re.sub(r"^.*?amdhsa-+", "", target))
        entry += 24 + length
