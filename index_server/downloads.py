"""Wheels, their metadata and logs: HEAD, Range, and a redirect where the bucket can serve them."""

import re
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse

from farm.store import layout
from index_server.contents import ListedWheel, Unknown
from index_server.documents import SAFETY, TEXT, is_fresh
from index_server.watcher import Watcher

_STORE_THREADS = 16
T = TypeVar("T")


@dataclass(frozen=True)
class File:
    key: str
    sha256: str
    size: int
    content_type: str

    @property
    def etag(self) -> str:
        return f'"{self.sha256}"'


class Downloads:
    def __init__(self, watcher: Watcher, *, redirect: bool, private: bool) -> None:
        self._watcher, self._objects, self._redirect = watcher, watcher.store.objects, redirect
        self._caching = f"{'private' if private else 'public'}, max-age=31536000, immutable"
        # Threads of their own, so that a slow store never takes those that render pages.
        self._threads = CapacityLimiter(_STORE_THREADS)

    async def ask_store(self, call: Callable[[], T]) -> T:
        self._watcher.require_store()
        return await to_thread.run_sync(call, limiter=self._threads)

    async def wheel(self, request: Request, wheel: ListedWheel) -> Response:
        entry = wheel.entry
        key = layout.wheel(entry.filename, entry.sha256)
        # A signature is for one method, and we know what HEAD would say.
        redirect = self._redirect and request.method == "GET"
        if redirect and (url := await self.ask_store(lambda: self._objects.signed_url(key))):
            return RedirectResponse(url, 302, {"cache-control": "no-store"})
        return await self._send(request, File(key, entry.sha256, entry.size, "application/octet-stream"))

    async def metadata(self, request: Request, wheel: ListedWheel) -> Response:
        entry = wheel.entry
        return await self._text(request, layout.metadata(entry.filename, entry.sha256), entry.metadata_sha256)

    async def attachment(self, request: Request, wheel: ListedWheel, kind: str) -> Response:
        record = await self.ask_store(lambda: self._watcher.store.record(wheel.entry.filename))
        if not record or not (sha256 := record.attachments.get(kind)):
            raise Unknown("This wheel has no such document.")
        return await self._text(request, layout.attachment(sha256), sha256, "application/json")

    async def log(self, request: Request, sha256: str) -> Response:
        if not re.fullmatch("[0-9a-f]{64}", sha256):
            raise Unknown("This index has no such log.")
        return await self._text(request, layout.log(sha256), sha256)

    async def _text(self, request: Request, key: str, sha256: str, content_type: str = TEXT) -> Response:
        if (size := await self.ask_store(lambda: self._objects.size(key))) is None:
            raise Unknown("This index has no such file.")
        return await self._send(request, File(key, sha256, size, content_type))

    async def _send(self, request: Request, file: File) -> Response:
        headers = {"etag": file.etag, "cache-control": self._caching, "accept-ranges": "bytes", **SAFETY}
        if is_fresh(request.headers.get("if-none-match", "").encode(), file.etag.encode()):
            return Response(status_code=304, headers=headers)
        status, span = 200, range(file.size)
        if (asked := _span(request.headers, file)) is not None:
            if not asked:
                return Response(status_code=416, headers={"content-range": f"bytes */{file.size}"})
            status, span = 206, asked
            headers["content-range"] = f"bytes {span.start}-{span.stop - 1}/{file.size}"
        headers |= {"content-type": file.content_type, "content-length": str(len(span))}
        if request.method == "HEAD":
            return Response(status_code=status, headers=headers)
        chunks = self._objects.stream(file.key, span.start, span.stop)
        # Read before the status is sent, while a failure can still be told.
        first = await self.ask_store(lambda: next(chunks, b""))
        return StreamingResponse(self._relay(first, chunks), status, headers)

    async def _relay(self, chunk: bytes, rest: Generator[bytes, None, None]) -> AsyncIterator[bytes]:
        with closing(rest):
            while chunk:
                yield chunk
                chunk = await to_thread.run_sync(lambda: next(rest, b""), limiter=self._threads)


def _span(headers: Headers, file: File) -> range | None:
    """The one range asked for, which is empty if it lies outside the file. Others get the whole file."""
    found = re.fullmatch(r"bytes=(\d{0,18})-(\d{0,18})", headers.get("range", "").lower().replace(" ", ""))
    if not found or not any(found.groups()) or headers.get("if-range", file.etag) != file.etag:
        return None
    first, last = found.groups()
    if not first:
        return range(max(file.size - int(last), 0), file.size)
    return range(int(first), min(int(last) + 1, file.size) if last else file.size)
