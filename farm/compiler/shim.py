"""What a build script runs as nvcc, gcc or g++: it hands the call to the wheelfarm that started it.

One is alive for every file that waits, so it imports as little as it can.
"""

import json
import os
import socket
import sys

_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


def main(work: str, tool: str, *arguments: str) -> int:
    variables = {name: os.environ.pop(name) for name in _VARIABLES if name in os.environ}
    request = {"tool": tool, "arguments": arguments, "cwd": os.getcwd(), "env": variables}  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as connection:
        # By way of a descriptor, since a socket's address holds only 107 bytes.
        connection.connect(f"/proc/self/fd/{os.open(work, os.O_RDONLY)}/socket")
        connection.sendall(json.dumps(request).encode() + b"\n")
        line = connection.makefile("rb").readline()
    if not line:
        return 1
    reply = json.loads(line)
    if "exec" in reply:
        os.execve(reply["exec"][0], reply["exec"], os.environ | reply["env"])
    sys.stderr.write(reply["output"])
    return int(reply["status"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
