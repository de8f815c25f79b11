"""The index's own address, which goes into commands that users paste into a shell."""

import re

from starlette.datastructures import Headers

from farm.errors import BadInput


def root_url(text: str) -> str:
    if not re.fullmatch(r"(?ai)https?://[\w.:\[\]-]+(/[\w.~%+/-]*)?", text.strip()):
        raise BadInput(f"{text!r} is not an index's address, such as https://example.org/wheels.")
    return text.strip().rstrip("/")


def forwarded_root(headers: Headers) -> str:
    """As the visitor reached us. It shapes only their own page, which we do not cache."""

    def first(name: str, default: str) -> str:
        return headers.get(f"x-forwarded-{name}", default).partition(",")[0].strip()

    host = first("host", headers.get("host", "localhost"))
    return root_url(f"{first('proto', 'http')}://{host}/{first('prefix', '').strip('/')}")
