"""`facts.toml`, read once."""

import os
import tomllib
from pathlib import Path
from typing import Any

FACTS = Path(os.environ.get("WHEELFARM_COMPATIBILITY") or Path(__file__).with_name("facts.toml"))
DATA: dict[str, Any] = tomllib.loads(FACTS.read_text(encoding="utf-8-sig"))
