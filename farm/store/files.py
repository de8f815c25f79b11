"""Open and copy files that may be something else than they seem, or may change meanwhile."""

import os
import stat
from pathlib import Path
from typing import BinaryIO

from farm.errors import BadInput
from farm.store.objects import CHUNK


class NotAFile(OSError):
    """A folder, a pipe or a device."""


def open_regular(path: Path) -> BinaryIO:
    """Open a regular file for reading. A pipe would block for ever, and `/dev/zero` would never end."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise NotAFile(0, "it is a folder, a pipe or a device, and not a regular file")
    return os.fdopen(descriptor, "rb")


def open_input(path: Path) -> BinaryIO:
    """Open a file that the user named."""
    try:
        return open_regular(path)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def private_copy(path: Path, folder: Path) -> Path:
    """Copy a file into a folder that nobody else writes to, so that every later step sees the same bytes."""
    copy = folder / path.name
    with open_input(path) as source, copy.open("wb") as target:
        # Bytes that are added meanwhile are left out, or a file that keeps growing would never be copied.
        remaining = os.fstat(source.fileno()).st_size
        while chunk := source.read(min(CHUNK, remaining)):
            target.write(chunk)
            remaining -= len(chunk)
    return copy
