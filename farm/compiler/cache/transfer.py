"""The object cache as a tar archive, to carry to another machine."""

import re
import tarfile
import tempfile
import zlib
from pathlib import Path

from farm.compiler.cache import entry, local, location
from farm.errors import BadInput

_MEMBER = re.compile(r"objects-2/([0-9a-f]{64}/[0-9a-f]{32}\.zip)")
# wheelfarm 0.1 exported ccache's entries. They do not say where the compiler looked, so they are passed over.
_OF_CCACHE = re.compile(r"objects-1/[0-9a-f]{40}(\.\d+)?")


def export_objects(archive: Path) -> int:
    """Write every entry into a tar file; they are compressed already. Returns their number."""
    files = local.entry_files(location.folder())
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        partial = Path(scratch) / "partial"
        with tarfile.open(partial, "w") as tar:
            for file in files:
                tar.add(file, f"objects-2/{file.parent.name}/{file.name}", filter=_without_owner)
        partial.replace(archive)
    return len(files)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def import_objects(archive: Path) -> int:
    """Add an archive's entries and replace none of ours. Returns how many were new."""
    if not archive.is_file():
        raise BadInput(f"Cannot read {archive} as an archive: it is not a file.")
    try:
        with tarfile.open(archive) as tar:
            added = sum(_add(tar, member, archive) for member in tar)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise BadInput(f"Cannot read {archive} as an archive: {str(error).splitlines()[0]}") from None
    local.evict(location.folder(), location.max_bytes())
    return added


def _add(tar: tarfile.TarFile, member: tarfile.TarInfo, archive: Path) -> bool:
    if _OF_CCACHE.fullmatch(member.name):
        return False
    name = _MEMBER.fullmatch(member.name)
    content = tar.extractfile(member) if member.isfile() else None
    if not name or not content or member.size > entry.MAX_BYTES:
        raise BadInput(f"{archive} was not made by `wheelfarm cache export`: it holds {member.name!r}.")
    target = location.folder() / "entries" / name[1]
    if target.exists():
        return False
    local.write_entry(target, content.read())
    return True
