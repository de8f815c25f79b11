"""Read a `--facts` file, and put the GPUs of `--arch` in place of a machine's own."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from farm.combos import Machine, parse_archs
from farm.errors import BadInput

MAX_FACTS_BYTES = 1024 * 1024
_SOURCE = "`wheelfarm doctor --json` on that machine writes such a file."


def read_facts(file: Path) -> Machine:
    """The facts alone, or any object that holds them under "facts", as doctor's report does."""
    written = _read(file)
    written = written.get("facts", written) if isinstance(written, dict) else written
    if not isinstance(written, dict):
        raise BadInput(f"{file} does not hold the facts of one machine. {_SOURCE}")
    facts = {key.strip().lower().replace("-", "_"): value for key, value in written.items()}
    if unknown := next((key for key in facts if key not in Machine.model_fields), None):
        close = get_close_matches(unknown, Machine.model_fields, n=1)
        raise BadInput(
            f"{file}: unknown key {unknown!r}. {f'Did you mean {close[0]!r}?' if close else _SOURCE}"
        )
    try:
        machine = Machine.model_validate(
            {key: None if value == "" else value for key, value in facts.items()}
        )
    except ValidationError as invalid:
        lines = (
            f"{file}: {e['loc'][0]}: {e['msg'].removeprefix('Value error, ')}" for e in invalid.errors()[:5]
        )
        raise BadInput("\n".join([*lines, _SOURCE])) from None
    if machine.torch and not facts.keys() & {"torch_cuda", "torch_hip"}:
        raise BadInput(
            f"{file} does not say what torch is built for. Give torch_cuda, or null for a CPU build."
        )
    return machine


def _read(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FACTS_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {file}: {error.strerror}.") from None
    if len(content) > MAX_FACTS_BYTES:
        raise BadInput(f"{file} is larger than {MAX_FACTS_BYTES >> 20} MiB, the limit for facts.")
    try:
        # Numbers keep their spelling, so that an unquoted 3.10 is not 3.1.
        return json.loads(content, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file} is not JSON: {error}. {_SOURCE}") from None


def with_gpus(machine: Machine, given: Sequence[str]) -> Machine:
    """Other GPUs stand in another machine, of whose driver this one says nothing."""
    parts = [part for each in given for part in re.split("[,;]", each) if part.strip()]
    archs = tuple(sorted({arch for part in parts for arch in parse_archs(part)}))
    if not archs or archs == machine.archs:
        return machine
    return machine.model_copy(update={"gpus": tuple(map(str, archs)), "driver": None})
