"""The shared cache of release 0.1, which carried folders of ccache's entries to and from the store."""

import io
import tarfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from farm._released.adapters import ccache_transfer as transfer
from farm.catalog import Build
from farm.compiler.cache import shared
from farm.compiler.scheduler import shared_costs
from farm.compiler.scheduler.costs import FileCost
from farm.errors import BadInput
from farm.hashing import digest
from farm.store import layout

_MOST_CANDIDATES = 16


class SharedCache(shared.SharedCache):
    def measured(self, build: Build) -> dict[str, FileCost]:
        return shared_costs.measured(self.objects, build)

    def add_measured(self, build: Build, names: Collection[str]) -> None:
        shared_costs.add_measured(self.objects, build, names)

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
