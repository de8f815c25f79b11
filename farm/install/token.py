"""The token of a private index: which index gets it, and how a printed command stands for it."""

import os
from typing import Any
from urllib.parse import quote

import requests

from farm.errors import BadInput
from farm.install.connection import IndexAddress

TOKEN_VARIABLE = "WHEELFARM_TOKEN"
INDEX_VARIABLE = "WHEELFARM_INDEX"
TOKEN_PLACEHOLDER = f"${{{TOKEN_VARIABLE}}}"
"""A shell expands this, and so do pip and uv in a requirements file."""

# pip or uv would take these for a part of the address around the token. The percent sign comes first,
# since escaping the others adds more of them.
_ESCAPED_IN_AN_ADDRESS = "%/#?@[]\\ "
_SPECIAL_TO_SED = "[\\"


def exported_token_for(root: str) -> str | None:
    """The token in WHEELFARM_TOKEN, if it is meant for the index at `root`.

    It is meant for the index in WHEELFARM_INDEX. Any other that is named with --index could collect it
    just by asking for a password.
    """
    roots = set()
    for source in os.environ.get(INDEX_VARIABLE, "").split():
        try:
            roots.add(IndexAddress.parse(source).root.lower())
        except BadInput:  # a folder or a bucket, which takes no token
            continue
    # With several servers in the variable, nothing says whose token it is.
    if roots != {root.lower()}:
        return None
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def send_token_when_asked(session: requests.Session, root: str, token: str) -> None:
    """From the first time that the index at `root` asks, the session sends the token.

    Not before, so that the commands which are printed for a public index need none. requests leaves the
    token out when it follows a redirect to another host or port.
    """

    def retry_with_token(response: requests.Response, **send_options: Any) -> requests.Response:
        # With `auth`, a token was in the address or has been tried, and so it is wrong.
        if response.status_code != 401 or session.auth is not None:
            return response
        # A redirect may have led to another server. requests has put the host into lower case.
        if not response.url.lower().startswith(f"{root.lower()}/"):
            return response
        # As bytes, since requests would encode text as Latin-1, and the index reads UTF-8.
        session.auth = requests.auth.HTTPBasicAuth(b"token", os.fsencode(token))
        response.close()
        request = response.request.copy()
        request.prepare_auth(session.auth)
        # The call that sent the first request follows any redirect.
        return session.send(request, allow_redirects=False, **send_options)

    session.hooks["response"].append(retry_with_token)


def shell_placeholder(token: str) -> str:
    """Shell code that gives the variable's value as an address must spell it. It goes in double quotes.

    Only the characters that this token has are escaped. So the usual token needs no code, and a variable
    that already holds a%2Fb for the token a/b is left as it is.
    """
    substitutions = []
    for character in _ESCAPED_IN_AN_ADDRESS:
        if character in token:
            pattern = f"\\{character}" if character in _SPECIAL_TO_SED else character
            substitutions.append(f"s,{pattern},{quote(character, safe='')},g")
    if not substitutions:
        return TOKEN_PLACEHOLDER
    return f"""$(printf %s "{TOKEN_PLACEHOLDER}" | sed '{"; ".join(substitutions)}')"""
