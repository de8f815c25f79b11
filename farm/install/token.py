"""Give a private index the token in `WHEELFARM_TOKEN`, when it asks for one."""

import os
from typing import Any

import requests


def send_token_when_asked(session: requests.Session, root: str, variable: str) -> None:
    """From the first time that the index at `root` asks, the session sends the token in this variable.

    Not before, because the variable may be exported for another index, and a public one must not learn it.
    """
    token = os.environ.get(variable, "").strip()

    def retry_with_token(response: requests.Response, **send_options: Any) -> requests.Response:
        # With `auth`, a token was in the address or has been tried, and so it is wrong.
        if response.status_code != 401 or session.auth is not None:
            return response
        # A redirect may have led to another server.
        if not response.url.startswith(f"{root}/"):
            return response
        # As bytes, since requests would encode text as Latin-1, and the index reads UTF-8.
        session.auth = requests.auth.HTTPBasicAuth(b"token", os.fsencode(token))
        response.close()
        request = response.request.copy()
        request.prepare_auth(session.auth)
        # The call that sent the first request follows any redirect.
        return session.send(request, allow_redirects=False, **send_options)

    if token:
        session.hooks["response"].append(retry_with_token)
