"""Files that cross the edge of the sandbox, in either direction.

A source tree, a recipe's folder and all that a build script can write in may hold anything: links to this
machine's files, FIFOs that never answer, folders that nobody may enter. wheelfarm reads, lists, copies and
removes such folders through this module alone. Nothing here follows a link out of the given folder.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from farm.errors import SourceError

MAX_FILES = 200_000
MAX_DEPTH = 100
Keep = Callable[[Path], bool]
"""Says of a path, relative to the folder that is walked, whether it is wanted."""


class UnsafeFile(SourceError):
    """A link that leads out of its folder, a special file, or a file past its limit."""


@dataclass(frozen=True)
class Member:
    """A file, a folder or a link of a tree."""

    name: Path
    """Relative to the top of the tree."""
    path: Path
    """Where it really is."""
    is_folder: bool = False
    link: str | None = None
    """Where it points, if it is a link."""


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise on links that point at each other."""
    return Path(os.path.realpath(path))


@contextmanager
def located(path: Path | str) -> Iterator[tuple[Path, Path]]:
    """Where a path really leads, and a second path that keeps leading there whatever is renamed meanwhile.

    O_PATH does not open the file itself, so a FIFO does not block and a device is not touched.
    """
    descriptor = os.open(path, os.O_PATH)
    try:
        pinned = Path(f"/proc/self/fd/{descriptor}")
        yield pinned.readlink(), pinned
    finally:
        os.close(descriptor)


def open_file(path: Path, within: Path) -> BufferedReader:
    """Open a regular file that really lies in the folder `within`."""
    name = os.path.relpath(path, within)
    with located(path) as (real, pinned):
        if not real.is_relative_to(real_path(within)):
            raise UnsafeFile(f"{name} is a link to a file outside its folder. Put the file itself there.")
        if not pinned.is_file():
            raise UnsafeFile(f"{name} is not a regular file.")
        return pinned.open("rb")


def read_file(path: Path, within: Path, limit: int) -> bytes:
    with open_file(path, within) as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise UnsafeFile(f"{os.path.relpath(path, within)} is larger than the limit of {limit >> 20} MiB.")
    return content


def copy_file(path: Path, within: Path, destination: Path) -> None:
    """The copy keeps the file's time, and whether it is a program. `destination` must not exist."""
    with open_file(path, within) as original, destination.open("xb") as copy:
        shutil.copyfileobj(original, copy)
        status = os.fstat(original.fileno())
    destination.chmod(0o755 if status.st_mode & stat.S_IXUSR else 0o644)
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))


def walk(folder: Path, keep: Keep = lambda name: True, beside: Path | None = None) -> Iterator[Member]:
    """All that a folder holds, in a fixed order, and each folder before its contents.

    A link stays a link. One that leads to another place in the folder is given as a relative link, so that it
    works in a copy too. Only a link into `beside`, a second folder of the same owner, stands for its target.
    """
    top = real_path(folder)
    beside = beside and real_path(beside)

    def members_of(parent: Member, ancestors: tuple[Path, ...]) -> Iterator[Member]:
        if len(ancestors) > MAX_DEPTH:
            raise UnsafeFile(f"{folder} has folders nested past the limit of {MAX_DEPTH}.")
        for path in sorted(parent.path.iterdir()):
            name = parent.name / path.name
            if not keep(name):
                continue
            if path.is_symlink():
                member = as_link(name, path, ancestors)
            else:
                member = Member(name, path, path.is_dir())
            yield member
            if member.is_folder:
                yield from members_of(member, (*ancestors, member.path))

    def as_link(name: Path, path: Path, ancestors: tuple[Path, ...]) -> Member:
        written, target = str(path.readlink()), real_path(path)
        if target.is_relative_to(top):
            stays_inside = not os.path.normpath(name.parent / written).startswith(("/", ".."))
            if path.is_relative_to(top) and stays_inside:
                return Member(name, path, link=written)
            return Member(name, path, link=os.path.relpath(target, top / name.parent))
        holds_itself = any(ancestor.is_relative_to(target) for ancestor in ancestors)
        if beside and target.is_relative_to(beside) and target.exists() and not holds_itself:
            return Member(name, target, target.is_dir())
        return Member(name, path, link=written)

    for count, member in enumerate(members_of(Member(Path(), top, True), (top,)), 1):
        if count > MAX_FILES:
            raise UnsafeFile(f"{folder} holds more than the limit of {MAX_FILES} files.")
        yield member


def copy_tree(folder: Path, destination: Path, keep: Keep, beside: Path | None = None) -> None:
    """Links are copied as links. `require_links_inside` tells whether the copy is safe to read."""
    destination.mkdir()
    for member in walk(folder, keep, beside):
        copy = destination / member.name
        if member.link is not None:
            copy.symlink_to(member.link)
        elif member.is_folder:
            copy.mkdir()
        else:
            copy_file(member.path, member.path.parent, copy)


def links_out(folder: Path, keep: Keep = lambda name: True) -> Iterator[Path]:
    """The links that lead out of a folder, whether or not anything is there."""
    top = real_path(folder)
    for member in walk(top, keep):
        if member.link is not None and not real_path(member.path).is_relative_to(top):
            yield member.name


def require_links_inside(folder: Path, title: str, advice: str = "") -> None:
    if link := next(links_out(folder), None):
        raise UnsafeFile(f"{title} holds the link {str(link)!r}, which points outside its folder.{advice}")


def remove_tree(folder: Path) -> None:
    """Remove all that can be removed, even where a script has taken away the permission to."""
    with suppress(OSError, RecursionError):
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A folder for untrusted code to write in.

    `tempfile.TemporaryDirectory` does not serve: before Python 3.11.8 it follows links as it cleans up.
    """
    folder = real_path(Path(tempfile.mkdtemp(prefix="scratch", dir=parent)))
    try:
        yield folder
    finally:
        remove_tree(folder)
