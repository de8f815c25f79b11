"""The lines of a failed build that a person needs."""

import re
from pathlib import Path

# In falling order of trust. torch wraps every failure in exceptions of its own that say nothing.
_ERRORS = (
    r"(\(\d+\)|:\d+(:\d+)?): (fatal |catastrophic )?error\b|^(nvcc|ptxas|cicc|nvlink) *(fatal|error)",
    r"undefined reference|\bld: cannot find|multiple definition|^CMake Error",
    r"^\S+: (fatal )?error: (?!ld returned)|^/bin/sh: ",
    r"^[\w.]*(Error|Exception)\b(?!: Error compiling objects|: Command ')",
    r"^error: ",
)
_CONTEXT_LINES, _LINE_WIDTH = 4, 300
_MAX_LOG_BYTES = 32 * 1024**2


def read_log(log: Path) -> str:
    """Its start, since a script can print without end."""
    with log.open(errors="replace") as file:
        return file.read(_MAX_LOG_BYTES)


def first_error(output: str) -> str:
    """The first real error with the few lines after it, or else the end of the output."""
    lines = [line[:_LINE_WIDTH] for line in output.splitlines() if line.strip()]
    for pattern in map(re.compile, _ERRORS):
        for number, line in enumerate(lines):
            if pattern.search(line):
                return "\n".join(lines[number : number + _CONTEXT_LINES])
    return "\n".join(lines[-_CONTEXT_LINES:])
