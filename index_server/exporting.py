"""The index as static files, at the same addresses."""

import os
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from farm.catalog import Recipe, catalogue
from farm.combos.channel import Channel, channels_of
from farm.errors import BadInput
from farm.store import Damaged, Project, Record, Store, layout
from farm.store.copying import fetch, read_listing
from index_server import api, simple
from index_server.addresses import root_url
from index_server.contents import IndexContents, ListedWheel, Package
from index_server.documents import HTML, Document
from index_server.grid import grids
from index_server.pages import STATIC, Site

_MARKER = ".wheelfarm-export"
_FORMS = {"index.html": HTML, "index.json": simple.JSON_V1}
_Files = Iterator[tuple[str, Document]]


def export(
    store: Store, folder: Path, url: str | None = None, recipes: Iterable[Recipe] | None = None
) -> int:
    """Write or update the tree, and count its wheels.

    Each file appears whole, and before any page that links to it, so the tree can be served meanwhile.
    What cannot be read is left out, and `Damaged` names it once the rest is written.
    """
    site = Site(root_url(url) if url else folder.resolve().as_uri(), is_static=True)
    known = {str(recipe.name): recipe for recipe in (catalogue() if recipes is None else recipes)}
    ledger, problems = read_listing(store)
    tree = _Tree(store, folder)
    for package in IndexContents(ledger.projects, known).packages.values():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(tree.copy_wheel, package.wheels))
        for sha256 in {event.log for events in package.events.values() for event in events}:
            tree.copy_log(sha256)
    library = IndexContents(
        {name: _without(each, tree.left_out) for name, each in ledger.projects.items()}, known
    )
    # If damage leaves nothing to list, the pages of an earlier export are better than empty ones.
    if library.wheel_count or not (problems or tree.problems):
        for package in library.packages.values():
            with ThreadPoolExecutor(4) as pool:
                records = list(pool.map(tree.copy_documents, package.wheels))
            tree.write(_wheel_pages(site, library, package, records))
            tree.write(_package_pages(site, package))
        tree.write(_root_pages(site, library))
    if problems := list(dict.fromkeys([*problems, *tree.problems])):
        summary = f"Exported {library.wheel_count} wheels to {folder}, but the store is damaged."
        raise Damaged("\n".join([summary, *problems]))
    return library.wheel_count


def _without(project: Project, filenames: set[str]) -> Project:
    wheels = {name: entry for name, entry in project.wheels.items() if name not in filenames}
    return project._replace(wheels=wheels)


def _wheel_pages(
    site: Site, library: IndexContents, package: Package, records: list[Record | None]
) -> _Files:
    for wheel, record in zip(package.wheels, records, strict=True):
        filename, details = wheel.entry.filename, api.wheel_details(library, wheel, record, site.root_url)
        yield f"api/v1/wheels/{filename}", Document.json(details)
        yield f"packages/{package.name}/{filename}/index.html", site.wheel(library, wheel, record)


def _package_pages(site: Site, package: Package) -> _Files:
    for channel in [None, *_channels([package])] if package.entries else []:
        for name, content_type in _FORMS.items():
            yield (
                f"{_base(channel)}/{package.name}/{name}",
                simple.project_page(package, channel, content_type),
            )
    yield f"api/v1/packages/{package.name}", Document.json(api.package_details(package))
    yield f"api/v1/grids/{package.name}", Document.json(grids(package))
    yield f"packages/{package.name}/index.html", site.package(package)


def _root_pages(site: Site, library: IndexContents) -> _Files:
    for channel in [None, *_channels(library.packages.values())]:
        for name, content_type in _FORMS.items():
            yield f"{_base(channel)}/{name}", simple.root_page(library, channel, content_type)
    # This address is also a folder, and a static server answers for a folder with its index.html.
    yield from ((f"api/v1/packages/{name}", Document.json(api.package_list(library))) for name in _FORMS)
    yield from ((f"static/{name}", document) for name, document in STATIC.items())
    yield "index.html", site.home(library, {})


def _channels(packages: Iterable[Package]) -> set[Channel]:
    return {channel for package in packages for tag in package.tags for channel in channels_of(tag)}


def _base(channel: Channel | None) -> str:
    return f"whl/{channel}" if channel else "simple"


class _Tree:
    def __init__(self, store: Store, root: Path) -> None:
        self._store, self._root = store, root
        self.problems: list[str] = []
        self.left_out: set[str] = set()
        """The wheels that could not be copied."""
        if root.exists() and not (root / _MARKER).exists() and (root.is_file() or any(root.iterdir())):
            raise BadInput(f"{root} is not empty, and is not an earlier export. Choose a new folder.")
        root.mkdir(parents=True, exist_ok=True)
        (root / _MARKER).touch()

    def write(self, files: _Files) -> None:
        for name, document in files:
            path = self._root / name
            # An untouched file keeps its time, which is what servers make ETags from and `sync` compares.
            if not path.exists() or path.read_bytes() != document.body:
                staged = self._stage(path)
                staged.write_bytes(document.body)
                staged.replace(path)

    def copy_wheel(self, wheel: ListedWheel) -> None:
        entry, path = wheel.entry, self._path(wheel)
        published = datetime.fromisoformat(entry.published).timestamp()
        if path.exists() and (path.stat().st_size, path.stat().st_mtime) == (entry.size, published):
            return
        try:
            metadata = layout.metadata(entry.filename, entry.sha256)
            self._copy(metadata, entry.metadata_sha256, path.with_name(path.name + ".metadata"))
            self._copy(layout.wheel(entry.filename, entry.sha256), entry.sha256, path)
        except Damaged as problem:
            self.problems.append(str(problem))
            self.left_out.add(entry.filename)
        else:
            os.utime(path, (published, published))

    def copy_documents(self, wheel: ListedWheel) -> Record | None:
        """Copy a wheel's log and attachments, and give its record."""
        record, path = None, self._path(wheel)
        with self._noting_damage():
            record = self._store.record_files.exact(wheel.entry.filename)
        if not record:
            return None
        self.copy_log(record.log)
        for kind, sha256 in record.attachments.items():
            if not (beside := path.with_name(f"{path.name}.{kind}.json")).exists():
                with self._noting_damage():
                    self._copy(layout.attachment(sha256), sha256, beside)
        return record

    def copy_log(self, sha256: str | None) -> None:
        if sha256 and not (path := self._root / str(api.log_url(sha256))).exists():
            with self._noting_damage():
                self._copy(layout.log(sha256), sha256, path)

    def _path(self, wheel: ListedWheel) -> Path:
        return self._root / "files" / wheel.name / wheel.entry.filename

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except Damaged as problem:
            self.problems.append(str(problem))

    def _copy(self, key: str, sha256: str, path: Path) -> None:
        staged = self._stage(path)
        try:
            fetch(self._store.objects, key, sha256, staged)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)

    def _stage(self, path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.with_name(f".{secrets.token_hex(8)}")
