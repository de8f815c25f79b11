"""How to reach an index: its address as the user typed it, and a session with the user's settings."""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import BaseAdapter
from urllib3.exceptions import InsecureRequestWarning

from farm.errors import BadInput
from farm.fetch import network
from farm.fetch.limited_http import limited_session

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# People paste the address that they gave to pip, which goes on below the index's root.
_PIP_SUFFIX = re.compile(r"/(simple(/[^/]+)?|whl/(cu|rocm)\d.*)$")
# The root is written into shell commands, so it may hold nothing that a shell would run.
_PLAIN_HOST_AND_PATH = re.compile(r"[\w.:\[\]-]+(/[\w.~%+/-]*)?")
# It does not repeat the address, in which the token could not be told from the rest.
_MALFORMED = (
    "--index is not the address of an index, such as https://example.org/wheels. "
    "In a token, write / as %2F, # as %23 and ? as %3F."
)


@dataclass(frozen=True)
class IndexAddress:
    root: str
    """Without the token, so that it can be printed."""
    credentials: tuple[str, str] | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "IndexAddress":
        url = url.strip()
        has_scheme = "://" in url
        try:
            parts = urlsplit(url if has_scheme else f"http://{url}")
            _ = parts.port  # This raises for a port that is not a number.
        except ValueError:
            raise BadInput(_MALFORMED) from None
        host = parts.netloc.rpartition("@")[2]
        host_and_path = host + _PIP_SUFFIX.sub("", parts.path.rstrip("/"))
        if parts.scheme not in ("http", "https") or not _PLAIN_HOST_AND_PATH.fullmatch(host_and_path):
            raise BadInput(_MALFORMED)
        # After an unescaped ? or # in a token, the start of that token would be taken for the host.
        if "@" in parts.query or "@" in parts.fragment:
            raise BadInput(_MALFORMED)
        # To assume http for another machine would send the token, and fetch the wheels, unprotected.
        if not has_scheme and parts.hostname not in _LOOPBACK_HOSTS:
            raise BadInput(
                f"--index needs its scheme. Write https://{host_and_path}, or http:// if it has no TLS."
            )
        credentials = None
        if parts.username or parts.password:
            credentials = (unquote(parts.username or ""), unquote(parts.password or ""))
        return cls(f"{parts.scheme}://{host_and_path}", credentials)


def index_session(address: IndexAddress) -> requests.Session:
    """The session of all downloads, with pip's certificates, proxy and trusted hosts."""
    session = network.session()
    session.auth = address.credentials
    # This adapter does not retry, since each retry would wait out the limit of silence again.
    adapter = limited_session().get_adapter("https://")
    session.mount("https://", adapter)
    # By host, so that a redirect to another one, such as a bucket's, is still verified.
    for host in network.pip_settings().get("trusted-host", "").split():
        session.mount(f"https://{host}/", _UnverifiedAdapter(adapter))
        # As in pip, a host that is given without a port is trusted on every port.
        session.mount(f"https://{host}:", _UnverifiedAdapter(adapter))
    return session


class _UnverifiedAdapter(BaseAdapter):
    """Accepts any certificate, and leaves all else, such as the limits, to the adapter that it wraps."""

    def __init__(self, adapter: BaseAdapter) -> None:
        super().__init__()
        self._adapter = adapter

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:  # type: ignore[override]
        options["verify"] = False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InsecureRequestWarning)  # The user has asked for this.
            return self._adapter.send(request, **options)

    def close(self) -> None:
        self._adapter.close()
