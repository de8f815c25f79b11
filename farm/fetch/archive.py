"""Unpack a source archive that may be anything."""

import lzma
import sys
import zlib
from pathlib import Path

from farm.errors import FarmError
from farm.system import boundary

# Debian 12 has Python 3.11.2, whose tarfile lacks the data filter.
if sys.version_info >= (3, 11, 4):
    import tarfile
else:
    from backports import tarfile  # type: ignore[no-redef]

MAX_BYTES = 4 * 1024**3
MAX_FILES = boundary.MAX_FILES


def unpack(archive: Path, destination: Path, name: str) -> None:
    """Unpack into `destination`, without the single folder at the top that archives mostly have."""
    staging = destination.with_name(destination.name + ".unpacking")
    staging.mkdir()
    try:
        with tarfile.open(archive) as tar:
            _extract(tar, staging, name)
        tops = list(staging.iterdir())
        has_one_top = len(tops) == 1 and not tops[0].is_symlink() and tops[0].is_dir()
        top = tops[0] if has_one_top else staging
        top.rename(destination)
        # The filter judged each link alone, and before the top folder was taken away.
        boundary.require_links_inside(destination, name)
    except boundary.UnsafeFile:
        boundary.remove_tree(destination)
        raise
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, OverflowError) as error:
        raise FarmError(f"{name} is not a whole tar archive: {str(error).splitlines()[0]}") from None
    except (FileExistsError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        raise FarmError(f"{name} holds entries whose names clash: {error.strerror}.") from None
    finally:
        boundary.remove_tree(staging)


def _extract(tar: tarfile.TarFile, folder: Path, name: str) -> None:
    total_bytes, links = 0, []
    for count, member in enumerate(tar, 1):
        total_bytes += member.size
        if total_bytes > MAX_BYTES or count > MAX_FILES:
            raise FarmError(f"{name} unpacks past the limit of {MAX_BYTES >> 30} GiB and {MAX_FILES} files.")
        if member.isdev():
            continue
        target = folder / _filtered(member, folder, name).name
        if member.isfile() or member.isdir():
            tar.extract(member, folder, filter="data")
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if member.islnk():
            target.hardlink_to(folder / member.linkname)
        elif member.issym():
            links.append((target, member.linkname))
    # Links come last, so that no file is written through one. Before Python 3.11.13, a long chain of links
    # gets past the data filter.
    for link, points_to in links:
        link.symlink_to(points_to)


def _filtered(member: tarfile.TarInfo, folder: Path, name: str) -> tarfile.TarInfo:
    # The filter would accept an absolute name without its slash, and `a/../b` as `b`.
    if member.name.startswith("/") or ".." in Path(member.name).parts:
        raise FarmError(f"{name} holds {member.name!r}, which lies outside its folder.")
    if len(Path(member.name).parts) > boundary.MAX_DEPTH:
        raise FarmError(f"{name} has folders nested past the limit of {boundary.MAX_DEPTH}.")
    try:
        return tarfile.data_filter(member, str(folder))
    except (tarfile.AbsoluteLinkError, tarfile.LinkOutsideDestinationError):
        raise FarmError(f"{name} holds the link {member.name!r}, which points outside its folder.") from None
