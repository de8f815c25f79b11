"""Fuzz a store's events, records, snapshot and other JSON files.

    python -m fuzz.events -max_total_time=600

The first byte of an input chooses an object of a small, sound store, and the rest replaces it. Readers,
a mirror and a repair must then either work or raise `FarmError`, and a repaired store must take a yank.
"""

import gzip
import logging
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["farm", "index_server", "packaging"]):
    from farm.errors import FarmError
    from farm.store import Damaged, Store, audit, board, copying, layout
    from index_server import api, simple
    from index_server.documents import HTML
    from index_server.library import Library

from tests.store.wheels import ORIGIN, PROOF, make_wheel


class Memory:
    """Objects in a dictionary, since a folder's syncs to disk would take all of the time."""

    location = "memory"

    def __init__(self, contents: dict[str, bytes]) -> None:
        self.contents = dict(contents)

    def get(self, key: str) -> bytes | None:
        return self.contents.get(key)

    def size(self, key: str) -> int | None:
        return len(self.contents[key]) if key in self.contents else None

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        if key not in self.contents:
            raise Damaged(f"{key} is missing.")
        yield self.contents[key][start:stop]

    def keys(self, folder: str) -> Iterator[str]:
        return iter([key for key in list(self.contents) if key.startswith(folder)])

    def versions(self, folder: str, after: str) -> dict[str, str]:
        return {key: str(hash(self.contents[key])) for key in self.keys(folder) if key > after}

    def is_empty(self) -> bool:
        return not self.contents

    def create(self, key: str, content: bytes | Path) -> bool:
        if key in self.contents:
            return False
        self.contents[key] = content.read_bytes() if isinstance(content, Path) else content
        return True

    def replace(self, key: str, content: bytes) -> None:
        self.contents[key] = content

    def delete(self, key: str) -> None:
        self.contents.pop(key, None)

    def signed_url(self, key: str) -> None:
        return None


def sound_store(folder: Path) -> tuple[dict[str, bytes], list[str]]:
    """The store's objects, and its wheels' names."""
    objects = Memory({})
    store = Store(objects)
    wheels = [make_wheel(folder, version=version) for version in ("1.0+cu130sm90.torch2.11", "2.0+cu118sm80")]
    store.publish(
        wheels[0], evidence="import-tested", proof=PROOF, origin=ORIGIN, attachments={"sbom": b"{}"}
    )
    store.add_failure(wheels[1].name, "nvcc failed", None)
    objects.replace(layout.SNAPSHOT, store.ledger().snapshot())
    store.publish(wheels[1], evidence="import-tested", proof=PROOF, origin=ORIGIN)
    store.add_gpu_evidence(wheels[0].name, "H100", PROOF)
    store.yank(wheels[1].name, "wrong results")
    store.require_gpu(False)
    return objects.contents, [wheel.name for wheel in wheels]


def read_as_the_index_does(store: Store) -> None:
    projects = store.ledger().projects
    board.overview(board.Queue(), [], projects)
    library = Library(projects, {})
    for package in library.packages.values():
        simple.project_page(package, None, HTML)
        simple.project_page(package, None, simple.JSON_V1)
        api.package_details(package)
        for wheel in package.wheels:
            with suppress(Damaged):
                api.wheel_details(library, wheel, store.record(wheel.entry.filename), "http://index")


def try_store(contents: dict[str, bytes], filename: str) -> None:
    try:
        store = Store(Memory(contents))
    except FarmError:
        return
    read_as_the_index_does(store)
    copying.read_listing(store)
    with suppress(FarmError):
        store.requires_gpu()
    audit.audit(store)
    try:
        audit.repair(store)
    except Damaged:
        return
    store.yank(filename, "the last word")
    yanks = {entry.filename: entry.yanked for entry in store.ledger().entries()}
    assert yanks[filename] == "the last word"


def main() -> None:
    logging.disable()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sound, filenames = sound_store(folder)
        keys = sorted(key for key in sound if layout.max_bytes(key) and not key.startswith(layout.CLAIMS))
        corpus = folder / "corpus"
        corpus.mkdir()
        for index, key in enumerate(keys):
            seed = gzip.decompress(sound[key]) if key == layout.SNAPSHOT else sound[key]
            (corpus / str(index)).write_bytes(bytes([index]) + seed)

        def try_input(data: bytes) -> None:
            if not data:
                return
            key, content = keys[data[0] % len(keys)], data[1:]
            # Random changes never survive gzip's checksum, so most snapshots are compressed here.
            if key == layout.SNAPSHOT and data[0] < 128:
                content = gzip.compress(content)
            try_store(sound | {key: content}, filenames[0])

        atheris.Setup([*sys.argv, "-timeout=10", "-rss_limit_mb=2048", *_corpus(corpus)], try_input)
        atheris.Fuzz()


def _corpus(seeds: Path) -> list[str]:
    """The seeds, unless the command names a file to try again."""
    return [] if any(Path(argument).is_file() for argument in sys.argv[1:]) else [str(seeds)]


if __name__ == "__main__":
    main()
