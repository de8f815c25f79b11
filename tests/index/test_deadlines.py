"""The index does not keep a connection for a client that never finishes its request."""

import socket
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from farm.store import open_store
from index_server import protocol, server

WHOLE = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "REQUEST_SECONDS", 0.3)
    with (
        server.running(open_store(str(tmp_path)), "127.0.0.1", 0, recipes=[]) as url,
        socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection,
    ):
        yield connection


@pytest.mark.parametrize(
    ("start", "drip"),
    [
        (b"", b""),
        (b"GET / HT", b""),
        (b"GET / HTTP/1.1\r\nCookie: ", b"a"),
        (b"GET / HTTP/1.1\r\nHost: x\r\nContent-Length: 100000\r\n\r\n", b"a"),
        (WHOLE + b"GET /", b"a"),
        (WHOLE, b"\r\n"),
    ],
    ids=["nothing", "half a line", "head", "body", "second request", "empty lines"],
)
def test_a_client_that_never_finishes_its_request_is_dropped(client, start, drip):
    client.sendall(start)
    client.settimeout(0.05)
    for _ in range(600):
        try:
            with suppress(TimeoutError):
                if not client.recv(65536):
                    return
            client.sendall(drip)
        except ConnectionError:
            return
    pytest.fail("The connection is still open.")


def test_a_connection_outlives_the_deadline_between_whole_requests(client):
    answers = client.makefile("rb")
    for _ in range(2):
        client.sendall(WHOLE.replace(b"GET", b"HEAD"))
        assert answers.readline().startswith(b"HTTP/1.1 200")
        while answers.readline().strip():
            pass
        time.sleep(0.5)
