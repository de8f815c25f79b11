"""Objects as files. A hard link gives a finished file its name, which is atomic on NFS too."""

import os
import secrets
import shutil
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from farm.errors import BadInput
from farm.store.objects import CHUNK, Damaged, Unavailable


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        self.location = str(self.root)
        if self.root.is_file():
            raise BadInput(f"{self.root} is a file. A store is a folder, or s3://bucket/prefix.")

    def get(self, key: str) -> bytes | None:
        with self._trying("read"), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def size(self, key: str) -> int | None:
        with self._trying("read"), suppress(FileNotFoundError):
            return (self.root / key).stat().st_size
        return None

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        if (size := self.size(key)) is None:
            raise Damaged(f"{key} is missing from {self.location}.")
        stop = size if stop is None else stop
        with self._trying("read"), (self.root / key).open("rb", buffering=0) as file:
            file.seek(start)
            while chunk := file.read(min(CHUNK, stop - file.tell())):
                yield chunk

    def keys(self, folder: str) -> Iterator[str]:
        for parent, _, names in os.walk(self.root / folder):
            within = Path(parent).relative_to(self.root)
            yield from (f"{within}/{name}" for name in sorted(names) if not name.startswith("."))

    def is_empty(self) -> bool:
        with self._trying("read"), suppress(FileNotFoundError):
            return all(path.name.startswith(".") or path.name == "lost+found" for path in self.root.iterdir())
        return True

    def create(self, key: str, content: bytes | Path) -> bool:
        with self._staged(key, content) as staged:
            try:
                (self.root / key).hardlink_to(staged)
            except FileExistsError:
                return False
        return True

    def replace(self, key: str, content: bytes) -> None:
        with self._staged(key, content) as staged:
            staged.replace(self.root / key)

    def delete(self, key: str) -> None:
        with self._trying("write to"):
            (self.root / key).unlink(missing_ok=True)

    def signed_url(self, key: str) -> None:
        return None

    @contextmanager
    def _staged(self, key: str, content: bytes | Path) -> Iterator[Path]:
        # Not mkstemp: its files are private, and the index may run as another user.
        staged, folder = self.root / ".tmp" / secrets.token_hex(16), (self.root / key).parent
        with self._trying("write to"):
            staged.parent.mkdir(parents=True, exist_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                if isinstance(content, Path):
                    shutil.copyfile(content, staged)
                else:
                    staged.write_bytes(content)
                _flush(staged)
                yield staged
                _flush(folder)
            finally:
                staged.unlink(missing_ok=True)

    @contextmanager
    def _trying(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"Cannot {verb} the store at {self.location}: {error.strerror}.") from error


def _flush(path: Path) -> None:
    """A record must not outlive its wheel in a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
