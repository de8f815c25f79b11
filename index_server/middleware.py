"""What every request passes first: the limits, the token, the page cache and the counters.

This is plain ASGI, ahead of FastAPI, because a cached page should cost one dictionary look-up.
"""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from index_server import admission
from index_server.page_cache import CACHED_PATHS, PageCache
from index_server.status import RequestCounts
from index_server.watcher import Watcher

# Every other address counts as "pages", so that visitors cannot create labels without end.
_COUNTED_ROUTES = {"simple", "whl", "files", "logs", "api", "healthz", "metrics"}


class IndexMiddleware:
    def __init__(
        self, app: ASGIApp, watcher: Watcher, counts: RequestCounts, token: str | None, prefix: str
    ) -> None:
        self._app = app
        self._page_cache = PageCache(app, watcher)
        self._counts = counts
        self._token = token.encode() if token else None
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Some proxies pass the prefix on and some take it off.
        if self._prefix and scope["path"].startswith(self._prefix + "/"):
            scope["path"] = scope["path"].removeprefix(self._prefix)
        path = scope["path"]
        headers = dict(scope["headers"])
        first_segment = path[1:].partition("/")[0]
        route = first_segment if first_segment in _COUNTED_ROUTES else "pages"

        async def count_and_send(message: Message) -> None:
            if "status" in message:
                self._counts[route, message["status"]] += 1
            await send(message)

        refusal = admission.check_limits(scope, headers) or admission.check_token(self._token, path, headers)
        if refusal:
            await refusal(scope, receive, count_and_send)
        elif path.startswith(CACHED_PATHS):
            await self._page_cache.respond(scope, receive, count_and_send, headers.get(b"accept", b""))
        else:
            await self._app(scope, receive, count_and_send)
