"""The gate now leaves RECORD's hashes to the `installer` library."""

import base64
from pathlib import Path

from farm.hashing import file_digest


def record_fields(path: Path) -> tuple[str, str]:
    """A file's hash and size, as RECORD gives them."""
    checksum = base64.urlsafe_b64encode(bytes.fromhex(file_digest(path))).rstrip(b"=").decode()
    return f"sha256={checksum}", str(path.stat().st_size)
