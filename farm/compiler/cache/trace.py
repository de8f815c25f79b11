"""Every path that a compiler looked at, from a log of its system calls.

A compiler's own list of dependencies names only the headers that it found. It leaves out the places where it
looked in vain, and the programs that it ran. strace sees those too, whichever compiler it is.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from farm.system import process

_OPTIONS = (
    "--follow-forks",
    "--seccomp-bpf",  # the compiler stops only at the traced calls, and so runs at full speed
    "--trace=%file,fchdir",
    "--status=successful,failed",  # one whole line for each call, even where processes overlap
    "--strings-in-hex=all",  # no file name can then pass for strace's own text
    "--quiet=all",
    "--signal=none",
    "--verbose=none",
)
_CALL = re.compile(r"(?P<pid>\d+) +(?P<call>\w+)\((?P<arguments>.*)\) += (?:-1 (?P<error>E\w+)|\d|\?)")
# A thread can be killed as it enters a call, when its program ends. The call never runs. strace names it
# "???", and may write the next call on the same line.
_KILLED_CALL_START = r"\?\?\?\(|<\.\.\. \?\?\? resumed>"  # "???(" or "<... ??? resumed>"
_KILLED_CALL_END = r" <unfinished \.\.\.>|\) += \?"  # " <unfinished ...>" or ") = ?"
_LEADING_KILLED_CALLS = re.compile(rf"^(?:\d+ +(?:{_KILLED_CALL_START})(?:{_KILLED_CALL_END})?)+")
_PATH = re.compile(r'(?:(?P<folder>\w+), )?"(?P<hex>[\\x0-9a-f]*)"')
_NOT_THERE = {"ENOENT", "ENOTDIR", "ELOOP", "ENAMETOOLONG"}
_CHANGES_FOLDER = {"chdir", "fchdir", "chroot"}
_REPORTS_A_PATH = {"getcwd"}


class Uncacheable(Exception):
    """What a compile depended on is not known for certain, so its object must not be kept."""


def tracer(strace: Path, log: Path) -> process.Command:
    """What to put before a command."""
    return [strace, *_OPTIONS, "--output", log, "--"]


def paths_looked_at(log: Iterable[str], compiler: str) -> dict[str, bool]:
    """For each path, whether it was there. One that ends in a slash is a folder that was listed."""
    found: dict[str, bool] = {}
    # The sandbox is traced too, as it sets itself up. Its processes are those that come before the compiler.
    sandbox_pids, has_started = set[str](), False
    for written in log:
        line = _LEADING_KILLED_CALLS.sub("", written)
        if not line.strip():
            continue
        if not (call := _CALL.match(line)):
            raise Uncacheable(f"the trace has a line that cannot be read: {line[:100].strip()}")
        argument = _PATH.match(call["arguments"])
        path = os.fsdecode(bytes.fromhex(argument["hex"].replace("\\x", ""))) if argument else ""
        if not has_started:
            has_started = call["call"] == "execve" and path == compiler
            sandbox_pids.add(call["pid"])
            if has_started:
                sandbox_pids.remove(call["pid"])
        if call["pid"] in sandbox_pids or call["call"] in _REPORTS_A_PATH:
            continue
        if call["call"] in _CHANGES_FOLDER:
            raise Uncacheable("the compiler changed its working folder")
        if not (argument and path):  # a question about a file that is open already
            continue
        if argument["folder"] not in (None, "AT_FDCWD") and not path.startswith("/"):
            raise Uncacheable(f"the compiler looked for {path} in a folder that it had opened")
        is_there = call["error"] not in _NOT_THERE
        path = path.rstrip("/") or "/"
        if "O_DIRECTORY" in call["arguments"] and not call["error"]:
            path += "/"
        found[path] = is_there or found.get(path, False)
    if not has_started:
        raise Uncacheable("the trace does not show the compiler")
    return found
