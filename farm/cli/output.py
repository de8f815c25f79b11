"""Results go to standard output; everything else goes to standard error."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from farm.errors import FarmError

if TYPE_CHECKING:
    from farm.store import Proof


def say(text: str) -> None:
    """Progress and notes, which stay out of the way of a program that reads the result."""
    print(text, file=sys.stderr, flush=True)


def result(text: str, data: object, *, as_json: bool) -> None:
    if as_json:
        # A program gets one line, so that it can read the result of a command that goes on running.
        text = json.dumps(data, indent=2 if sys.stdout.isatty() else None)
    print(text, flush=True)


def statuses(key: str, rows: Sequence[Mapping[str, object]], *, as_json: bool) -> None:
    """A line for each wheel, with what became of it."""
    lines = [f"{row['status']:8} {row['filename']}" for row in rows]
    result("\n".join(lines), {key: rows}, as_json=as_json)


def findings(proof: "Proof", about: Mapping[str, object], *, as_json: bool) -> None:
    """A line for each of the gate's checks. A failed one fails the command."""
    lines = []
    for check in proof.findings:
        verdict = "ok" if check.passed else "FAILED"
        lines.append(f"{verdict:6} {check.check}: {check.detail}")
    data = {**about, "passed": not proof.failures, **proof.model_dump()}
    result("\n".join(lines), data, as_json=as_json)
    if proof.failures:
        sys.exit(FarmError.exit_status)


def fail(message: str, *, as_json: bool) -> None:
    say(message)
    if as_json:
        result(message, {"error": message}, as_json=True)
