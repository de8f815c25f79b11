"""Results go to standard output; everything else goes to standard error."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from farm.errors import FarmError

if TYPE_CHECKING:
    from farm.store import Proof


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def result(text: str, data: object, *, as_json: bool) -> None:
    print(json.dumps(data, indent=2 if sys.stdout.isatty() else None) if as_json else text, flush=True)


def statuses(key: str, rows: Sequence[Mapping[str, object]], *, as_json: bool) -> None:
    """A line for each wheel, with what became of it."""
    result("\n".join(f"{row['status']:8} {row['filename']}" for row in rows), {key: rows}, as_json=as_json)


def findings(proof: "Proof", about: Mapping[str, object], *, as_json: bool) -> None:
    """A line for each of the gate's checks. A failed one fails the command."""
    lines = [f"{'ok' if f.passed else 'FAILED':6} {f.check}: {f.detail}" for f in proof.findings]
    result("\n".join(lines), {**about, "passed": not proof.failures, **proof.model_dump()}, as_json=as_json)
    if proof.failures:
        sys.exit(FarmError.exit_status)


def fail(message: str, *, as_json: bool) -> None:
    say(message)
    if as_json:
        result(message, {"error": message}, as_json=True)
