"""Ask a Python about itself, its torch and the GPUs that it sees."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from farm import process
from farm.combos import Machine
from farm.errors import FarmError

_TIME_LIMIT = 180


class Interpreter(BaseModel):
    machine: Machine
    include: Path
    prefix: Path
    base_prefix: Path
    site: Path | None = None
    """The folder that holds torch."""


def active_python() -> Path:
    """The user's Python, which need not be the one that runs wheelfarm."""
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (prefix := os.environ.get(variable)) and (python := Path(prefix) / "bin" / "python").exists():
            return python
    return Path(shutil.which("python3") or sys.executable)


def probe(python: Path, env: Mapping[str, str] | None = None) -> Interpreter:
    script = Path(__file__).with_name("probe_script.py").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch) / "answer.json"
        command = [python.absolute(), "-c", script, answer]
        finished = process.run(command, cwd=Path(scratch), env=env, timeout=_TIME_LIMIT)
        if not answer.exists():
            cause = f"It did not answer within {_TIME_LIMIT} s." if finished.timed_out else finished.tail(4)
            raise FarmError(f"Could not ask {python} about its torch:\n{cause}")
        return Interpreter.model_validate_json(answer.read_text())
