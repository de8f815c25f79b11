"""What a shared library needs and offers.

An environment holds thousands of libraries and torch exports 60,000 symbols, so this unpacks just the
few tables that matter. pyelftools would take seconds over them.
"""

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from farm.combos import Minor

_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 14, 15, 29
_STB_GLOBAL = 1


class NotALibrary(ValueError):
    """Not a whole 64-bit little-endian ELF file."""


class _Section(NamedTuple):
    name: int
    offset: int
    size: int
    info: int


class Library:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._sections = self._read_sections()
        except (OSError, ValueError, IndexError, OverflowError, struct.error) as error:
            raise NotALibrary(str(error)) from None

    def _read_sections(self) -> dict[str, _Section]:
        if self._data[:6] != b"\x7fELF\x02\x01":
            raise ValueError("no ELF header")
        start, count, names = struct.unpack_from("<40xQ12xHH", self._data)
        rows = [_Section(*struct.unpack_from("<I20xQQ4xI", self._data, start + 64 * n)) for n in range(count)]
        return {self._string(rows[names].offset + row.name): row for row in rows}

    def _string(self, offset: int) -> str:
        return self._data[offset : self._data.find(b"\0", offset)].decode(errors="replace")

    def _name(self, offset: int) -> str:
        return self._string(self._sections[".dynstr"].offset + offset)

    def section(self, name: str) -> memoryview:
        """Empty if there is none. Nothing is read from disk until it is looked at."""
        found = self._sections.get(name, _Section(0, 0, 0, 0))
        return memoryview(self._data)[found.offset : found.offset + found.size]

    def _rows(self, section: str, layout: str) -> Iterator[tuple[int, ...]]:
        table = self.section(section)
        return struct.iter_unpack(layout, table[: len(table) - len(table) % struct.calcsize(layout)])

    def _dynamic(self, *tags: int) -> list[str]:
        return [self._name(value) for tag, value in self._rows(".dynamic", "<QQ") if tag in tags]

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
        return [self._name(name) for name, info, home in rows if not home and info >> 4 == _STB_GLOBAL]

    @cached_property
    def exported(self) -> set[str]:
        return {self._name(name) for name, _, home in self._rows(".dynsym", "<IBxH16x") if home}

    @property
    def glibc(self) -> Minor | None:
        """The oldest glibc that has every symbol version it asks for."""
        versions = [name.removeprefix("GLIBC_") for name in self._versions() if name.startswith("GLIBC_2")]
        return max(map(Minor.of, versions), default=None)

    def _versions(self) -> Iterator[str]:
        table, library = self.section(".gnu.version_r"), 0
        for _ in range(self._sections[".gnu.version_r"].info if table else 0):
            count, first, following = struct.unpack_from("<2xH4xII", table, library)
            entry = library + first
            for _ in range(count):
                name, step = struct.unpack_from("<8xII", table, entry)
                yield self._name(name)
                entry += step
            if not following:
                return
            library += following
