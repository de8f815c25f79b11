"""Where the object cache is, and how large it may grow."""

import os
import re
from pathlib import Path

from farm.errors import BadInput
from farm.system.folders import cache_root

_DEFAULT_SIZE = "20GB"


def folder() -> Path:
    return Path(os.environ.get("WHEELFARM_OBJECTS") or cache_root() / "objects").resolve()


def max_bytes() -> int:
    written = os.environ.get("WHEELFARM_OBJECTS_SIZE") or _DEFAULT_SIZE
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([KMGT])(I?)B?", written.strip().upper())):
        raise BadInput(f"WHEELFARM_OBJECTS_SIZE is {written!r}. Give a size with its unit, such as 20GB.")
    number, unit, is_binary = found.groups()
    factor: int = (1024 if is_binary else 1000) ** ("KMGT".index(unit) + 1)
    return round(float(number) * factor)
