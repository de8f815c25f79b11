"""Format 1: the key of each thing. Released stores must open for ever, so these never change."""

import re

from packaging.utils import InvalidWheelFilename, NormalizedName, canonicalize_name, parse_wheel_filename

from farm.errors import BadInput

FORMAT = 1
MARKER = "wheelfarm-store.json"
SNAPSHOT = "snapshots/1.jsonl.gz"
QUEUE = "farm/queue.json"
WORKERS = "farm/workers/"
POLICY = "policy.json"
MAX_FILENAME = 239
"""File systems allow 255, and `.provenance.json` must fit after it."""


def checked(filename: str) -> str:
    """A wheel's file name that is safe in a path, a key and a URL."""
    if len(filename) > MAX_FILENAME:
        raise BadInput(f"A wheel's name may have {MAX_FILENAME} characters; this has {len(filename)}.")
    try:
        parse_wheel_filename(filename)
    except InvalidWheelFilename as error:
        raise BadInput(f"{filename!r} is not the name of a wheel: {error}") from None
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._+!-]*", filename):
        raise BadInput(f"{filename!r} is not the name of a wheel: use only letters, digits and . _ + ! -")
    return filename


def project_of(filename: str) -> NormalizedName:
    return canonicalize_name(filename.partition("-")[0])


def record(filename: str) -> str:
    """Spellings that installers take for one wheel share a record, so only one can be published."""
    return f"records/{project_of(filename)}/{filename.partition('-')[2].lower()}.json"


def wheel(filename: str, sha256: str) -> str:
    """The hash is in the key, so the upload of a killed publisher never blocks the name."""
    return f"wheels/{project_of(filename)}/{sha256}/{filename}"


def metadata(filename: str, sha256: str) -> str:
    return wheel(filename, sha256) + ".metadata"


def log(sha256: str) -> str:
    return f"logs/{sha256}.log"


def attachment(sha256: str) -> str:
    return f"attachments/{sha256}.json"


def compiled(address: str) -> str:
    """The folder of one file's entries in the shared object cache."""
    return f"cache/objects/{address}/"


def costs(name: str, version: object) -> str:
    return f"cache/costs/{name}-{version}.json"


def worker(name: str) -> str:
    return f"{WORKERS}{name}.json"


def recipe(sha256: str) -> str:
    return f"farm/recipes/{sha256}.tar"


def event(number: int) -> str:
    return f"events/{number:012}.json"
