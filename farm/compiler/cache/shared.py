"""The object cache in a store, which all of a farm's machines share."""

import io
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from farm.catalog import Build
from farm.compiler.cache.entry import CacheEntry, unpack_if
from farm.compiler.cache.inputs import Inputs
from farm.compiler.scheduler import costs
from farm.store import layout
from farm.store.objects import Objects

# Each is a download. One address gets a further entry only when a header or the compiler has changed.
_MOST_CANDIDATES = 16


@dataclass(frozen=True)
class SharedCache:
    objects: Objects

    def find(self, address: str, applies: Callable[[Inputs], bool]) -> CacheEntry | None:
        for key in list(self.objects.keys(layout.compiled(address)))[:_MOST_CANDIDATES]:
            # An entry may expire between the listing and the download.
            if entry := unpack_if(io.BytesIO(self.objects.get(key) or b""), applies):
                return entry
        return None

    def has(self, address: str, entry: CacheEntry) -> bool:
        return self.objects.size(_entry_key(address, entry)) is not None

    def add(self, address: str, entry: CacheEntry) -> None:
        self.objects.replace(_entry_key(address, entry), entry.pack())

    def measured(self, build: Build) -> dict[str, costs.FileCost]:
        with suppress(ValidationError):
            return costs.History.model_validate_json(self.objects.get(_costs_key(build)) or "{}").files
        return {}

    def add_measured(self, build: Build, names: Collection[str]) -> None:
        """Of two that write at the same moment one may be lost, which only makes an estimate worse."""
        if ours := {name: cost for name, cost in costs.history(build).items() if name in names}:
            merged = costs.History(files=self.measured(build) | ours)
            self.objects.replace(_costs_key(build), merged.model_dump_json().encode())


def _entry_key(address: str, entry: CacheEntry) -> str:
    return f"{layout.compiled(address)}{entry.name}.zip"


def _costs_key(build: Build) -> str:
    return layout.costs(build.recipe.name, build.release.version)
