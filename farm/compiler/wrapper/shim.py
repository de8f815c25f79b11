"""What a build script runs as nvcc, gcc or g++: it hands the call to the wheelfarm that started it.

Files that the script names are read and written here, inside its sandbox, and never by wheelfarm.
One is alive for every file that waits, so it imports as little as it can.
"""

import json
import os
import shlex
import socket
import sys
from collections.abc import Iterable, Iterator

INCLUDE_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def with_response_files(arguments: Iterable[str]) -> Iterator[str]:
    """CMake puts long command lines into files, and the wrapper must see every option."""
    words = iter(arguments)
    for word in words:
        name, _, value = word.partition("=")
        if word.startswith("@"):
            path = word[1:]
        elif name in ("--options-file", "-optf"):
            path = value or next(words, "")
        else:
            yield word
            continue
        with open(path) as file:
            yield from with_response_files(shlex.split(file.read()))


def deliver(made: str, output: str, depfile: str | None) -> None:
    # Not a rename, which cannot leave the work folder's mount.
    with open(made, "rb") as source, open(output, "wb") as target:
        target.write(source.read())
    if depfile:  # every build starts in a fresh folder, so nothing can go out of date
        with open(depfile, "w") as file:
            file.write(output.replace(" ", "\\ ") + ":\n")


def main(work: str, tool: str, *given: str) -> int:
    variables = {name: os.environ.pop(name) for name in INCLUDE_PATHS if name in os.environ}
    # nvcc would add these unseen, after the wrapper has chosen the targets.
    before = shlex.split(os.environ.pop("NVCC_PREPEND_FLAGS", ""))
    after = shlex.split(os.environ.pop("NVCC_APPEND_FLAGS", ""))
    arguments = list(with_response_files([*before, *given, *after] if tool == "nvcc" else given))
    request = {"tool": tool, "arguments": arguments, "cwd": os.getcwd(), "env": variables}
    with socket.socket(socket.AF_UNIX) as connection:
        # By way of a descriptor, since a socket's address holds only 107 bytes.
        connection.connect(f"/proc/self/fd/{os.open(work, os.O_RDONLY)}/socket")
        connection.sendall(json.dumps(request).encode() + b"\n")
        line = connection.makefile("rb").readline()
    if not line:  # wheelfarm has ended
        return 1
    reply = json.loads(line)
    if "exec" in reply:
        os.execve(reply["exec"][0], reply["exec"], os.environ | reply["env"])
    sys.stderr.write(reply["output"])
    if reply["status"] == 0:
        deliver(**reply["files"])
    return int(reply["status"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
