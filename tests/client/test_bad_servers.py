"""Servers that drip, flood or answer nonsense, for `install` and for the downloads of a build."""

import gzip
import hashlib
import json
import socketserver
import threading
import time
from contextlib import ExitStack, suppress
from itertools import chain, repeat

import pytest

from farm.errors import FarmError
from farm.fetch import download, limited_http
from farm.install import index
from farm.install.candidate import Candidate
from farm.install.index import Index

OK = b"HTTP/1.0 200 OK\r\n"
WHEEL = {"filename": "a-1-py3-none-any.whl", "sha256": "0" * 64, "size": 10**6, "evidence": "foreign"}


@pytest.fixture
def answering(monkeypatch, tmp_path):
    """The address of a server that sends these pieces, with a pause after each."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for name in ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)

    with ExitStack() as stack:

        def start(pieces, pause=0):
            class Handler(socketserver.StreamRequestHandler):
                def handle(self):
                    while self.rfile.readline().strip():
                        pass
                    with suppress(OSError):
                        for piece in pieces:
                            self.wfile.write(piece)
                            time.sleep(pause)

            server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            url = f"http://127.0.0.1:{server.server_address[1]}"
            monkeypatch.setenv("UV_DEFAULT_INDEX", url)
            return url

        yield start


CLIENTS = {
    "listing": lambda url, folder: Index(url).modules,
    "wheel": lambda url, folder: Index(url).download(Candidate(**WHEEL), folder / "wheel"),
    "source": lambda url, folder: download.from_url(url, "0" * 64),
    "source's listing": lambda url, folder: download.listing("a"),
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("start", [OK + b"x-header: ", OK + b"\r\n"], ids=["head", "body"])
def test_a_server_that_drips_is_given_up_on(answering, tmp_path, monkeypatch, client, start):
    monkeypatch.setattr(limited_http, "GRACE_SECONDS", 0.1)
    with pytest.raises(FarmError, match="too slow"):
        CLIENTS[client](answering(chain([start], repeat(b"x")), pause=0.02), tmp_path)


def test_a_slow_but_steady_download_outlasts_every_deadline(answering, monkeypatch):
    monkeypatch.setattr(limited_http, "GRACE_SECONDS", 0.1)
    monkeypatch.setattr(limited_http, "MAX_PAGE_SECONDS", 0.1)
    pieces = [b"x" * 4096] * 10
    url = answering([OK + b"\r\n" + pieces[0], *pieces[1:]], pause=0.05)
    assert download.from_url(url, hashlib.sha256(b"".join(pieces)).hexdigest()).stat().st_size == 40960


def test_a_listing_that_keeps_the_rate_still_has_a_deadline(answering, monkeypatch):
    monkeypatch.setattr(limited_http, "MAX_PAGE_SECONDS", 0.1)
    with pytest.raises(FarmError, match="took over"):
        _ = Index(answering(chain([OK + b"\r\n"], repeat(b" " * 4096)), pause=0.01)).modules


def test_a_silent_index_is_given_up_on(answering, monkeypatch):
    monkeypatch.setattr(index, "_ANSWER_TIMEOUT", 0.1)
    with pytest.raises(FarmError, match="timed out"):
        _ = Index(answering([b""], pause=5)).modules


@pytest.mark.parametrize(
    ("client", "head"),
    [
        ("listing", OK),
        ("source's listing", OK),
        ("listing", OK + b"content-encoding: gzip\r\n"),
        ("source", b"HTTP/1.0 302 Found\r\nlocation: /\r\n"),
    ],
)
def test_an_endless_answer_is_not_read_into_memory(answering, tmp_path, monkeypatch, client, head):
    monkeypatch.setattr(limited_http, "MAX_PAGE_BYTES", 1 << 20)
    url = answering(chain([head + b"\r\n"], repeat(gzip.compress(bytes(10**6)))))
    with pytest.raises(FarmError, match="larger than the limit of 1 MiB"):
        CLIENTS[client](url, tmp_path)


def package(**changes):
    """One answer that serves both as the listing and as the package."""
    return json.dumps({"packages": [{"name": "a"}], "name": "a", "wheels": [WHEEL | changes]})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("<html>", "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
        ("[]", "should be an object"),
        ('{"packages": [{"name": 1}]}', "packages.0.name"),
        ('{"packages": [' + "{}," * 600_000 + "{}]}", "more values than the limit"),
        (package(size="large"), "wheels.0.size"),
        (package(filename=f"a-1-{'a.' * 200}a-none-any.whl"), "longer than a file's name"),
        (package(requires_python="soon"), "metadata that cannot be read"),
    ],
    ids=range(8),
)
def test_an_answer_of_the_wrong_shape_is_a_clear_error(answering, cli, facts, body, cause):
    url = answering([OK + b"\r\n" + body.encode()])
    ran = cli("install", "a", "--index", url, "--facts", facts(), "--dry-run")
    assert (ran.status, cause in ran.err) == (1, True), ran.err


def test_a_requirement_that_cannot_be_evaluated_is_no_crash(answering, cli, facts):
    url = answering([OK + b"\r\n" + package(requires_dist=['b; "a" ~= "b"', "c; " + "(" * 3000]).encode()])
    ran = cli("install", "a", "--index", url, "--facts", facts(), "--dry-run", "--json")
    assert ran.filenames == [WHEEL["filename"]]
