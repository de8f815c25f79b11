"""Files in memory, and small libraries, for the fuzzers of parsers that take a path."""

import os
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def file_holding(content: bytes) -> Iterator[Path]:
    with os.fdopen(os.memfd_create("input"), "wb") as file:
        file.write(content)
        file.flush()
        yield Path(f"/proc/self/fd/{file.fileno()}")


def elf_holding(section: str, content: bytes) -> bytes:
    """The least ELF file with this section, so that every mutation falls on the section's content."""
    names = b"\0.shstrtab\0" + section.encode() + b"\0"
    names_offset = 4 * 64  # after the file's header and three section headers
    header = struct.pack("<6s34xQ12xHH", b"\x7fELF\x02\x01", 64, 3, 1)
    section_header = struct.Struct("<II16xQQ24x")
    sections = [
        section_header.pack(0, 0, 0, 0),
        section_header.pack(1, 3, names_offset, len(names)),
        section_header.pack(names.index(section.encode()), 1, names_offset + len(names), len(content)),
    ]
    return b"".join([header, *sections, names, content])


def compiled(command: list[str | Path], source_name: str, source: str) -> bytes:
    """What a real compiler makes of one source file."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, source_name).write_text(source)
        subprocess.run([*command, source_name, "-o", "output"], cwd=folder, check=True)
        return Path(folder, "output").read_bytes()
