"""What every request passes first: limits, the token, the page cache and the counters.

This is plain ASGI, ahead of FastAPI, because a cached page should cost one dictionary look-up.
"""

import base64
import hmac
from collections import Counter

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from index_server.documents import Document
from index_server.watcher import Watcher

MAX_URL = 2048
MAX_HEADERS = 16 * 1024
CACHE_BYTES = 32 * 1024 * 1024
_ENTRY_BYTES = 4096
_CACHED = ("/simple/", "/whl/", "/api/v1/packages")
_ROUTES = {"simple", "whl", "files", "logs", "api", "healthz", "metrics"}

Counts = Counter[tuple[str, int]]
"""Requests by route and status."""


class Front:
    def __init__(
        self, app: ASGIApp, watcher: Watcher, counts: Counts, token: str | None, prefix: str
    ) -> None:
        self._app, self._watcher, self._counts, self._prefix = app, watcher, counts, prefix
        self._token = token.encode() if token else None
        self._library = watcher.library
        self._cache: dict[tuple[str, bytes, bytes], Document] = {}
        self._cached_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Some proxies pass the prefix on and some take it off.
        if self._prefix and scope["path"].startswith(self._prefix + "/"):
            scope["path"] = scope["path"].removeprefix(self._prefix)
        headers = dict(scope["headers"])
        route = scope["path"][1:].partition("/")[0]

        async def counted(message: Message) -> None:
            if "status" in message:
                self._counts[route if route in _ROUTES else "pages", message["status"]] += 1
            await send(message)

        if refusal := _over_limits(scope, headers) or self._challenge(scope["path"], headers):
            await refusal(scope, receive, counted)
        elif scope["path"].startswith(_CACHED):
            await self._from_cache(scope, receive, counted, headers.get(b"accept", b""))
        else:
            await self._app(scope, receive, counted)

    async def _from_cache(self, scope: Scope, receive: Receive, send: Send, accept: bytes) -> None:
        if (library := self._watcher.library) is not self._library:
            self._library, self._cache, self._cached_bytes = library, {}, 0
        key = scope["path"], scope["query_string"], accept
        if document := self._cache.get(key):
            return await document(scope, receive, send)
        await self._app(scope, receive, send)
        document = scope.get("document")
        if document and library is self._library and key not in self._cache:
            self._keep(key, document)
        return None

    def _keep(self, key: tuple[str, bytes, bytes], document: Document) -> None:
        self._cache[key] = document
        self._cached_bytes += _cost(key, document)
        while self._cached_bytes > CACHE_BYTES and len(self._cache) > 1:
            oldest = next(iter(self._cache))
            self._cached_bytes -= _cost(oldest, self._cache.pop(oldest))

    def _challenge(self, path: str, headers: dict[bytes, bytes]) -> PlainTextResponse | None:
        if self._token is None or path == "/healthz":
            return None
        if hmac.compare_digest(_secret(headers.get(b"authorization", b"")), self._token):
            return None
        message = "This index needs its token, as the password of HTTP basic auth with any user name.\n"
        return PlainTextResponse(
            message, 401, {"www-authenticate": 'Basic realm="wheelfarm", charset="UTF-8"'}
        )


def _cost(key: tuple[str, bytes, bytes], document: Document) -> int:
    return _ENTRY_BYTES + len(document.body) + sum(map(len, key))


def _secret(authorization: bytes) -> bytes:
    """The password, or the user name where there is none, as in `https://TOKEN@host`."""
    scheme, _, encoded = authorization.partition(b" ")
    try:
        user, _, password = base64.b64decode(encoded).partition(b":")
    except ValueError:
        return b""
    return (password or user) if scheme.lower() == b"basic" else b""


def _over_limits(scope: Scope, headers: dict[bytes, bytes]) -> PlainTextResponse | None:
    closing = {"connection": "close"}
    if len(scope["raw_path"]) + len(scope["query_string"]) > MAX_URL:
        return PlainTextResponse(f"An address may have {MAX_URL} bytes.\n", 414, closing)
    if sum(len(name) + len(value) for name, value in scope["headers"]) > MAX_HEADERS:
        return PlainTextResponse(f"Headers may have {MAX_HEADERS} bytes.\n", 431, closing)
    if scope["method"] not in ("GET", "HEAD"):
        message = "The index is read-only. Add wheels to its store with `wheelfarm publish`.\n"
        return PlainTextResponse(message, 405, closing | {"allow": "GET, HEAD"})
    if headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in headers:
        return PlainTextResponse("No request here takes a body.\n", 413, closing)
    return None
