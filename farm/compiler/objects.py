"""The object cache: ccache, set up so that its key is content and never a path."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from farm import process
from farm.errors import BadInput, FarmError
from farm.folders import cache_root, file_digest

if TYPE_CHECKING:
    from farm.compiler.shared import SharedCache

DEFAULT_SIZE = "20GB"


def folder() -> Path:
    return Path(os.environ.get("WHEELFARM_OBJECTS") or cache_root() / "objects").resolve()


def size_limit() -> str:
    written = os.environ.get("WHEELFARM_OBJECTS_SIZE") or DEFAULT_SIZE
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) *([KMGT])(I?)B?", written.strip().upper())):
        raise BadInput(f"WHEELFARM_OBJECTS_SIZE is {written!r}. Give a size with its unit, such as 20GB.")
    return f"{found[1]}{'k' if found[2] == 'K' and not found[3] else found[2]}{found[3].lower()}B"


def imported_layers() -> list[Path]:
    """Imported manifests that differ from ours. ccache merges them with its own as it looks up."""
    return sorted((folder() / "imported").glob("*"))


@dataclass(frozen=True)
class ObjectCache:
    ccache: Path
    shared: "SharedCache | None" = None
    untrusted: bool = False

    @property
    def root(self) -> Path:
        return cache_root() / "untrusted-objects" if self.untrusted else folder()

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

    def hold_to_limit(self) -> None:
        """By itself ccache evicts a little at a time, and can stay over its limit for long."""
        held = self.statistics()
        if held["bytes"] > held["limit"]:
            self.control("--cleanup")

    def clear(self) -> None:
        shutil.rmtree(folder() / "imported", ignore_errors=True)
        self.control("--clear")

    def statistics(self) -> dict[str, int]:
        counters = dict(
            line.split("\t") for line in self.control("--print-stats").splitlines() if "\t" in line
        )
        return {
            "entries": int(counters["files_in_cache"]),
            "bytes": int(counters["cache_size_kibibyte"]) * 1024,
            "limit": int(counters["max_cache_size_kibibyte"]) * 1024,
        }


def object_cache(
    on_host: bool,
    warn: Callable[[str], None],
    shared: "SharedCache | None" = None,
    *,
    untrusted: bool = False,
) -> ObjectCache | None:
    from farm.toolchain import tools  # `plan` reads this module, and must not pay for that one

    size_limit()
    try:
        return ObjectCache(tools.ccache(host=on_host), None if untrusted else shared, untrusted)
    except FarmError:
        if not on_host:
            raise
    warn("no object cache, since there is no recent ccache on PATH and conda-forge is out of reach")
    return None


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
