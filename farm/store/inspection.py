"""What a wheel says of itself, held to its file name."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from farm.errors import BadInput
from farm.store import layout

MAX_METADATA_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True)
class Inspection:
    metadata: bytes
    fields: RawMetadata
    modules: tuple[str, ...]


def inspect(wheel: Path) -> Inspection:
    layout.checked(wheel.name)
    try:
        with zipfile.ZipFile(wheel) as archive:
            metadata, members = _metadata(archive, wheel.name), archive.namelist()
    except OSError as error:
        raise BadInput(f"Cannot read {wheel}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadInput(f"{wheel} is not a whole wheel ({error}). Download or build it again.") from None
    fields, _ = parse_email(metadata)
    _hold_to_name(fields, wheel.name)
    return Inspection(metadata, fields, _modules(members))


def _metadata(archive: zipfile.ZipFile, filename: str) -> bytes:
    found = [
        member
        for member in archive.infolist()
        if member.filename.endswith(".dist-info/METADATA") and member.filename.count("/") == 1
    ]
    if len(found) != 1:
        raise BadInput(f"{filename} has {len(found)} .dist-info/METADATA files, and a wheel has one.")
    if found[0].file_size > MAX_METADATA_BYTES:
        raise BadInput(f"The METADATA of {filename} is over the limit of {MAX_METADATA_BYTES >> 20} MiB.")
    return archive.read(found[0])


def _hold_to_name(fields: RawMetadata, filename: str) -> None:
    name, version, _, _ = parse_wheel_filename(filename)
    try:
        stated = canonicalize_name(fields.get("name", "")), Version(fields.get("version", ""))
        SpecifierSet(fields.get("requires_python", ""))
        for requirement in fields.get("requires_dist", []):
            Requirement(requirement)
    except ValueError as error:
        raise BadInput(f"Installers cannot read the METADATA of {filename}: {error}") from None
    if stated != (name, version):
        raise BadInput(
            f"The METADATA of {filename} says {stated[0]} {stated[1]}, so pip would refuse it. "
            "Renaming a wheel does not tag it: build it with that version, or give it its own name back."
        )


def _modules(members: list[str]) -> tuple[str, ...]:
    tops = (member.partition("/")[0] for member in members if member.endswith((".py", ".so")))
    names = {top.partition(".")[0] if top.endswith((".py", ".so")) else top for top in tops}
    return tuple(sorted(filter(str.isidentifier, names)))
