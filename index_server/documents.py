"""Responses that are rendered once and sent many times, with ETags and compression."""

import gzip
import hashlib
import json
from functools import lru_cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

HTML = "text/html; charset=utf-8"
TEXT = "text/plain; charset=utf-8"
_WORTH_COMPRESSING = 512
_POLICY = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'"
SAFETY = {
    "x-content-type-options": "nosniff",
    "content-security-policy": _POLICY + "; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
}

TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


class Document(Response):
    """A body in two encodings, each with its headers ready."""

    def __init__(self, body: str | bytes, content_type: str, status: int = 200) -> None:
        self.body = body.encode() if isinstance(body, str) else body
        self.status_code, self.background, self._type = status, None, content_type
        self._forms: dict[bool, tuple[bytes, bytes, list[tuple[bytes, bytes]]]] = {}

    @classmethod
    def json(cls, data: object, content_type: str = "application/json", status: int = 200) -> "Document":
        return cls(json.dumps(data, separators=(",", ":")), content_type, status)

    def _form(self, compressed: bool) -> tuple[bytes, bytes, list[tuple[bytes, bytes]]]:
        if compressed not in self._forms:
            body = gzip.compress(self.body, 6, mtime=0) if compressed else bytes(self.body)
            etag = f'"{hashlib.sha256(self._type.encode() + body).hexdigest()[:32]}"'
            headers = {
                "content-type": self._type,
                "etag": etag,
                # Always revalidated, so that a new wheel or a yank shows at once.
                "cache-control": "no-cache",
                "vary": "Accept, Accept-Encoding",
                **SAFETY,
                **({"content-encoding": "gzip"} if compressed else {}),
                "content-length": str(len(body)),
            }
            self._forms[compressed] = (
                body,
                etag.encode(),
                [(k.encode(), v.encode()) for k, v in headers.items()],
            )
        return self._forms[compressed]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        asked = dict(scope["headers"])
        compress = len(self.body) > _WORTH_COMPRESSING and _takes_gzip(asked.get(b"accept-encoding", b""))
        (body, etag, headers), status = self._form(compress), self.status_code
        if status == 200 and is_fresh(asked.get(b"if-none-match", b""), etag):
            status, headers, body = 304, headers[1:4], b""
        scope["document"] = self
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def is_fresh(if_none_match: bytes, etag: bytes) -> bool:
    return etag in if_none_match or if_none_match == b"*"


def qualities(header: str) -> dict[str, float]:
    """The weight of each item of an `Accept` header."""
    found = {}
    for item in header.lower().replace(" ", "").replace("\t", "").split(","):
        value, *parameters = item.split(";")
        weight = next((parameter[2:] for parameter in parameters if parameter.startswith("q=")), "1")
        try:
            found[value] = float(weight)
        except ValueError:
            continue
    return found


@lru_cache(maxsize=64)
def _takes_gzip(header: bytes) -> bool:
    weights = qualities(header.decode("latin-1"))
    return weights.get("gzip", weights.get("*", 0)) > 0
