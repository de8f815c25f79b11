"""A wheel unpacked into a folder."""

import base64
import zipfile
import zlib
from contextlib import suppress
from email.message import Message
from email.parser import Parser
from email.policy import Compat32
from pathlib import Path

from farm.binaries.elf import Library, NotALibrary
from farm.errors import BadInput
from farm.folders import file_digest

MAX_BYTES = 16 * 1024**3
_AS_WRITTEN = Compat32(max_line_length=None)


def unpack(wheel: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise BadInput(f"{wheel.name} unpacks past the limit of {MAX_BYTES >> 30} GiB.")
            for member in archive.infolist():
                if member.filename.startswith("/") or ".." in member.filename.split("/"):
                    raise BadInput(f"{wheel.name} holds {member.filename!r}, which lies outside the wheel.")
                path = Path(archive.extract(member, folder))
                if path.is_file():
                    path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
    except (zipfile.BadZipFile, zlib.error, FileNotFoundError, IsADirectoryError) as error:
        raise BadInput(f"Cannot read {wheel} as a wheel: {error}") from None


def dist_info(folder: Path) -> Path:
    found = list(folder.glob("*.dist-info"))
    if len(found) != 1 or not all((found[0] / name).is_file() for name in ("METADATA", "WHEEL", "RECORD")):
        raise BadInput("A wheel needs exactly one .dist-info folder, with METADATA, WHEEL and RECORD.")
    return found[0]


def read_headers(path: Path) -> Message:
    return Parser(policy=_AS_WRITTEN).parsestr(path.read_text(encoding="utf-8", errors="replace"))


def write_headers(path: Path, message: Message) -> None:
    # The email package's own writer would encode what is not ASCII.
    headers = "".join(f"{name}: {value}\n" for name, value in message.items())
    path.write_text(f"{headers}\n{message.get_payload()}", encoding="utf-8")


def record_fields(path: Path) -> tuple[str, str]:
    """A file's hash and size, as RECORD gives them."""
    checksum = base64.urlsafe_b64encode(bytes.fromhex(file_digest(path))).rstrip(b"=").decode()
    return f"sha256={checksum}", str(path.stat().st_size)


def binaries(folder: Path) -> list[Library]:
    """Every ELF file under the folder, whatever its name."""
    found = []
    for path in sorted(folder.rglob("*")):
        with suppress(NotALibrary):
            found.append(Library(path))
    return found


def is_relocatable(search_entry: str) -> bool:
    return search_entry.startswith(("$ORIGIN", "${ORIGIN}"))
