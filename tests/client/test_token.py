"""Which server gets the token of a private index, and how printed commands stand for it."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote, unquote, urlsplit

import pytest

from tests.client.helpers import wheel


@pytest.fixture
def dry_run(cli, facts):
    return lambda *options: cli("install", "flash-attn", "--facts", facts(), "--dry-run", "--json", *options)


@contextmanager
def answering(status, location="", *, is_private=False):
    """A server's address, and the `Authorization` header of each request that it got."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorization = self.headers["authorization"]
            seen.append(authorization)
            self.send_response(401 if is_private and not authorization else status)
            self.send_header("location", location)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def test_the_exported_index_gets_the_exported_token(dry_run, serve, monkeypatch):
    index = serve(wheel(), token="sésame")
    monkeypatch.setenv("WHEELFARM_INDEX", f"{index}/simple/")
    monkeypatch.setenv("WHEELFARM_TOKEN", "sésame")
    for ran in (dry_run(), dry_run("--index", index)):
        assert ran.filenames == [wheel()]
        assert "token:${WHEELFARM_TOKEN}@" in ran.json["command"]
        assert "sésame" not in json.dumps(ran.json, ensure_ascii=False) + ran.err
    assert "token is wrong" in dry_run("--index", index.replace("//", "//token:other@")).err
    monkeypatch.setenv("WHEELFARM_TOKEN", "other")
    assert "token is wrong" in dry_run().err


def test_the_command_for_a_public_index_needs_no_token(dry_run, serve, monkeypatch):
    monkeypatch.setenv("WHEELFARM_INDEX", serve(wheel()))
    monkeypatch.setenv("WHEELFARM_TOKEN", "s3/cret")
    assert "WHEELFARM_TOKEN" not in dry_run().json["command"]


@pytest.mark.parametrize(
    "exported", ["", "http://127.0.0.1:1", "{named}/private", "{named} http://127.0.0.1:1", "/srv/wheels"]
)
def test_another_index_that_asks_for_a_password_does_not_get_the_token(dry_run, monkeypatch, exported):
    with answering(401) as (named, seen):
        monkeypatch.setenv("WHEELFARM_INDEX", exported.format(named=named))
        monkeypatch.setenv("WHEELFARM_TOKEN", "s3cret")
        ran = dry_run("--index", named)
    assert seen == [None]
    assert (ran.status, f"WHEELFARM_INDEX={named}" in ran.err) == (1, True)


@pytest.mark.parametrize("is_private", [False, True])
@pytest.mark.parametrize("in_address", ["", "token:s3cret@"])
def test_the_token_does_not_follow_a_redirect_to_another_server(dry_run, monkeypatch, is_private, in_address):
    with (
        answering(401) as (other, seen_by_other),
        answering(302, f"{other}/", is_private=is_private) as (index, seen_by_index),
    ):
        monkeypatch.setenv("WHEELFARM_INDEX", index.replace("//", f"//{in_address}"))
        monkeypatch.setenv("WHEELFARM_TOKEN", "s3cret")
        assert dry_run().status == 1
    assert any(seen_by_index) == bool(is_private or in_address)
    assert seen_by_other == [None]


def address_for_pip(command, variable):
    """What a shell makes of the printed command's address."""
    word = command.partition("--extra-index-url ")[2].partition('/simple/"')[0] + '/simple/"'
    env = {"PATH": "/usr/bin:/bin", "WHEELFARM_TOKEN": variable}
    return urlsplit(subprocess.check_output(["sh", "-c", f"printf %s {word}"], env=env, text=True))


@pytest.mark.parametrize("token", ["a/b", "a#b", "a?b", "a%2Fb", "a@b:c", "[a]", "a\\b c", "a/+=$b'\"&,"])
def test_the_printed_address_holds_any_token_whole(dry_run, serve, token):
    index = serve(wheel(), token=token)
    command = dry_run("--index", index.replace("//", f"//token:{quote(token, safe='')}@")).json["command"]
    address = address_for_pip(command, token)
    assert unquote(address.password) == token
    assert (address.port, address.path) == (urlsplit(index).port, "/simple/")


def test_a_variable_that_was_escaped_by_hand_keeps_working(dry_run, serve):
    index = serve(wheel(), token="a/b").replace("//", "//token:a%2Fb@")
    assert address_for_pip(dry_run("--index", index).json["command"], "a%2Fb").password == "a%2Fb"
