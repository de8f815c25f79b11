"""The object cache of release 0.1, which was ccache. Builds no longer use ccache itself."""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from farm.combos import Minor
from farm.compiler.cache import local, opening
from farm.compiler.cache.location import folder, max_bytes
from farm.compiler.cache.shared import SharedCache
from farm.fetch import conda, tools
from farm.hashing import file_digest
from farm.system import process

DEFAULT_SIZE = "20GB"
_LEAST_CCACHE = Minor(4, 14)


@cache
def ccache(*, host: bool = False) -> Path:
    if host and (own := shutil.which("ccache")):
        version = process.output_of([own, "--version"], doing="run ccache").split()[2]
        if Minor.of(version) >= _LEAST_CCACHE:
            return Path(own)
    return conda.prefix([f"ccache={_LEAST_CCACHE}"]) / "bin" / "ccache"


def size_limit() -> str:
    """As ccache spells it."""
    size = max_bytes()
    for unit, factor in {"TB": 10**12, "GB": 10**9, "MB": 10**6, "GiB": 2**30, "MiB": 2**20}.items():
        if size % factor == 0:
            return f"{size // factor}{unit}"
    return f"{size / 1000:.15g}kB"


def imported_layers() -> list[Path]:
    """Imported manifests that differ from ours. ccache merges them with its own as it looks up."""
    return sorted((folder() / "imported").glob("*"))


class ObjectCache(local.ObjectCache):
    """Today's cache, with the methods that set ccache up."""

    def __init__(
        self,
        ccache: Path | None,
        shared: SharedCache | None = None,
        untrusted: bool = False,
        strace: Path | None = None,
    ) -> None:
        super().__init__(strace or tools.strace(), shared, untrusted)
        self._ccache = ccache

    @property
    def ccache(self) -> Path:
        return self._ccache or ccache()

    def environment(
        self, identity: str = "", layers: Sequence[Path] = (), outbox: Path | None = None
    ) -> dict[str, str]:
        """`identity` stands for everything in the key that ccache cannot see.

        ccache also looks in `layers`, and leaves a copy of what it finds or makes in `outbox`.
        """
        layers = [*layers, *([] if self.untrusted else imported_layers())]
        remote = [f"{layer.as_uri()} layout=flat read-only" for layer in layers]
        return {
            **({"CCACHE_RESHARE": "1"} if outbox else {}),
            "CCACHE_DIR": str(self.root),
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_MAXSIZE": size_limit(),
            "CCACHE_UMASK": "002",
            "CCACHE_REMOTE_STORAGE": " ".join(
                [*remote, *([f"{outbox.as_uri()} layout=flat"] if outbox else [])]
            ),
            # `nvcc -E` shows only the device's view of a file. The list of headers covers both.
            "CCACHE_DEPEND": "1",
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_COMPILERCHECK": f"string:{identity}",
            # Sources are unpacked just before they are compiled.
            "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime,locale",
        }

    def control(self, option: str) -> str:
        env = process.clean_environment() | self.environment()
        return process.output_of([self.ccache, option], doing=f"run ccache {option}", env=env)


def object_cache(
    on_host: bool, warn: Callable[[str], None], shared: SharedCache | None = None, *, untrusted: bool = False
) -> ObjectCache | None:
    found = opening.object_cache(on_host, warn, shared, untrusted=untrusted)
    if not found:
        return None
    return ObjectCache(None, found.shared, untrusted, strace=found.strace)


def all_headers(source: Path) -> list[tuple[str, str]]:
    """hipcc lists only the headers that its host pass read, so for it every header counts."""
    headers = (path for path in source.rglob("*") if path.suffix in (".h", ".hpp", ".cuh", ".inl", ".inc"))
    return sorted((str(path.relative_to(source)), file_digest(path)) for path in headers if path.is_file())


def shadowed_headers(root: Path, folders: tuple[str, ...]) -> list[str]:
    """The source's files that hide another of their name further along the include path.

    ccache checks the headers that were read last time, and would not notice a new one ahead of them.
    """
    found = []
    for number, own in enumerate(folders):
        if own == "src" or own.startswith("src/"):
            later = [root / other for other in folders[number + 1 :] if other != own]
            for top in os.listdir(root / own):  # noqa: PTH208
                if hidden := [other for other in later if (other / top).exists()]:
                    names = (
                        path.relative_to(root / own)
                        for path in (root / own / top, *(root / own / top).rglob("*"))
                    )
                    found += [
                        f"{own}/{name}" for name in names if any((other / name).is_file() for other in hidden)
                    ]
    return sorted(found)
