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
from typing import Any

from farm.compiler.jobs import CompileJobs
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper.flags import CompileCommand, FlagRules
from farm.compiler.wrapper.shim import INCLUDE_PATHS

_MAX_REQUEST_BYTES = 16 * 1024**2


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 1024


@contextmanager
def answering(rules: FlagRules, jobs: CompileJobs) -> Iterator[None]:
    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            try:
                reply = _answer(json.loads(self.rfile.readline(_MAX_REQUEST_BYTES)), rules, jobs)
            except Exception:  # it goes to the build's log, and fails the build
                reply = {"status": 1, "output": traceback.format_exc()}
            with suppress(OSError):
                self.wfile.write(json.dumps(reply).encode() + b"\n")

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


def _answer(request: dict[str, Any], rules: FlagRules, jobs: CompileJobs) -> dict[str, object]:
    # Any other variable, such as LD_PRELOAD, would reach the program that sets the sandbox up.
    tool, env = (
        request["tool"],
        {name: request["env"][name] for name in INCLUDE_PATHS if name in request["env"]},
    )
    cwd = Path(request["cwd"])
    call = rules.apply(tool, request["arguments"], cwd)
    if isinstance(call, CompileCommand):
        folders = {name: _from_root(value, cwd, rules.workspace) for name, value in env.items() if value}
        status, output = jobs.run(replace(call, env=folders), batch=request["cwd"])
        made, depfile = rules.workspace.root / call.made, call.depfile and str(call.depfile)
        files = {"made": str(made), "output": str(call.output), "depfile": depfile}
        return {"status": status, "output": output, "files": files}
    compiler = rules.workspace.program(tool)
    return {"exec": [str(compiler), *call], "env": env | rules.workspace.compiler_environment()}


def _from_root(include_path: str, cwd: Path, workspace: Workspace) -> str:
    """The compiler runs in the build's folder, and not where the script called it."""
    return os.pathsep.join(workspace.relative(cwd / folder) for folder in include_path.split(os.pathsep))
