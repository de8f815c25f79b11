"""One cached object, with all that its compiler looked at: a zip of `inputs.json`, `object` and `output`."""

import io
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from pydantic import TypeAdapter

from farm.compiler.cache.inputs import Inputs
from farm.hashing import digest

MAX_BYTES = 1024**3
_INPUTS = TypeAdapter(Inputs)
# What reading a damaged zip can raise. Its checksums cover every byte that is used.
_DAMAGED = (BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)


@dataclass(frozen=True)
class CacheEntry:
    inputs: Inputs
    object: bytes
    output: str
    """What the compiler printed. Build scripts read that too."""

    @property
    def name(self) -> str:
        """Tells it from the other entries of its key."""
        return digest(self.inputs)[:32]

    def pack(self) -> bytes:
        inputs = json.dumps(self.inputs).encode()
        parts = {"inputs.json": inputs, "object": self.object, "output": self.output.encode()}
        with ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, content in parts.items():
                archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)  # a ZipInfo has no time of day
        return packed.getvalue()


def unpack_if(packed: Path | BinaryIO, applies: Callable[[Inputs], bool]) -> CacheEntry | None:
    """None if the entry does not apply, or is damaged."""
    try:
        with ZipFile(packed) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                return None
            inputs = _INPUTS.validate_python(json.loads(archive.read("inputs.json")))
            if not (inputs and applies(inputs)):
                return None
            return CacheEntry(inputs, archive.read("object"), archive.read("output").decode())
    except _DAMAGED:
        return None
