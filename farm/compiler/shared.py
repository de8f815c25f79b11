"""The object cache in a store, which all of a farm's machines share.

Compilers have no network and no credentials, so ccache is given folders, and we fill and empty them.
An address only says where to look: ccache still judges each entry by the headers that it read.
"""

import io
import tarfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from farm.catalog import Build
from farm.compiler import costs, transfer
from farm.errors import BadInput
from farm.folders import digest
from farm.store import layout
from farm.store.objects import Objects

_MOST_CANDIDATES = 16


@dataclass(frozen=True)
class SharedCache:
    objects: Objects

    def candidates(self, address: str) -> list[str]:
        return list(self.objects.keys(layout.compiled(address)))

    def fetch(self, candidates: Sequence[str], inbox: Path) -> list[Path]:
        """A folder of entries for each. One that is damaged or has expired is left out."""
        layers = []
        for number, key in enumerate(candidates[:_MOST_CANDIDATES]):
            (layer := inbox / str(number)).mkdir(parents=True)
            with suppress(BadInput):
                for name, content in transfer.read_entries(io.BytesIO(self.objects.get(key) or b""), key):
                    (layer / name).write_bytes(content)
                layers.append(layer)
        return layers

    def offer(self, address: str, outbox: Path, unless: Sequence[str] = ()) -> None:
        entries = [path for path in sorted(outbox.glob("*")) if transfer.is_entry(path.name)]
        key = f"{layout.compiled(address)}{digest([path.name for path in entries])[:32]}.tar"
        if entries and key not in unless:
            with tarfile.open(fileobj=(bundle := io.BytesIO()), mode="w") as tar:
                transfer.write_entries(tar, ((path.name, path) for path in entries))
            self.objects.replace(key, bundle.getvalue())

    def measured(self, build: Build) -> dict[str, costs.FileCost]:
        with suppress(ValidationError):
            return costs.History.model_validate_json(self.objects.get(_costs_key(build)) or "{}").files
        return {}

    def add_measured(self, build: Build, names: Collection[str]) -> None:
        """Of two that write at the same moment one may be lost, which only makes an estimate worse."""
        if ours := {name: cost for name, cost in costs.history(build).items() if name in names}:
            merged = costs.History(files=self.measured(build) | ours)
            self.objects.replace(_costs_key(build), merged.model_dump_json().encode())


def _costs_key(build: Build) -> str:
    return layout.costs(build.recipe.name, build.release.version)
