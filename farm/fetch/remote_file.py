"""A file on a web server of which only parts are wanted, such as a few members of a large wheel."""

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

import requests

from farm.fetch import network
from farm.fetch.download import MAX_BYTES

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCK_BYTES = 1024**2
_TIMEOUT_SECONDS = 60


@contextmanager
def open_remote(url: str) -> Iterator[IO[bytes]]:
    """Raises `OSError` or `OverLimit`, also while it is read."""
    with network.session() as session, _get_range(session, url, 0, 1) as response:
        if size := re.fullmatch(r"bytes 0-0/(\d{1,15})", response.headers.get("Content-Range", "")):
            yield io.BufferedReader(_RangeReader(session, url, int(size[1])), _BLOCK_BYTES)
            return
        # Some mirrors serve no ranges, and answer with the whole file.
        with tempfile.TemporaryFile() as file:
            for block in response.iter_content(_BLOCK_BYTES):
                file.write(block)
                if file.tell() > MAX_BYTES:
                    raise OSError(f"It is larger than the limit of {MAX_BYTES >> 30} GiB.")
            file.seek(0)
            yield file


def _get_range(session: requests.Session, url: str, start: int, end: int) -> requests.Response:
    headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    response = session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)
    response.raise_for_status()
    return response


class _RangeReader(io.RawIOBase):
    def __init__(self, session: requests.Session, url: str, size: int) -> None:
        self._session = session
        self._url = url
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise OSError("The file is too short.")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        end = min(self._position + len(view), self._size)
        if end <= self._position:
            return 0
        with _get_range(self._session, self._url, self._position, end) as response:
            if response.status_code != requests.codes.partial_content:
                raise OSError("The server has stopped serving parts of the file.")
            block = next(response.iter_content(end - self._position), b"")
        view[: len(block)] = block
        self._position += len(block)
        return len(block)
