"""Results go to standard output; everything else goes to standard error."""

import json
import sys
from collections.abc import Mapping, Sequence


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def result(text: str, data: object, *, as_json: bool) -> None:
    print(json.dumps(data, indent=2 if sys.stdout.isatty() else None) if as_json else text, flush=True)


def statuses(key: str, rows: Sequence[Mapping[str, object]], *, as_json: bool) -> None:
    """A line for each wheel, with what became of it."""
    result("\n".join(f"{row['status']:8} {row['filename']}" for row in rows), {key: rows}, as_json=as_json)


def fail(message: str, *, as_json: bool) -> None:
    say(message)
    if as_json:
        result(message, {"error": message}, as_json=True)
