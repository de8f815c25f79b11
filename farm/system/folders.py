"""Where wheelfarm keeps things on this machine, and how processes share those folders."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from farm.system.boundary import remove_tree


def cache_root() -> Path:
    return (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wheelfarm").resolve()


def default_store() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "wheelfarm" / "store"


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a folder against other processes. Without `wait`, raise BlockingIOError if it is held."""
    descriptor = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """Have `make` fill `folder`, unless some process has done so to the end.

    Environments record their own path, so they are made in place and marked when whole.
    """
    whole = folder / ".whole"
    if whole.exists():
        return folder
    lock = folder.parent / ".locks" / folder.name
    lock.mkdir(parents=True, exist_ok=True)
    with locked(lock):
        if not whole.exists():  # another process may have made it while we waited
            remove_tree(folder)
            folder.mkdir()
            try:
                make(folder)
            except BaseException:
                remove_tree(folder)
                raise
            whole.touch()
    return folder


@contextmanager
def work_folder() -> Iterator[Path]:
    """A scratch folder at a fixed depth in the cache. Those that killed processes left are removed."""
    parent = cache_root() / "work"
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        # Or another process could sweep the new folder away before it is locked.
        with locked(parent):
            _sweep(parent)
            folder = Path(tempfile.mkdtemp(dir=parent))
            held.enter_context(locked(folder))
        try:
            yield folder
        finally:
            remove_tree(folder)


def _sweep(parent: Path) -> None:
    for folder in parent.glob("tmp*"):
        try:
            with locked(folder, wait=False):
                remove_tree(folder)
        except OSError:  # in use, just gone, or another user's
            continue


def new_log(name: str) -> Path:
    folder = cache_root() / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, path = tempfile.mkstemp(".log", f"{name.removesuffix('.whl')}.", folder)
    os.close(descriptor)
    return Path(path)
