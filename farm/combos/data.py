"""`facts.toml`, read once."""

import os
from pathlib import Path
from typing import Any

from farm.inputs import read_toml

# An operator can name tables of their own, to build for a torch that is newer than wheelfarm.
FACTS = Path(os.environ.get("WHEELFARM_COMPATIBILITY") or Path(__file__).with_name("facts.toml"))
DATA: dict[str, Any] = read_toml(FACTS, 1024 * 1024, "the compatibility tables")
