"""`facts.toml`, read once."""

import os
from pathlib import Path
from typing import Any

from farm import clone
from farm.inputs import read_toml


def _facts_file() -> Path:
    # An operator can name tables of their own, to build for a torch that is newer than wheelfarm.
    if named := os.environ.get("WHEELFARM_COMPATIBILITY"):
        return Path(named)
    # A clone's recipes are used in place of the installed ones, and a new row may need a new fact.
    folder = clone.installed_from()
    return folder / "farm" / "combos" / "facts.toml" if folder else Path(__file__).with_name("facts.toml")


FACTS = _facts_file()
DATA: dict[str, Any] = read_toml(FACTS, 1024 * 1024, "the compatibility tables")
