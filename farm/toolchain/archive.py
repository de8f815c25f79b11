"""Unpack a source archive that may be anything."""

import os
import shutil
import tarfile
import zlib
from pathlib import Path

from farm.errors import FarmError

MAX_BYTES = 4 * 1024**3
MAX_FILES = 200_000


def unpack(archive: Path, destination: Path, name: str) -> None:
    """Unpack into `destination`, without the single folder at the top that archives mostly have."""
    staging = destination.with_name(destination.name + ".unpacking")
    staging.mkdir()
    try:
        with tarfile.open(archive) as tar:
            _extract(tar, staging, name)
        tops = list(staging.iterdir())
        top = tops[0] if len(tops) == 1 and tops[0].is_dir() else staging
        _refuse_escaping_links(top, name)
        top.rename(destination)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise FarmError(f"{name} is not a whole tar archive: {str(error).splitlines()[0]}") from None
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise FarmError(f"{name} holds entries whose names clash: {error.strerror}.") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _extract(tar: tarfile.TarFile, folder: Path, name: str) -> None:
    total, links = 0, []
    for count, member in enumerate(tar, 1):
        total += member.size
        if total > MAX_BYTES or count > MAX_FILES:
            raise FarmError(f"{name} unpacks past the limit of {MAX_BYTES >> 30} GiB and {MAX_FILES} files.")
        target = _inside(folder, member.name, name)
        (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
        if member.isfile() and (content := tar.extractfile(member)):
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(0o755 if member.mode & 0o100 else 0o644)
            os.utime(target, (member.mtime, member.mtime))
        elif member.islnk():
            target.hardlink_to(_inside(folder, member.linkname, name))
        elif member.issym():
            links.append((target, member.linkname))
    # Last, so that no file is written through one.
    for link, points_to in links:
        link.symlink_to(points_to)


def _inside(folder: Path, member: str, name: str) -> Path:
    if Path(member).is_absolute() or ".." in Path(member).parts:
        raise FarmError(f"{name} holds {member!r}, which lies outside its folder.")
    return folder / member


def _refuse_escaping_links(top: Path, name: str) -> None:
    for path in (top, *top.rglob("*")):
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(top):
            raise FarmError(f"{name} holds the link {path.name!r}, which points outside its folder.")
