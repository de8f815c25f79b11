"""An object file that nvcc made: its host part, and the fat binary that holds its GPU code.

The fat binary is one section, which the host part hands to the driver without looking into it.
So it can be replaced, as long as it defines the kernels that the host part names.
"""

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from farm.binaries.device_code import FATBIN_ENTRY, FATBIN_HEADER, FATBIN_MAGIC, PTX

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<IIQ8xQQIIQ8x")
_PLACE_OF_SECTION = struct.Struct("<QQ")
"""A section's offset and size, which start 24 bytes into its header."""
_SYMBOL = struct.Struct("<IBBHQQ")
_SHT_SYMTAB, _SHT_RELA, _SHT_NOBITS, _SHT_GROUP = 2, 4, 8, 17
_SHF_ALLOC = 2
_STB_LOCAL = 0
_FATBIN_SECTION = b".nv_fatbin"
_FATBIN_ALIGNMENT = 8
# CUB puts the compile's architectures into its namespace, as in CUB_300001_SM_800.
_ARCHITECTURE_NAMESPACE = re.compile(rb"CUB_\d{6}_(?:SM_)?\d{3}")
# A damaged object whose entries all point at the same bytes would otherwise take hours to read.
_MAX_BYTES_READ_PER_BYTE = 8


class UnusualObject(ValueError):
    """The object is not laid out as expected. The message gives the cause as a clause."""


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


class KernelObject:
    """The constructor and every member may raise `UnusualObject`."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._may_read = _MAX_BYTES_READ_PER_BYTE * len(content)
        if not content.startswith(_ELF_64_LITTLE_ENDIAN):
            raise UnusualObject("it is no 64-bit ELF file")
        self._table, count, names_index = struct.unpack("<40xQ12xHH", self._read(0, 64))
        table = self._read(self._table, count * _SECTION.size)
        self._sections = [_Section(*row) for row in _SECTION.iter_unpack(table)]
        names = self._bytes_of(self._section(names_index))
        section_names = [self._name_at(names, section.name) for section in self._sections]
        if section_names.count(_FATBIN_SECTION) != 1:
            raise UnusualObject("it does not have exactly one section of GPU code")
        self._fatbin_index = section_names.index(_FATBIN_SECTION)
        self._section_names = section_names

    @cached_property
    def fatbin(self) -> bytes:
        return self._bytes_of(self._sections[self._fatbin_index])

    def with_fatbin(self, fatbin: bytes) -> bytes:
        """The new section goes to the end of the file, so that no other one moves."""
        old = self._sections[self._fatbin_index]
        content = bytearray(self._content)
        content[old.offset : old.offset + old.size] = bytes(old.size)  # zeros take no room in a zip
        content += bytes(-len(content) % _FATBIN_ALIGNMENT)
        header = self._table + self._fatbin_index * _SECTION.size
        _PLACE_OF_SECTION.pack_into(content, header + 24, len(content), len(fatbin))
        return bytes(content + fatbin)

    @property
    def ptx(self) -> bytes:
        """Of an object that was compiled to uncompressed PTX alone."""
        body = _body_of(self.fatbin)
        if len(body) < FATBIN_ENTRY.size:
            raise UnusualObject("its fat binary is empty")
        kind, header_size, size, _, _ = FATBIN_ENTRY.unpack_from(body)
        text = body[header_size:].rstrip(b"\0")
        if kind != PTX or header_size + size != len(body) or b"\0" in text:
            raise UnusualObject("its fat binary holds something other than the text of its PTX")
        return text

    @cached_property
    def host_digest(self) -> bytes:
        """Equal for two objects whose host parts do the same and link the same."""
        return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in self._host_parts)).digest()

    @property
    def names_its_architectures(self) -> bool:
        """Then the host part of a compile for other architectures cannot equal this one's."""
        return any(map(_ARCHITECTURE_NAMESPACE.search, self._host_parts))

    @cached_property
    def _host_parts(self) -> list[bytes]:
        return list(self._read_host_parts())

    def _read_host_parts(self) -> Iterator[bytes]:
        for index, section in enumerate(self._sections):
            if section.kind == _SHT_SYMTAB:
                yield from self._symbols(section)
            elif index != self._fatbin_index and self._reaches_the_library(section):
                name = self._section_names[index]
                yield repr((name, section.kind, section.flags, section.size, section.info)).encode()
                yield self._bytes_of(section)

    def _reaches_the_library(self, section: _Section) -> bool:
        """Debug information does not. It names nvcc's temporary files, which differ in each compile."""
        described = self._section(section.info) if section.kind == _SHT_RELA else section
        return section.kind == _SHT_GROUP or bool(described.flags & _SHF_ALLOC)

    def _symbols(self, table: _Section) -> Iterator[bytes]:
        names = self._bytes_of(self._section(table.link))
        rows = self._read(table.offset, table.size - table.size % _SYMBOL.size)
        for name_offset, info, visibility, home, value, size in _SYMBOL.iter_unpack(rows):
            yield repr((info, visibility, home, value, size)).encode()
            if info >> 4 != _STB_LOCAL:  # no other object can refer to a local name
                yield self._name_at(names, name_offset)

    def _section(self, index: int) -> _Section:
        if index >= len(self._sections):
            raise UnusualObject("it refers to a section that it does not have")
        return self._sections[index]

    def _bytes_of(self, section: _Section) -> bytes:
        return b"" if section.kind == _SHT_NOBITS else self._read(section.offset, section.size)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > len(self._content):
            raise UnusualObject("it is cut short")
        self._count(size)
        return self._content[offset : offset + size]

    def _name_at(self, names: bytes, offset: int) -> bytes:
        end = names.find(b"\0", offset)
        if end < 0:
            raise UnusualObject("a name lies outside its table")
        self._count(end - offset)
        return names[offset:end]

    def _count(self, size: int) -> None:
        self._may_read -= size
        if self._may_read < 0:
            raise UnusualObject("its sections or names overlap")


def require_same_host(objects: Sequence[KernelObject]) -> None:
    if len({each.host_digest for each in objects}) > 1:
        raise UnusualObject("its host code differs between the architectures")


def merge(objects: Sequence[KernelObject]) -> bytes:
    """One object with the GPU code of all. On each GPU it does what the object for that GPU does."""
    require_same_host(objects)
    # A fat binary is a header and a list of entries. The header ends with the list's size.
    body = b"".join(_body_of(each.fatbin) for each in objects)
    magic_and_version = objects[0].fatbin[:8]
    return objects[0].with_fatbin(magic_and_version + struct.pack("<Q", len(body)) + body)


def _body_of(fatbin: bytes) -> bytes:
    body = fatbin[FATBIN_HEADER.size :]
    expected = (FATBIN_MAGIC, FATBIN_HEADER.size, len(body))
    if len(fatbin) < FATBIN_HEADER.size or FATBIN_HEADER.unpack_from(fatbin) != expected:
        raise UnusualObject("its section of GPU code is not one fat binary")
    return body
