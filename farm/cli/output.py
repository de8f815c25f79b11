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


def size(count: float) -> str:
    if count < 1e6:
        return f"{count / 1e3:.0f} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
