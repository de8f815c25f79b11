"""Fuzz a store's events, records, snapshot and other JSON files.

    python -m fuzz.events -max_total_time=600

The first byte of an input chooses an object of a small, sound store, and the rest replaces it. Readers,
a mirror and a repair must then either work or raise `FarmError`, and a repaired store must take a yank.
"""

import copy
import gzip
import json
import logging
import random
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import atheris

with atheris.instrument_imports(include=["farm", "index_server"]):
    from farm.errors import FarmError
    from farm.store import Damaged, Store, audit, board, copying, layout, repairing
    from index_server import api, simple
    from index_server.contents import IndexContents
    from index_server.documents import HTML

from tests.store.wheels import ORIGIN, PROOF, make_wheel

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    10**11,
    10**30,
    1e999,
    "",
    "yank",
    "publish",
    "gpu",
    "lost",
    "../x",
    [],
    [""],
    {},
]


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


def map_without_threads(_pool: object, function: Callable[..., Any], *items: Any) -> Iterator[Any]:
    """Starting threads would take most of the time, and would make the coverage vary between runs."""
    return iter(list(map(function, *items)))


def mutate(seeds: list[bytes], data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly change one value of the JSON, since a change of random bytes seldom leaves it JSON."""
    chance = random.Random(seed)
    # pydantic's parser gives no coverage, so libFuzzer would shrink its corpus to scraps that are not JSON.
    if chance.random() < 0.6:
        data = chance.choice(seeds)
    lines = data[1:].splitlines()
    try:
        documents = [json.loads(data[1:])] if lines and lines[0] == b"{" else [json.loads(x) for x in lines]
    except (ValueError, RecursionError):
        documents = []
    if not documents or chance.random() < 0.2:
        return bytes(atheris.Mutate(data, max_size))
    changed = change_one_value(documents, chance)
    return (data[:1] + "\n".join(map(json.dumps, changed)).encode())[:max_size]


def change_one_value(value: Any, chance: random.Random) -> Any:
    """Changes a list or a dictionary in place."""
    places = list(value) if isinstance(value, dict) else list(range(len(value)))
    place = chance.choice(places)
    inner = value[place]
    if inner and isinstance(inner, dict | list) and chance.random() < 0.9:
        change_one_value(inner, chance)
    elif isinstance(inner, str) and chance.random() < 0.7:
        text = inner.encode(errors="replace")
        value[place] = atheris.Mutate(text, len(text) + 16).decode(errors="replace")
    elif chance.random() < 0.2:
        del value[place]
    else:
        value[place] = copy.deepcopy(chance.choice(ODD_VALUES))
    return value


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
    board.overview(board.QueueReport(), [], projects)
    index = IndexContents(projects, {})
    for package in index.packages.values():
        if package.entries:  # A package with only failed builds has no such page.
            simple.project_page(package, None, HTML)
            simple.project_page(package, None, simple.JSON_V1)
        api.package_details(package)
        for wheel in package.wheels:
            with suppress(Damaged):
                api.wheel_details(index, wheel, store.record(wheel.entry.filename), "http://index")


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
        repairing.repair(store)
    except Damaged:
        return
    store.yank(filename, "the last word")
    yanks = {entry.filename: entry.yanked for entry in store.ledger().entries()}
    assert yanks[filename] == "the last word"


def main() -> None:
    logging.disable()
    no_threads = patch("concurrent.futures.ThreadPoolExecutor.map", map_without_threads)
    with no_threads, tempfile.TemporaryDirectory() as name:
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

        # The seeds all make a sound store, so they have the same coverage, and libFuzzer would keep one.
        options = ["-timeout=10", "-rss_limit_mb=2048", "-keep_seed=1", "-len_control=0"]
        mutator = partial(mutate, [path.read_bytes() for path in corpus.iterdir()])
        atheris.Setup([*sys.argv, *options, *_corpus(corpus)], try_input, custom_mutator=mutator)
        atheris.Fuzz()


def _corpus(seeds: Path) -> list[str]:
    """The seeds, unless the command names a file to try again."""
    return [] if any(Path(argument).is_file() for argument in sys.argv[1:]) else [str(seeds)]


if __name__ == "__main__":
    main()
