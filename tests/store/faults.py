"""A proxy before the S3 server that throttles, loses answers or is down."""

import http.client
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_ERRORS = {"SlowDown": 503, "ConditionalRequestConflict": 409, "AccessDenied": 403}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = self.server.rule(self.command, self.path)
        self.server.requests.append((self.command, self.path, fault))
        if fault in _ERRORS:
            error = f"<Error><Code>{fault}</Code><Message>{fault}</Message></Error>".encode()
            return self.answer(_ERRORS[fault], [("content-length", str(len(error)))], error)
        if fault == "condition ignored":
            return self.answer(200, [("content-length", "0")], b"")
        if fault != "down":
            upstream = http.client.HTTPConnection(self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
            upstream.close()
        if fault in ("down", "answer lost"):
            self.close_connection = True
            return None
        return self.answer(response.status, response.getheaders(), content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@contextmanager
def in_background(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def faulty_proxy(upstream_url):
    """Set `rule` to a function of method and path that names a fault, or gives None."""
    with in_background(Handler) as proxy:
        proxy.upstream, proxy.requests = urlsplit(upstream_url).netloc, []
        proxy.rule = lambda method, path: None
        yield proxy


def once(fault, method, part):
    pending = [fault]
    return lambda m, path: pending.pop() if pending and m == method and part in path else None
