"""The index as an ASGI application: its routes, and what becomes of errors."""

import logging
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from farm.errors import BadInput
from farm.store import Damaged, Unavailable
from index_server.addresses import root_url
from index_server.builds import Builds
from index_server.contents import Unknown
from index_server.documents import TEXT, Document
from index_server.downloads import Downloads
from index_server.front import Counts, Front
from index_server.pages import Site
from index_server.routes import Service, router
from index_server.watcher import Watcher

_log = logging.getLogger("wheelfarm.index")
_FOR_PROGRAMS = ("/simple", "/whl/", "/files/", "/logs/")


@dataclass(frozen=True)
class ServerSettings:
    url: str | None = None
    """The address that users see, if a proxy hides it from us."""
    token: str | None = None
    redirect: bool = True
    """Whether clients can reach the bucket themselves."""

    def __post_init__(self) -> None:
        if self.url is not None:
            object.__setattr__(self, "url", root_url(self.url))
        if self.token is not None:
            object.__setattr__(self, "token", self.token.strip())
            if not self.token:
                raise BadInput("The token is empty. Give one, or leave --token out to serve everyone.")


def create_app(watcher: Watcher, settings: ServerSettings) -> Front:
    # Starlette's own redirects are absolute, and so would lose a proxy's prefix.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    private, counts = settings.token is not None, Counts()
    downloads = Downloads(watcher, redirect=settings.redirect, private=private)
    app.state.service = Service(watcher, downloads, Builds(watcher), counts, settings.url, private)
    app.include_router(router)
    for kind in (Unknown, BadInput, Unavailable, Damaged, HTTPException):
        app.add_exception_handler(kind, _explain)
    return Front(app, watcher, counts, settings.token, urlsplit(settings.url or "").path)


async def _explain(request: Request, error: Exception) -> Response:
    status, message = 404 if isinstance(error, Unknown) else 400, str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, Unavailable | Damaged):
        # The cause names the bucket or a path, which is for the operator.
        _log.warning("%s", error)
        status, message = 503, "The index cannot read this from its store at the moment. Try again later."
    path = request.scope["path"]
    if path.startswith("/api/"):
        return Document.json({"error": message}, status=status)
    if path.startswith(_FOR_PROGRAMS):
        return Document(message + "\n", TEXT, status)
    return Site("").error(message, status, depth=path.count("/") - 1)
