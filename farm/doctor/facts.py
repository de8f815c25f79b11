"""Read a `--facts` file, and put the GPUs of `--arch` in place of a machine's own."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from farm.combos import Machine, parse_archs
from farm.errors import BadInput
from farm.inputs import NotParsed, read_json

MAX_FACTS_BYTES = 1024 * 1024
MAX_FACT_LENGTH = 1000
_SOURCE = "`wheelfarm doctor --json` on that machine writes such a file."


def read_facts(file: Path) -> Machine:
    """The facts alone, or any object that holds them under "facts", as doctor's report does."""
    written = _read(file)
    written = written.get("facts", written) if isinstance(written, dict) else written
    if not isinstance(written, dict):
        raise BadInput(f"{file} does not hold the facts of one machine. {_SOURCE}")
    _require_short(written, file)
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
        return read_json(file, MAX_FACTS_BYTES, "facts")
    except NotParsed as error:
        raise BadInput(f"{error} {_SOURCE}") from None


def _require_short(value: object, file: Path) -> None:
    """Versions are parsed long after this, and Python refuses a number with thousands of digits."""
    if isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            _require_short(inner, file)
    elif isinstance(value, str) and len(value) > MAX_FACT_LENGTH:
        raise BadInput(f"{file}: {value[:40]!r}... is longer than the limit of {MAX_FACT_LENGTH} characters.")


def with_gpus(machine: Machine, given: Sequence[str]) -> Machine:
    """Other GPUs stand in another machine, of whose driver this one says nothing."""
    parts = [part for each in given for part in re.split("[,;]", each) if part.strip()]
    archs = tuple(sorted({arch for part in parts for arch in parse_archs(part)}))
    if not archs or archs == machine.archs:
        return machine
    return machine.model_copy(update={"gpus": tuple(map(str, archs)), "driver": None})
