"""Pages for people, rendered from the API's values."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from farm.store import Record
from index_server import api, picker
from index_server.answer import answer
from index_server.choice import PickerChoice
from index_server.contents import IndexContents, ListedWheel, Package
from index_server.documents import HTML, TEMPLATES, Document
from index_server.grid import grids

_TYPES = {".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}
STATIC = {
    file.name: Document(file.read_bytes(), _TYPES[file.suffix])
    for file in Path(__file__).with_name("static").iterdir()
    if file.suffix in _TYPES
}


@dataclass(frozen=True)
class Site:
    root_url: str
    """Where users reach the index, for the commands that they copy. Links are relative."""
    needs_token: bool = False
    is_static: bool = False
    """An exported tree has no picker, no search and no builds page."""

    @property
    def host(self) -> str | None:
        return urlsplit(self.root_url).hostname

    def home(self, library: IndexContents, query: Mapping[str, str]) -> Document:
        values: dict[str, Any] = api.package_list(library) | {"answer": None}
        if library.packages and not self.is_static:
            choice = PickerChoice.read(library, query)
            values["answer"] = answer(library, choice, self.root_url)
            values |= {"rows": picker.rows(library, choice), "gpus": picker.all_gpus(choice)}
        return self._render("home.html", 0, values)

    def package(self, package: Package) -> Document:
        return self._render("package.html", 2, api.package_details(package) | grids(package))

    def wheel(self, library: IndexContents, wheel: ListedWheel, record: Record | None) -> Document:
        return self._render("wheel.html", 3, api.wheel_details(library, wheel, record, self.root_url))

    def search(self, library: IndexContents, query: str) -> Document:
        return self._render("search.html", 0, api.search(library, query))

    def builds(self, overview: dict[str, Any]) -> Document:
        return self._render("builds.html", 1, overview)

    def error(self, message: str, status: int, depth: int) -> Document:
        return self._render("error.html", depth, {"message": message, "status": status}, status)

    def _render(self, template: str, depth: int, values: dict[str, Any], status: int = 200) -> Document:
        page = TEMPLATES.get_template(template).render(values, site=self, root="../" * depth or "./")
        return Document(page, HTML, status)
