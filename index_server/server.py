"""Run the index on a port."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from farm.catalog import Recipe, catalogue
from farm.errors import FarmError
from farm.store import Store
from index_server.app import ServerSettings, create_app
from index_server.front import MAX_HEADERS, MAX_URL
from index_server.watcher import Watcher

REQUEST_SECONDS = 8.0
"""How long a client may take over sending one request."""
_GRACE_SECONDS = 5
_TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


def serve(
    store: Store,
    host: str,
    port: int,
    *,
    ready: Callable[[str], None] | None = None,
    settings: ServerSettings | None = None,
    recipes: Iterable[Recipe] | None = None,
) -> None:
    """Serve until Ctrl-C. `ready` gets the root URL once the store's wheels are listed there."""
    with suppress(KeyboardInterrupt), running(store, host, port, settings=settings, recipes=recipes) as url:
        if ready:
            ready(url)
        threading.Event().wait()


@contextmanager
def running(
    store: Store,
    host: str,
    port: int,
    *,
    settings: ServerSettings | None = None,
    recipes: Iterable[Recipe] | None = None,
) -> Iterator[str]:
    """The root URL of an index that runs in the background. `recipes` defaults to the catalogue."""
    with _listen(host, port) as listener:
        watcher, stop = Watcher(store, catalogue() if recipes is None else recipes), threading.Event()
        config = uvicorn.Config(
            create_app(watcher, settings or ServerSettings()),
            http=_BoundedProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        server = uvicorn.Server(config)
        serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
        serving.start()
        threading.Thread(target=watcher.follow, args=(stop,), daemon=True).start()
        try:
            while not server.started:
                serving.join(0.01)
                if not serving.is_alive():
                    raise FarmError("The web server stopped while starting.")
            yield _url(listener)
        finally:
            stop.set()
            server.should_exit = True
            serving.join(_GRACE_SECONDS + 1)


def require_free_port(host: str, port: int) -> None:
    """For a caller with long work to do before it serves."""
    _listen(host, port).close()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[] "), port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
        raise FarmError(
            f"Cannot listen on {host} port {port}: {cause}. "
            "Choose another --host or --port; --port 0 takes a free one."
        ) from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _BoundedProtocol(HttpToolsProtocol):
    """httptools is fast, but would gather a request's head for as long as a client sends one."""

    _unfinished = 0
    _request_is_whole = False
    _request_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # uvicorn's own timer runs only between a response and the next byte.
        self._start_request_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_request_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        # Set here as well, because the parser skips empty lines without beginning a message.
        self._request_is_whole = False
        super().data_received(data)
        if self._unfinished > 2 * (MAX_HEADERS + MAX_URL) and not self.transport.is_closing():
            self.send_400_response("The request is too large.")
        elif not self._request_is_whole and not self._request_timer:
            self._start_request_timer()

    def on_message_begin(self) -> None:
        self._request_is_whole = False
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._unfinished = 0
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._request_is_whole = True
        self._stop_request_timer()
        super().on_message_complete()

    def _start_request_timer(self) -> None:
        self._request_timer = self.loop.call_later(REQUEST_SECONDS, self._drop_slow_client)

    def _stop_request_timer(self) -> None:
        if self._request_timer:
            self._request_timer.cancel()
            self._request_timer = None

    def _drop_slow_client(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            # An earlier request's download is still running, and must not be cut.
            self._start_request_timer()
        elif not self.transport.is_closing():
            self.transport.write(_TIMED_OUT)
            self.transport.close()
