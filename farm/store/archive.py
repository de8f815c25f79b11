"""The one reader of a stranger's zip: a wheel for `publish`, `verify` and the gate, or a kernel pack."""

import copy
import io
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from farm.errors import BadInput
from farm.inputs import open_regular_input, private_copy
from farm.store.objects import CHUNK

MAX_BYTES = 16 * 1024**3
MAX_RATIO = 100
"""Unpacked size over packed size. Compiled code reaches about 10, and a zip bomb about 1,000."""
MAX_BYTES_AT_ANY_RATIO = 256 * 1024**2
MAX_MEMBERS = 100_000
MAX_DIRECTORY_BYTES = 16 * 1024**2
MAX_EXTRA_BYTES = 256
"""For the extra fields of one member, which hold its times and large sizes in about 60 bytes."""
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255
MAX_DEPTH = 64

_ENCRYPTED_FLAGS = 0x41
_LOCAL_HEADER_BYTES = 30
_DIRECTORY_ENTRY = struct.Struct("<28xHHH12x")
_DIRECTORY_MAGIC = b"PK\x01\x02"
# What zipfile raises for damage. It seeks to offsets that the archive states, hence OSError and overflows.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    ValueError,
)


@contextmanager
def open_wheel(wheel: Path) -> Iterator["WheelArchive"]:
    with open_regular_input(wheel) as file:
        yield WheelArchive(file, wheel.name)


def private_wheel(wheel: Path, folder: Path) -> Path:
    """A copy that cannot change. What is plainly no wheel is refused first, since it may be huge."""
    with open_wheel(wheel):
        return private_copy(wheel, folder)


class WheelArchive:
    """A zip whose list of members is safe to unpack. `chunks` checks each member's data as it is read."""

    def __init__(self, file: BinaryIO, name: str, kind: str = "wheel") -> None:
        """`kind` is for messages, since a kernel pack is read by the same rules."""
        self.name, self._kind = name, kind
        size = file.seek(0, io.SEEK_END)
        if size > MAX_BYTES:
            raise BadInput(f"{name} is larger than the limit of {MAX_BYTES >> 30} GiB.")
        reader = _LimitedReads(file, name)
        with self._reading():
            self._zip = zipfile.ZipFile(reader)
        reader.is_opening = False
        self.members = self._zip.infolist()
        self._check_totals(size)
        for member in self.members:
            if fault := _path_fault(member.orig_filename) or _kind_fault(member):
                raise self._refusal(member.orig_filename, fault)
        self._check_paths_are_distinct()
        self._check_no_overlap()

    def chunks(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        """A member's bytes, and then `BadInput` if they do not have the stated size and CRC."""
        # zipfile stops at the stated size, and other installers do not. One more byte shows hidden data.
        longer = copy.copy(member)
        longer.file_size += 1
        size = 0
        with self._reading(member), self._zip.open(longer) as content:
            while chunk := content.read(CHUNK):
                size += len(chunk)
                yield chunk
        if size != member.file_size:
            raise self._refusal(member.filename, "does not have the size that the archive states")

    def check_data(self) -> None:
        for member in self.members:
            for _ in self.chunks(member):
                pass

    def _check_totals(self, packed: int) -> None:
        if len(self.members) > MAX_MEMBERS:
            raise self._too_many()
        unpacked = sum(member.file_size for member in self.members)
        if unpacked > MAX_BYTES:
            raise BadInput(f"{self.name} unpacks past the limit of {MAX_BYTES >> 30} GiB.")
        if unpacked > max(MAX_BYTES_AT_ANY_RATIO, MAX_RATIO * packed):
            raise BadInput(
                f"{self.name} unpacks to {unpacked // packed} times its size, like a zip bomb. "
                f"Above {MAX_BYTES_AT_ANY_RATIO >> 20} MiB, the limit is {MAX_RATIO} times."
            )

    def _check_paths_are_distinct(self) -> None:
        """Where two members share a path, installers differ in which one they take."""
        files, folders = set[str](), set[str]()
        for member in self.members:
            path = str(PurePosixPath(member.filename))  # `a//b` and `./a/b` are both `a/b`.
            folder = path
            if not member.is_dir():
                if path in files:
                    raise self._refusal(member.filename, "is a duplicate of another member")
                files.add(path)
                folder = path.rpartition("/")[0]
            while folder and folder not in folders:
                folders.add(folder)
                folder = folder.rpartition("/")[0]
            if len(files) + len(folders) > MAX_MEMBERS:
                raise self._too_many()
        if both := files & folders:
            raise self._refusal(min(both), "is both a file and a folder")

    def _check_no_overlap(self) -> None:
        """Members that share their data make a small archive slow to read."""
        in_order = sorted(self.members, key=lambda member: member.header_offset)
        for member, following in pairwise(in_order):
            if member.header_offset + _LOCAL_HEADER_BYTES + member.compress_size > following.header_offset:
                raise self._refusal(member.filename, "overlaps another member, as in a zip bomb")

    def _too_many(self) -> BadInput:
        return BadInput(f"{self.name} holds more than the limit of {MAX_MEMBERS:,} files and folders.")

    def _refusal(self, path: str, fault: str) -> BadInput:
        return BadInput(f"{self.name} holds {path[:200]!r}, which {fault}. Download or build it again.")

    @contextmanager
    def _reading(self, member: zipfile.ZipInfo | None = None) -> Iterator[None]:
        try:
            yield
        except BadInput:
            raise
        except _ZIP_ERRORS as error:
            cause = str(error)[:300] or "it is cut short"
            where = f"reading {member.filename!r}: " if member else ""
            raise BadInput(
                f"Cannot read {self.name}: it is not a whole {self._kind} ({where}{cause}). "
                "Download or build it again."
            ) from None


def _path_fault(path: str) -> str | None:
    parts = path.split("/")
    if path.startswith("/") or ".." in parts or re.match(r"[A-Za-z]:[/\\]", path):
        return "lies outside the wheel"
    if "\\" in path:
        return "has a backslash in its path, so it may lie outside the wheel"
    if re.search(r"[\x00-\x1f\x7f]", path):
        return "has a control character in its path"
    if parts[-1] == "." or not path:
        return "has no name"
    if len(path.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > MAX_NAME_BYTES for part in parts):
        return f"is over the limit of {MAX_PATH_BYTES} bytes for a path, or {MAX_NAME_BYTES} for a name"
    if len(parts) > MAX_DEPTH:
        return f"is nested deeper than the limit of {MAX_DEPTH} folders"
    return None


def _kind_fault(member: zipfile.ZipInfo) -> str | None:
    kind = stat.S_IFMT(member.external_attr >> 16)
    if kind == stat.S_IFLNK:
        return "is a symbolic link, and a wheel cannot hold links"
    if kind not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a pipe, a socket or a device"
    if member.flag_bits & _ENCRYPTED_FLAGS:
        return "is encrypted"
    # zipfile unpacks bzip2 and LZMA with no bound on memory, and not every installer reads them.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        method = zipfile.compressor_names.get(member.compress_type, member.compress_type)  # type: ignore[attr-defined]
        return f"is compressed with the method {method}, and only deflate is supported"
    return None


class _LimitedReads:
    """zipfile reads the list of members in one piece, whatever size the archive states for it."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self.is_opening = True

    def read(self, size: int = -1, /) -> bytes:
        if size > MAX_DIRECTORY_BYTES:
            raise BadInput(
                f"The list of members of {self._name} is over the limit of {MAX_DIRECTORY_BYTES >> 20} MiB."
            )
        content = self._file.read(size)
        if self.is_opening:
            self._check_extra_fields(content)
        return content

    def _check_extra_fields(self, directory: bytes) -> None:
        """zipfile's time for a member's extra fields grows with the square of their size."""
        offset = 0
        while directory.startswith(_DIRECTORY_MAGIC, offset):
            name, extra, comment = _DIRECTORY_ENTRY.unpack_from(directory, offset)
            if extra > MAX_EXTRA_BYTES:
                raise BadInput(
                    f"{self._name} has extra zip fields over the limit of {MAX_EXTRA_BYTES} bytes a member."
                )
            offset += _DIRECTORY_ENTRY.size + name + extra + comment

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def seekable(self) -> bool:
        return True
