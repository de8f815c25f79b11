"""What a shared library needs and offers.

An environment holds thousands of libraries and torch exports 60,000 symbols, so this unpacks just the
few tables that matter. pyelftools would take seconds over them.
"""

import mmap
import re
import struct
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from farm.combos import Minor

_MAGIC = b"\x7fELF"
_64_BIT, _LITTLE_ENDIAN = 2, 1
_HEADER_BYTES, _SECTION_HEADER_BYTES, _SEGMENT_HEADER_BYTES, _VERSION_ENTRY_BYTES = 64, 64, 56, 16
_EM_CUDA, _EM_AMDGPU = 190, 224
_PROCESSORS = {62: "x86_64", 183: "aarch64"}
_SHT_NULL, _SHT_NOBITS, _SHT_LOPROC = 0, 8, 0x70000000
_SHN_XINDEX = 0xFFFF
_PT_DYNAMIC = 2
_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 14, 15, 29
_STB_GLOBAL = 1

# These limits are far above any real library's needs. Without them, a small file whose entries all
# point at one long name would take minutes and gigabytes.
_MAX_ENTRIES = 1_000_000
_MAX_NAME_BYTES = 128 * 1024 * 1024
"""For the names of one table together."""
_MAX_NEEDED_NAME_BYTES = 4 * 1024 * 1024
"""The same for what a library asks for, which is much less, and which callers parse further."""


class NotALibrary(ValueError):
    """Not a whole 64-bit little-endian ELF file. Unless it is a `DamagedLibrary`, it is no ELF file."""


class DamagedLibrary(NotALibrary):
    """An ELF file that is damaged, or of a kind that we cannot read.

    The message gives the cause as a clause, such as "it has no section headers". The caller names the file.
    """


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int
    info: int


class SharedLibrary:
    """An ELF file. The constructor checks its layout, and a property may still raise `DamagedLibrary`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._data = _map(path)
        self._check_header()
        self._sections = self._read_sections()
        self._check_segments()

    @property
    def processor(self) -> str | None:
        """The one that runs its code, as a wheel's tag names it. None if the file is a GPU's code."""
        number = int.from_bytes(self._data[18:20], "little")
        if number in (_EM_CUDA, _EM_AMDGPU):
            return None
        return _PROCESSORS.get(number, f"the ELF machine {number}")

    def _check_header(self) -> None:
        self._require_inside("its header", 0, _HEADER_BYTES)
        if self._data[4] != _64_BIT:
            raise DamagedLibrary("it is not a 64-bit ELF file")
        if self._data[5] != _LITTLE_ENDIAN:
            raise DamagedLibrary("it is not a little-endian ELF file")

    def _require_inside(self, what: str, offset: int, size: int) -> None:
        if size and offset + size > len(self._data):
            raise DamagedLibrary(f"it is cut short or corrupt: the file ends before {what} does")

    def _read_sections(self) -> dict[str, list[_Section]]:
        """Those that have bytes in the file, by name. Several may share a name."""
        headers, names_index = self._section_headers()
        if not 0 < names_index < len(headers):
            raise DamagedLibrary("its sections have no names")
        stored = [header for header in headers if self._is_stored(header)]
        for header in stored:
            self._require_inside("a section", header.offset, header.size)
        names = self._strings(headers[names_index], (header.name for header in stored), _MAX_NAME_BYTES)
        sections: dict[str, list[_Section]] = {}
        for name, header in zip(names, stored, strict=True):
            sections.setdefault(name, []).append(header)
        return sections

    def _section_headers(self) -> tuple[list[_Section], int]:
        """The headers, and the index of the section that holds their names."""
        start, count, names_index = struct.unpack_from("<40xQ12xHH", self._data)
        if not start:
            raise DamagedLibrary("it has no section headers")
        layout = struct.Struct("<II16xQQII16x")
        self._require_inside("its table of sections", start, _SECTION_HEADER_BYTES)
        # A number that is too large for the file's header stands in the first section's header instead.
        first = _Section(*layout.unpack_from(self._data, start))
        count = count or first.size
        names_index = first.link if names_index == _SHN_XINDEX else names_index
        self._require_inside("its table of sections", start, count * _SECTION_HEADER_BYTES)
        _require_few("sections", count)
        table = self._data[start : start + count * _SECTION_HEADER_BYTES]
        return [_Section(*row) for row in layout.iter_unpack(table)], names_index

    def _is_stored(self, section: _Section) -> bool:
        """Sections such as `.bss` have a size in memory, and no bytes in the file."""
        if section.kind >= _SHT_LOPROC:
            # A relocatable cubin describes the GPU's shared and global memory so, with types of its own.
            return int.from_bytes(self._data[18:20], "little") != _EM_CUDA
        return section.kind not in (_SHT_NULL, _SHT_NOBITS)

    def _check_segments(self) -> None:
        start, count = struct.unpack_from("<32xQ16xH", self._data)
        self._require_inside("its table of segments", start, count * _SEGMENT_HEADER_BYTES)
        table = self._data[start : start + count * _SEGMENT_HEADER_BYTES]
        for kind, offset, size in struct.iter_unpack("<I4xQ16xQ16x", table):
            self._require_inside("a segment", offset, size)
            # The loader reads segments and we read sections. Such a file would seem to need nothing.
            if kind == _PT_DYNAMIC and size and not self.section(".dynamic"):
                raise DamagedLibrary("it is linked dynamically, but has no .dynamic section")

    def _strings(self, table: _Section, offsets: Iterable[int], limit: int) -> Iterator[str]:
        """The names at these offsets in a table of strings. Together they may have `limit` bytes."""
        self._require_inside("a table of names", table.offset, table.size)
        table_end, total = table.offset + table.size, 0
        for offset in offsets:
            start = table.offset + offset
            end = self._data.find(b"\0", start, table_end) if offset < table.size else -1
            if end < 0:
                raise DamagedLibrary("a name lies outside its table of names")
            total += end - start
            if total > limit:
                raise DamagedLibrary(f"its names are longer than the limit of {limit >> 20} MiB")
            yield self._data[start:end].decode(errors="replace")

    def _names(self, offsets: list[int], limit: int = _MAX_NEEDED_NAME_BYTES) -> list[str]:
        if not offsets:
            return []
        if ".dynstr" not in self._sections:
            raise DamagedLibrary("it has no .dynstr section, which holds the names of its symbols")
        return list(self._strings(self._sections[".dynstr"][-1], offsets, limit))

    def sections(self, name: str) -> list[memoryview]:
        """Every section of that name. Nothing is read from disk until it is looked at."""
        return [self._bytes_of(found) for found in self._sections.get(name, [])]

    def section(self, name: str) -> memoryview:
        """The last section of that name. Empty if there is none."""
        return self._bytes_of(self._sections[name][-1]) if name in self._sections else memoryview(b"")

    def _bytes_of(self, section: _Section) -> memoryview:
        return memoryview(self._data)[section.offset : section.offset + section.size]

    def _rows(self, section: str, layout: str) -> Iterator[tuple[int, ...]]:
        table, row_bytes = self.section(section), struct.calcsize(layout)
        count = len(table) // row_bytes
        _require_few(f"entries in {section}", count)
        return struct.iter_unpack(layout, table[: count * row_bytes])

    def _dynamic(self, *tags: int) -> list[str]:
        return self._names([value for tag, value in self._rows(".dynamic", "<QQ") if tag in tags])

    @cached_property
    def needed(self) -> list[str]:
        return self._dynamic(_DT_NEEDED)

    @property
    def soname(self) -> str | None:
        return next(iter(self._dynamic(_DT_SONAME)), None)

    @property
    def search_path(self) -> list[str]:
        """RPATH and RUNPATH."""
        return [entry for value in self._dynamic(_DT_RPATH, _DT_RUNPATH) for entry in value.split(":")]

    @cached_property
    def undefined(self) -> list[str]:
        """Symbols that another library must provide. Weak ones may stay unresolved, and are left out."""
        rows = self._rows(".dynsym", "<IBxH16x")
        return self._names([name for name, info, home in rows if not home and info >> 4 == _STB_GLOBAL])

    @cached_property
    def exported(self) -> set[str]:
        rows = self._rows(".dynsym", "<IBxH16x")
        return set(self._names([name for name, _, home in rows if home], _MAX_NAME_BYTES))

    @property
    def glibc(self) -> Minor | None:
        """The oldest glibc that has every symbol version it asks for."""
        found = (re.match(r"GLIBC_(2\.\d+)", name) for name in self._versions())
        return max((Minor.of(version[1]) for version in found if version), default=None)

    def _versions(self) -> list[str]:
        offsets: list[int] = []
        room = len(self.section(".gnu.version_r")) // _VERSION_ENTRY_BYTES
        _require_few("symbol versions", room)
        try:
            for offset in self._version_name_offsets(room):
                offsets.append(offset)
                # More entries than the table has room for means that their links go round in a circle.
                if len(offsets) > room:
                    raise DamagedLibrary("its table of symbol versions repeats itself")
        except struct.error:
            raise DamagedLibrary("a symbol version lies outside its table") from None
        return self._names(offsets)

    def _version_name_offsets(self, room: int) -> Iterator[int]:
        """The table is a linked list of libraries, each with a linked list of versions."""
        table, library = self.section(".gnu.version_r"), 0
        library_count = self._sections[".gnu.version_r"][-1].info if table else 0
        for _ in range(min(library_count, room)):
            count, first, following = struct.unpack_from("<2xH4xII", table, library)
            entry = library + first
            for _ in range(count):
                name, step = struct.unpack_from("<8xII", table, entry)
                yield name
                entry += step
            if not following:
                return
            library += following


def _map(path: Path) -> mmap.mmap:
    try:
        # Opening a FIFO would wait for a writer.
        if not path.is_file():
            raise NotALibrary("it is not a file")
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise NotALibrary("it has no ELF header")
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        # It may be an ELF file, so a caller that must see every binary cannot pass over it.
        raise DamagedLibrary(f"it cannot be read: {error.strerror}") from None


def _require_few(what: str, count: int) -> None:
    if count > _MAX_ENTRIES:
        raise DamagedLibrary(f"it has more {what} than the limit of {_MAX_ENTRIES:,}")
