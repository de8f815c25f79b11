"""An index behind TLS from a private authority, reached with the settings that pip would use."""

import json
import os
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from farm.fetch import limited_http
from farm.install import index

FILENAME = "a-1-py3-none-any.whl"
WHEEL = {"filename": FILENAME, "sha256": "0" * 64, "size": 1, "evidence": "foreign"}
# One answer serves both as the listing and as the package.
ANSWER = json.dumps({"packages": [{"name": "a"}], "name": "a", "wheels": [WHEEL]}).encode()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem"


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in ("PIP_CERT", "PIP_TRUSTED_HOST", "PIP_PROXY", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)


def answer(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(ANSWER), ANSWER))


@pytest.fixture
def tls_server(certificate):
    """The host and port of a server that handles each request with this function."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key.pem"))
    with ExitStack() as stack:

        def start(respond=answer):
            handler = type("Handler", (BaseHTTPRequestHandler,), {"do_GET": respond})
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"127.0.0.1:{server.server_port}"

        yield start


@pytest.fixture
def install(cli, facts):
    return lambda host: cli("install", "a", "--index", f"https://{host}", "--facts", facts(), "--dry-run")


def test_an_unknown_certificate_is_refused_with_the_way_to_trust_it(install, tls_server):
    ran = install(tls_server())
    assert (ran.status, "certificate verify failed" in ran.err, "PIP_CERT" in ran.err) == (1, True, True)


@pytest.mark.parametrize("variable", ["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_variable_names_the_authority(install, tls_server, certificate, monkeypatch, variable):
    # Many machines set this one for everybody, and requests would let it win.
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    monkeypatch.setenv(variable, str(certificate))
    assert FILENAME in install(tls_server()).out


@pytest.mark.parametrize("setting", ["cert = {certificate}", "trusted-host =\n  localhost\n  127.0.0.1"])
def test_pips_file_is_read(install, tls_server, certificate, monkeypatch, tmp_path, setting):
    (tmp_path / "pip.conf").write_text("[global]\n" + setting.format(certificate=certificate))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert FILENAME in install(tls_server()).out


def test_a_missing_certificate_file_is_named(install, tls_server, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "gone.pem"))
    ran = install(tls_server())
    assert (ran.status, "gone.pem" in ran.err) == (1, True)


@pytest.mark.filterwarnings("error::urllib3.exceptions.InsecureRequestWarning")
def test_only_the_trusted_host_goes_unverified(install, tls_server, monkeypatch):
    trusted, other = tls_server(), tls_server()
    redirect = f"HTTP/1.0 302 Found\r\nlocation: https://{other}/\r\ncontent-length: 0\r\n\r\n".encode()
    redirecting = tls_server(lambda handler: handler.wfile.write(redirect))
    monkeypatch.setenv("PIP_TRUSTED_HOST", f"{trusted} {redirecting} 127.0.0")
    assert FILENAME in install(trusted).out
    assert "certificate verify failed" in install(other).err
    assert "certificate verify failed" in install(redirecting).err


def test_a_trusted_host_that_drips_is_still_given_up_on(install, tls_server, monkeypatch):
    def drip(handler):
        with suppress(OSError):
            handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while handler.wfile.write(b" "):
                time.sleep(0.02)

    monkeypatch.setattr(limited_http, "GRACE_SECONDS", 0.1)
    monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")
    assert "too slow" in install(tls_server(drip)).err


def test_a_silent_index_is_waited_for_only_once(install, tls_server, certificate, monkeypatch):
    paths = []

    def stay_silent(handler):
        paths.append(handler.path)
        with suppress(OSError):
            handler.rfile.read()

    monkeypatch.setattr(index, "_ANSWER_TIMEOUT", 1)
    monkeypatch.setenv("PIP_CERT", str(certificate))
    assert "timed out" in install(tls_server(stay_silent)).err
    assert paths == ["/api/v1/packages"]
