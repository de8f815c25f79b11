"""SHA-256 of values and of files."""

import hashlib
import json
from pathlib import Path


def digest(value: object) -> str:
    """A stable SHA-256 of anything JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
