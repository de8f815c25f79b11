"""wheelfarm's end of the compiler wrapper: answers the calls that `shim.py` passes on."""

import json
import os
import socketserver
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from farm.compiler.workspace import Workspace
from farm.compiler.wrapper.flags import CompileCommand, FlagRules
from farm.compiler.wrapper.shim import INCLUDE_PATHS

_MAX_REQUEST_BYTES = 16 * 1024**2


class ObjectMaker(Protocol):
    def run(self, call: CompileCommand, batch: str) -> tuple[int, str]:
        """Make the call's object. Returns the exit status and output for the build script."""


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 1024  # ninja hands over every file at once


@contextmanager
def answering(rules: FlagRules, jobs: ObjectMaker) -> Iterator[None]:
    """Serve the socket in the build's folder. Each call gets a thread, which waits for its object."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            try:
                reply = _answer(json.loads(self.rfile.readline(_MAX_REQUEST_BYTES)), rules, jobs)
            except Exception:  # it goes to the build's log, and fails the build
                reply = {"status": 1, "output": traceback.format_exc()}
            with suppress(OSError):
                self.wfile.write(json.dumps(reply).encode() + b"\n")

    # By way of a descriptor, since a socket's address holds only 107 bytes.
    folder = os.open(rules.workspace.root, os.O_RDONLY)
    try:
        server = _Server(f"/proc/self/fd/{folder}/socket", Handler)
    finally:
        os.close(folder)
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _answer(request: dict[str, Any], rules: FlagRules, jobs: ObjectMaker) -> dict[str, object]:
    """Either a finished compile, or a command for the shim to run itself, inside the script's sandbox."""
    tool, cwd, workspace = request["tool"], Path(request["cwd"]), rules.workspace
    # No other variable of the script's is passed on: it could hold a path of this machine.
    include_paths = {name: request["env"][name] for name in INCLUDE_PATHS if request["env"].get(name)}
    call = rules.apply(tool, request["arguments"], cwd)
    if not isinstance(call, CompileCommand):
        return {
            "exec": [str(workspace.program(tool)), *call],
            "env": include_paths | workspace.compiler_environment(),
        }

    from_root = {name: _from_root(value, cwd, workspace) for name, value in include_paths.items()}
    status, output = jobs.run(replace(call, env=from_root), batch=str(cwd))
    files = {
        "made": str(workspace.root / call.made),
        "output": str(call.output),
        "depfile": str(call.depfile) if call.depfile else None,
    }
    return {"status": status, "output": output, "files": files}


def _from_root(include_path: str, cwd: Path, workspace: Workspace) -> str:
    """The compiler runs in the build's folder, and not where the script called it."""
    return os.pathsep.join(workspace.relative(cwd / folder) for folder in include_path.split(os.pathsep))
