"""A pack's file: a zip of `manifest.json` and `objects/SHA256.o`. The same content gives the same bytes."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from pydantic import AfterValidator, Field, ValidationError

from farm.compiler.cache import entry
from farm.compiler.packs.dependencies import folder_of
from farm.errors import BadInput, Refused
from farm.hashing import file_digest
from farm.inputs import count_json_values, open_regular_input
from farm.store import packs
from farm.store.archive import WheelArchive
from farm.store.packs import ArchName, KernelPack, Line, PackSummary
from farm.store.proof import Sha256, Stored

_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 64 * 1024**2
_MAX_MANIFEST_VALUES = 1_000_000
_MAX_OBJECTS = 10_000
_MAX_INPUTS = 50_000
_ELF_MAGIC = b"\x7fELF"


class DamagedPack(Refused):
    """A pack is not what its wheel's record says, or is no pack at all."""


def _checked_inputs(inputs: dict[str, str]) -> dict[str, str]:
    """Each name becomes a path that is read on the user's machine."""
    for name in inputs:
        if not folder_of(name) or not name.isprintable():
            raise ValueError(f"{name[:200]!r} is not a path in the source or among the headers")
    return inputs


_Inputs = Annotated[dict[str, str], Field(max_length=_MAX_INPUTS), AfterValidator(_checked_inputs)]


class PackedObject(Stored):
    source: Line
    """The file that it was compiled from, relative to the build's folder."""
    archs: tuple[ArchName, ...] = Field(fail_fast=True)
    options: tuple[Line, ...] = Field(fail_fast=True)
    inputs: _Inputs
    """Besides those of the manifest."""
    sha256: Sha256

    @property
    def member(self) -> str:
        return f"objects/{self.sha256}.o"


class Manifest(Stored):
    summary: PackSummary
    inputs: _Inputs
    """Those that all objects have. They are thousands, and an object adds only a few."""
    objects: tuple[PackedObject, ...] = Field(max_length=_MAX_OBJECTS, fail_fast=True)


def write(file: Path, manifest: Manifest, objects: Path) -> None:
    """`objects` is a folder that has each object under its hash."""
    content = json.dumps(manifest.model_dump(mode="json"), sort_keys=True, separators=(",", ":"))
    with ZipFile(file, "w") as archive:
        archive.writestr(_undated(_MANIFEST), content)
        for member, sha256 in sorted({(packed.member, packed.sha256) for packed in manifest.objects}):
            with (objects / sha256).open("rb") as source, archive.open(_undated(member), "w") as target:
                shutil.copyfileobj(source, target)


def _undated(name: str) -> ZipInfo:
    member = ZipInfo(name)
    member.compress_type = ZIP_DEFLATED
    return member


class PackFile:
    """An open pack. Its objects may be read from many threads."""

    def __init__(self, archive: WheelArchive) -> None:
        self._archive = archive
        self._members = {member.filename: member for member in archive.members}
        content = self._read(_MANIFEST, _MAX_MANIFEST_BYTES)
        if count_json_values(content) > _MAX_MANIFEST_VALUES:
            raise DamagedPack(f"Its manifest is over the limit of {_MAX_MANIFEST_VALUES:,} values.")
        try:
            self.manifest = Manifest.model_validate_json(content)
        except ValidationError as invalid:
            raise DamagedPack(f"Its manifest is not valid: {first_fault(invalid)}.") from None

    def object(self, packed: PackedObject) -> bytes:
        content = self._read(packed.member, entry.MAX_BYTES)
        if hashlib.sha256(content).hexdigest() != packed.sha256 or not content.startswith(_ELF_MAGIC):
            raise DamagedPack(f"What it holds for {packed.source} is not the object that its manifest names.")
        return content

    def _read(self, name: str, max_bytes: int) -> bytes:
        if name not in self._members:
            raise DamagedPack(f"It lacks {name}.")
        if self._members[name].file_size > max_bytes:
            raise DamagedPack(f"Its {name} is over the limit of {max_bytes >> 20} MiB.")
        with _damage_of_the_zip():
            return b"".join(self._archive.chunks(self._members[name]))


@contextmanager
def open_pack(file: Path) -> Iterator[PackFile]:
    with open_regular_input(file) as stream:
        with _damage_of_the_zip():
            archive = WheelArchive(stream, "the file", kind="zip")
        yield PackFile(archive)


@contextmanager
def _damage_of_the_zip() -> Iterator[None]:
    try:
        yield
    except BadInput as fault:
        raise DamagedPack(f"Its zip is refused: {fault}") from None


def inspect(file: Path) -> KernelPack:
    """Read all of a pack, and describe it as a record does. Raises `DamagedPack`."""
    size = file.stat().st_size
    if size > packs.MAX_BYTES:
        raise DamagedPack(f"It is larger than the limit of {packs.MAX_BYTES >> 30} GiB.")
    with open_pack(file) as pack:
        for packed in {packed.sha256: packed for packed in pack.manifest.objects}.values():
            pack.object(packed)
        return KernelPack(**pack.manifest.summary.model_dump(), sha256=file_digest(file), size=size)


def first_fault(invalid: ValidationError) -> str:
    error = invalid.errors(include_input=False)[0]
    place = ".".join(map(str, error["loc"][:3]))
    return f"{place[:100]!r}: {error['msg'][:300]}" if place else error["msg"][:300]
