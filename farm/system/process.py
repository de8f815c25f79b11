"""The one way to run another program: its environment, output, time limit and end."""

import marshal
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from farm.errors import FarmError
from farm.system.supervisor import KILL_ALL

Command = Sequence[str | Path]

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
# A program can print without end. Only this much of its output is kept, from the end.
_MAX_OUTPUT_BYTES = 16 * 1024**2
_ALWAYS_KEPT = ("HOME", "USER", "LOGNAME", "TMPDIR")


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
    kept = {name: os.environ[name] for name in (*_ALWAYS_KEPT, *keep) if name in os.environ}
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

    `started` is told a process id, which `kill` takes. SIGTERM, SIGINT and SIGHUP to it reach the program.
    Setting `stop` ends the program, and its end sets `stop`.
    """
    request = marshal.dumps(([str(word) for word in command], dict(os.environ if env is None else env)))
    with tempfile.TemporaryFile() as captured:
        supervisor = subprocess.Popen(
            [sys.executable, "-IS", _SUPERVISOR],
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=log or captured,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        expired, over = threading.Event(), stop or threading.Event()

        def watch() -> None:
            if not over.wait(timeout):
                expired.set()
            if supervisor.returncode is None:
                kill(supervisor.pid)

        with supervisor:
            try:
                assert supervisor.stdin
                supervisor.stdin.write(request)
                supervisor.stdin.flush()
                if timeout or stop:
                    threading.Thread(target=watch, daemon=True).start()
                if started:
                    started(supervisor.pid)
                _, status, usage = os.wait4(supervisor.pid, 0)
                supervisor.returncode = os.waitstatus_to_exitcode(status)
            finally:
                over.set()
                # After Ctrl-C, the caller removes the program's folders, so wait until all of it has ended.
                if supervisor.returncode is None and supervisor.stdin:
                    supervisor.stdin.close()
                    supervisor.wait()
        captured.seek(max(0, captured.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
        output = captured.read().decode(errors="replace")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Finished(supervisor.returncode, output, cpu_seconds, usage.ru_maxrss * 1024, expired.is_set())


def output_of(
    command: Command, *, doing: str, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> str:
    """The output of a program that must succeed. `doing` completes "Could not ..."."""
    finished = run(command, cwd=cwd, env=env)
    if finished.status != 0:
        raise FarmError(f"Could not {doing}:\n{finished.tail()}")
    return finished.output


def kill(pid: int) -> None:
    """End a program that `run` started, with all its descendants."""
    with suppress(ProcessLookupError):
        os.kill(pid, KILL_ALL)


def own_program(name: str) -> Path:
    """A program that was installed with wheelfarm, whether or not its environment is active."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    if found := shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()])):
        return Path(found)
    raise FarmError(f"{name} is missing, though wheelfarm requires it. Run: pip install {name}")
