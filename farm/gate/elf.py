"""What a shared library asks of the loader."""

from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile


@dataclass(frozen=True)
class Binary:
    path: Path
    soname: str | None
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    """RPATH and RUNPATH."""
    has_cuda_code: bool


def binaries(folder: Path) -> list[Binary]:
    """Every ELF file under the folder, whatever its name."""
    return [_read(path) for path in sorted(folder.rglob("*")) if path.is_file() and _is_elf(path)]


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _read(path: Path) -> Binary:
    with path.open("rb") as file:
        elf = ELFFile(file)
        tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]

        def values(*names: str) -> list[str]:
            return [getattr(tag, name) for tag in tags for name in names if hasattr(tag, name)]

        search_path = tuple(entry for value in values("rpath", "runpath") for entry in value.split(":"))
        has_cuda_code = any(map(elf.has_section, (".nv_fatbin", "__nv_relfatbin")))
        return Binary(
            path, next(iter(values("soname")), None), tuple(values("needed")), search_path, has_cuda_code
        )


def is_relocatable(search_entry: str) -> bool:
    return search_entry.startswith(("$ORIGIN", "${ORIGIN}"))
