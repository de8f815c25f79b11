"""What a store needs from a folder or a bucket: whole objects under keys."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Protocol

from farm.errors import FarmError

CHUNK = 256 * 1024


class Unavailable(FarmError):
    """The store cannot be reached, or refuses us."""


class Damaged(FarmError):
    """Something in the store is missing, or is not what was written."""


class Objects(Protocol):
    location: str

    def get(self, key: str) -> bytes | None: ...

    def size(self, key: str) -> int | None: ...

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        """The bytes from `start` up to `stop`, in chunks. A missing object is `Damaged`."""

    def keys(self, folder: str) -> Iterator[str]:
        """Every key under a prefix that ends with a slash."""

    def is_empty(self) -> bool: ...

    def create(self, key: str, content: bytes | Path) -> bool:
        """Write an object whole or not at all, unless the key is taken. Of racing writers one gets True."""

    def replace(self, key: str, content: bytes) -> None: ...

    def delete(self, key: str) -> None: ...

    def signed_url(self, key: str) -> str | None:
        """Where a client without credentials can get the object for a while, if anywhere."""
