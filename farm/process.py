"""The one way to run another program: its environment, output, time limit and end."""

import os
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from farm.errors import FarmError

Command = Sequence[str | Path]

# Standard input is a pipe that only we hold. When it closes, even because we were killed with
# SIGKILL, the watcher ends the whole process group.
_LIFELINE = 'exec 3<&0 </dev/null; ( (read _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_HARMLESS = ("HOME", "USER", "LOGNAME", "TMPDIR")


@dataclass(frozen=True)
class Finished:
    status: int
    """The exit status, or minus the signal that ended it."""
    output: str
    cpu_seconds: float
    peak_memory: int
    """Resident bytes of the largest process in the tree."""
    timed_out: bool = False

    def tail(self, lines: int = 12) -> str:
        return "\n".join(self.output.strip().splitlines()[-lines:])


def clean_environment(*path: Path, keep: Sequence[str] = ()) -> dict[str, str]:
    """An environment with none of the user's compiler settings or credentials."""
    kept = {name: os.environ[name] for name in (*_HARMLESS, *keep) if name in os.environ}
    return kept | {"PATH": os.pathsep.join([*map(str, path), "/usr/bin", "/bin"]), "LC_ALL": "C.UTF-8"}


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    log: IO[bytes] | None = None,
    timeout: float | None = None,
    started: Callable[[int], None] | None = None,
    stop: threading.Event | None = None,
) -> Finished:
    """Run to the end and leave no descendant. Output goes to `log`, or else into the result.

    `started` is told the process id, which `kill` takes.
    Setting `stop` ends the program, and its end sets `stop`.
    """
    with tempfile.TemporaryFile() as captured:
        child = subprocess.Popen(
            ["/bin/sh", "-c", _LIFELINE, "sh", *command],
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE,
            stdout=log or captured,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        expired, over = threading.Event(), stop or threading.Event()

        def watch() -> None:
            if not over.wait(timeout):
                expired.set()
            if child.returncode is None:
                kill(child.pid)

        with child:
            try:
                if timeout or stop:
                    threading.Thread(target=watch, daemon=True).start()
                if started:
                    started(child.pid)
                _, status, usage = os.wait4(child.pid, 0)
                child.returncode = os.waitstatus_to_exitcode(status)
            finally:
                over.set()
                kill(child.pid)
        captured.seek(0)
        output = captured.read().decode(errors="replace")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Finished(child.returncode, output, cpu_seconds, usage.ru_maxrss * 1024, expired.is_set())


def output_of(
    command: Command, *, doing: str, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    """The output of a program that must succeed. `doing` completes "Could not ..."."""
    finished = run(command, cwd=cwd, env=env)
    if finished.status != 0:
        raise FarmError(f"Could not {doing}:\n{finished.tail()}")
    return finished.output


def kill(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def own_program(name: str) -> Path:
    """A program that was installed with wheelfarm, whether or not its environment is active."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    if found := shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()])):
        return Path(found)
    raise FarmError(f"{name} is missing, though wheelfarm requires it. Run: pip install {name}")
