"""HTTP that gives up on a server that sends too slowly or too much.

The timeout of requests is for one read, so a server that sends a byte now and then never meets it.
"""

import http.client
import io
import time
from functools import cache
from typing import TYPE_CHECKING, Any

import requests
from requests.adapters import HTTPAdapter

from farm.errors import FarmError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MIN_BYTES_PER_SECOND = 1024
GRACE_SECONDS = 6.0
"""How far an answer may fall behind that rate at its start."""
_MAX_CREDIT_SECONDS = 60.0
"""How far ahead of that rate it can get, so that a fast start does not excuse a slow rest."""
_MAX_COUNTED_PAUSE_SECONDS = 4.0
"""One long pause is for the request's own timeout to judge: a mirror may be fetching the file."""

MAX_PAGE_BYTES = 64 * 1024 * 1024
MAX_PAGE_SECONDS = 60.0
"""A page is an answer that is read into memory. A download is streamed, and may take any time."""


class OverLimit(FarmError):
    """An answer was too slow or too large. It is no `OSError`, which urllib3 would try again."""


def limited_session(https_retries: int = 0) -> requests.Session:
    session = requests.Session()
    session.mount("http://", _LimitedAdapter())
    session.mount("https://", _LimitedAdapter(max_retries=https_retries))
    return session


class _LimitedAdapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _paced(type(pool).ConnectionCls)
        return pool

    def send(  # type: ignore[override]
        self, request: requests.PreparedRequest, stream: bool = False, **options: Any
    ) -> requests.Response:
        response = super().send(request, stream, **options)
        # requests would read these bodies into memory, whatever their size.
        if not stream or response.is_redirect:
            with response:
                response._content = _read_page(response)
        return response


def _read_page(response: requests.Response) -> bytes:
    page, deadline = io.BytesIO(), time.monotonic() + MAX_PAGE_SECONDS
    for block in response.iter_content(16 * 1024):
        page.write(block)
        if page.tell() > MAX_PAGE_BYTES:
            raise OverLimit(f"The server's answer is larger than the limit of {MAX_PAGE_BYTES >> 20} MiB.")
        if time.monotonic() > deadline:
            raise OverLimit(f"The server's answer is too slow: it took over {MAX_PAGE_SECONDS:.0f} seconds.")
    return page.getvalue()


@cache
def _paced(connection_class: type) -> type:
    """The pool's own kind of connection (plain, TLS or SOCKS), with paced answers."""
    return type(connection_class.__name__, (connection_class,), {"response_class": _PacedResponse})


class _PacedResponse(http.client.HTTPResponse):
    """The rate is watched at the socket, so that it holds for the headers as well as the body."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = io.BufferedReader(_PacedReader(self.fp.detach()))


class _PacedReader(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase) -> None:
        self._raw, self._credit_seconds = raw, GRACE_SECONDS

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int | None:
        # Only the wait for the server counts, and not the time that our own disk takes between reads.
        start = time.monotonic()
        count = self._raw.readinto(buffer)
        waited = min(time.monotonic() - start, _MAX_COUNTED_PAUSE_SECONDS)
        earned = (count or 0) / MIN_BYTES_PER_SECOND
        self._credit_seconds = min(self._credit_seconds + earned - waited, _MAX_CREDIT_SECONDS)
        if self._credit_seconds < 0:
            raise OverLimit(f"The server's answer is too slow: under {MIN_BYTES_PER_SECOND} bytes a second.")
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()
