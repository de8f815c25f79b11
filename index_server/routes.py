"""Which address gives what. Handlers that render are plain functions, so they run off the event loop."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from farm.combos.channel import Channel
from farm.errors import BadInput
from farm.store import Damaged, Record, Unavailable, layout
from index_server import api, simple, status
from index_server.addresses import forwarded_root
from index_server.answer import answer
from index_server.builds import Builds
from index_server.choice import PickerChoice
from index_server.contents import IndexContents, Unknown
from index_server.documents import Document
from index_server.downloads import Downloads
from index_server.front import Counts
from index_server.grid import grids
from index_server.pages import STATIC, Site
from index_server.watcher import Watcher


@dataclass(frozen=True)
class Service:
    watcher: Watcher
    downloads: Downloads
    builds: Builds
    counts: Counts
    url: str | None
    needs_token: bool


async def _service(request: Request) -> Any:
    return request.app.state.service


Index = Annotated[Service, Depends(_service)]


async def _library(index: Index) -> IndexContents:
    return index.watcher.library


async def _site(request: Request, index: Index) -> Site:
    return Site(index.url or forwarded_root(request.headers), index.needs_token)


async def _record(filename: str, index: Index) -> Record | None:
    index.watcher.library.wheel(layout.project_of(filename), filename)
    with suppress(Unavailable, Damaged):
        return await index.downloads.ask_store(lambda: index.watcher.store.record(filename))
    return None


Known = Annotated[IndexContents, Depends(_library)]
Pages = Annotated[Site, Depends(_site)]
Stored = Annotated[Record | None, Depends(_record)]
router = APIRouter()


def get(path: str) -> Callable[[Callable[..., Any]], Any]:
    return router.api_route(path, methods=["GET", "HEAD"])


@get("/simple/")
@get("/whl/{channel}/")
def projects(request: Request, library: Known) -> Response:
    return simple.root_page(library, _channel(request), _content_type(request))


@get("/simple/{name}/")
@get("/whl/{channel}/{name}/")
def project(request: Request, name: str, library: Known) -> Response:
    package = library.package(name)
    if name != package.name:
        return _moved(request, f"../{package.name}/")
    return simple.project_page(package, _channel(request), _content_type(request))


@get("/files/{name}/{filename}")
async def file(request: Request, name: str, filename: str, library: Known, index: Index) -> Response:
    wheel, _, kind = filename.removesuffix(".json").rpartition(".")
    if filename.endswith(".json"):
        return await index.downloads.attachment(request, library.wheel(name, wheel), kind)
    send = index.downloads.metadata if filename.endswith(".metadata") else index.downloads.wheel
    return await send(request, library.wheel(name, filename.removesuffix(".metadata")))


@get("/logs/{sha256}.txt")
async def log(request: Request, sha256: str, index: Index) -> Response:
    return await index.downloads.log(request, sha256)


@get("/api/v1/packages")
@get("/api/v1/packages/")
def api_packages(library: Known) -> Response:
    return Document.json(api.package_list(library))


@get("/api/v1/packages/{name}")
def api_package(name: str, library: Known) -> Response:
    return Document.json(api.package_details(library.package(name)))


@get("/api/v1/grids/{name}")
def api_grids(name: str, library: Known) -> Response:
    return Document.json(grids(library.package(name)))


@get("/api/v1/wheels/{filename}")
def api_wheel(filename: str, record: Stored, library: Known, site: Pages) -> Response:
    wheel = library.wheel(layout.project_of(filename), filename)
    return Document.json(api.wheel_details(library, wheel, record, site.root_url))


@get("/api/v1/pick")
def api_pick(request: Request, library: Known, site: Pages) -> Response:
    return Document.json(answer(library, PickerChoice.read(library, request.query_params), site.root_url))


@get("/api/v1/search")
def api_search(library: Known, q: str = "") -> Response:
    return Document.json(api.search(library, q))


@get("/api/v1/builds")
async def api_builds(index: Index) -> Response:
    return Document.json(await index.downloads.ask_store(index.builds.read))


@get("/builds/")
async def builds_page(index: Index, site: Pages) -> Response:
    return site.builds(await index.downloads.ask_store(index.builds.read))


@get("/")
def home(request: Request, library: Known, site: Pages) -> Response:
    return site.home(library, request.query_params)


@get("/search")
def search(library: Known, site: Pages, q: str = "") -> Response:
    return site.search(library, q)


@get("/packages/{name}/")
def package_page(name: str, library: Known, site: Pages) -> Response:
    return site.package(library.package(name))


@get("/packages/{name}/{filename}/")
def wheel_page(name: str, filename: str, record: Stored, library: Known, site: Pages) -> Response:
    return site.wheel(library, library.wheel(name, filename), record)


@get("/static/{name}")
async def static(name: str) -> Response:
    if name not in STATIC:
        raise Unknown("This index has no such file.")
    return STATIC[name]


@get("/healthz")
async def health(index: Index) -> Response:
    return JSONResponse(status.health(index.watcher), headers={"cache-control": "no-store"})


@get("/metrics")
async def metrics(index: Index) -> Response:
    return Response(status.metrics(index.watcher, index.counts), media_type="text/plain; version=0.0.4")


@get("/builds")
@get("/simple")
@get("/simple/{name}")
@get("/whl/{channel}")
@get("/whl/{channel}/{name}")
@get("/packages/{name}")
@get("/packages/{name}/{filename}")
async def without_slash(request: Request) -> Response:
    return _moved(request, f"./{quote(request.scope['path'].rpartition('/')[2])}/")


def _moved(request: Request, relative: str) -> Response:
    query = request.scope["query_string"].decode("latin-1")
    return RedirectResponse(f"{relative}?{query}" if query else relative, 301)


def _channel(request: Request) -> Channel | None:
    try:
        return Channel.parse(request.path_params["channel"]) if "channel" in request.path_params else None
    except BadInput as error:
        raise Unknown(str(error)) from None


def _content_type(request: Request) -> str:
    # In a query, an unquoted + arrives as a space.
    wanted = request.query_params.get("format", "").replace(" ", "+") or request.headers.get("accept", "")
    if content_type := simple.negotiate(wanted):
        return content_type
    raise HTTPException(406, f"Accept {simple.JSON_V1}, {simple.HTML_V1} or text/html.")
