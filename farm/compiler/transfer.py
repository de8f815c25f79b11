"""The object cache as an archive, to carry to another machine."""

import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import BinaryIO

from farm.compiler import objects
from farm.errors import BadInput

MAX_ENTRY_BYTES = 1024**3
_MEMBER = re.compile(r"objects-1/([0-9a-f]{40})(\.\d+)?")
_MAGIC = b"\xcc\xac"
_KIND_AT, _MANIFEST = 3, b"\x01"


def export_objects(archive: Path) -> int:
    """Write every entry into a tar file; they are compressed already. Returns their number."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        with tarfile.open(Path(scratch) / "partial", "w") as tar:
            entries = [(name, path) for name, path in _entries() if is_entry(name)]
            write_entries(tar, entries)
        (Path(scratch) / "partial").replace(archive)
    return len(entries)


def is_entry(name: str) -> bool:
    return bool(_MEMBER.fullmatch(f"objects-1/{name}"))


def write_entries(tar: tarfile.TarFile, entries: Iterable[tuple[str, Path]]) -> None:
    for name, path in entries:
        tar.add(path, f"objects-1/{name}", filter=_anonymous)


def _entries() -> Iterator[tuple[str, Path]]:
    for path in sorted(objects.folder().glob("?/?/*")):
        yield "".join(path.parts[-3:]), path
    for layer in objects.imported_layers():
        yield from ((f"{path.name}.{layer.name}", path) for path in sorted(layer.iterdir()))


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def import_objects(archive: Path) -> int:
    """Add an archive's entries and replace none of ours. Returns how many were new."""
    return sum(_add(key, content) for key, content in read_entries(archive, str(archive)))


def read_entries(archive: Path | BinaryIO, name: str) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(archive) if isinstance(archive, Path) else tarfile.open(fileobj=archive) as tar:
            for member in tar:
                found, content = _MEMBER.fullmatch(member.name), member.isfile() and tar.extractfile(member)
                if not found or not content or member.size > MAX_ENTRY_BYTES:
                    raise BadInput(
                        f"{name} was not made by `wheelfarm cache export`: it holds {member.name!r}."
                    )
                yield found[1], content.read()
    except (tarfile.TarError, EOFError, zlib.error, FileNotFoundError, IsADirectoryError) as error:
        raise BadInput(f"Cannot read {name} as an archive: {str(error).splitlines()[0]}") from None


def _add(key: str, content: bytes) -> bool:
    """A manifest lists the sets of headers seen with one file, so two that differ are both kept."""
    root = objects.folder()
    target = root / key[0] / key[1] / key[2:]
    is_manifest = content.startswith(_MAGIC) and content[_KIND_AT : _KIND_AT + 1] == _MANIFEST
    for layer in count():
        if not target.exists():
            break
        if not is_manifest or target.read_bytes() == content:
            return False
        target = root / "imported" / str(layer) / key
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        (Path(scratch) / key).write_bytes(content)
        (Path(scratch) / key).replace(target)
    return True
