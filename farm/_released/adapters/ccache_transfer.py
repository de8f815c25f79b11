"""The archives of ccache's entries that release 0.1 read and wrote."""

import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from farm.errors import BadInput

MAX_ENTRY_BYTES = 1024**3
_MEMBER = re.compile(r"objects-1/([0-9a-f]{40})(\.\d+)?")


def is_entry(name: str) -> bool:
    return bool(_MEMBER.fullmatch(f"objects-1/{name}"))


def write_entries(tar: tarfile.TarFile, entries: Iterable[tuple[str, Path]]) -> None:
    for name, path in entries:
        tar.add(path, f"objects-1/{name}", filter=_anonymous)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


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
