"""The index's own address, which goes into commands that users paste into a shell."""

import re

from starlette.datastructures import Headers

from farm.errors import BadInput


def root_url(text: str) -> str:
    """Without its last slash. No character is allowed that means something to a shell."""
    if not re.fullmatch(r"(?ai)https?://[\w.:\[\]-]+(/[\w.~%+/-]*)?", text.strip()):
        raise BadInput(f"{text!r} is not an index's address, such as https://example.org/wheels.")
    return text.strip().rstrip("/")


def forwarded_root(headers: Headers) -> str:
    """The address at which the visitor reached the index, through any proxy.

    A visitor can forge these headers. That shapes only their own page, which is not cached.
    """

    def forwarded(name: str, default: str) -> str:
        # Each proxy appends a value, and the first is from the one that the visitor sees.
        values = headers.get(f"x-forwarded-{name}", default)
        return values.partition(",")[0].strip()

    scheme = forwarded("proto", "http")
    host = forwarded("host", headers.get("host", "localhost"))
    prefix = forwarded("prefix", "").strip("/")
    return root_url(f"{scheme}://{host}/{prefix}")
