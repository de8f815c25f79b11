"""The parent of every program that wheelfarm runs. It leaves none of that program's descendants alive.

A process can leave its process group and its session, but not its ancestors: Linux hands every orphan to the
nearest ancestor that has asked to be a "subreaper". This program asks to be one.

It reads the command and its environment from standard input. It kills all that it started when the command
ends, on SIGUSR1, and when standard input closes. That happens however wheelfarm ends, even by SIGKILL.
One runs beside every command, so it imports as little as it can.
"""

import _thread
import ctypes
import marshal
import os
import resource
import signal
import sys

KILL_ALL = signal.SIGUSR1
_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_AWAITED = {signal.SIGCHLD, KILL_ALL, *_PASSED_ON}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_CANNOT_RUN = 127


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _start(command: list[str], environment: dict[str, str]) -> int:
    if child := os.fork():
        return child
    try:
        # In a group of its own, a script that signals its whole group does not reach the supervisor.
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # in case the supervisor itself is killed
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Python ignores these two, and a program would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        print(f"Cannot run {command[0]}: {getattr(error, 'strerror', error)}.", flush=True)
    finally:
        os._exit(_CANNOT_RUN)


def _stop_when_input_closes() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), KILL_ALL)


def _wait(command: int) -> int:
    """The command's exit status, or minus the signal that ended it."""
    while True:
        received = signal.sigwait(_AWAITED)
        if received == KILL_ALL:
            os.kill(command, signal.SIGKILL)
        elif received in _PASSED_ON:
            os.kill(command, received)
        # Orphans are collected here too, as they end.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return os.waitstatus_to_exitcode(ended[1])


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                # The line is "PID (NAME) STATE PARENT ...", and the name may hold anything.
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):  # it has just ended
            continue
        if parent == os.getpid():
            children.append(int(name))
    return children


def _kill_descendants() -> None:
    """The children of each killed process become ours, and are killed in the next round."""
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for child in _children():
                os.kill(child, signal.SIGKILL)
            os.wait()
    except (ChildProcessError, PermissionError):  # none is left, or only one that became another user's
        return


def _exit_with(status: int) -> None:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.kill(os.getpid(), -status)
    os._exit(status)


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    command = _start(*marshal.load(sys.stdin.buffer))
    _thread.start_new_thread(_stop_when_input_closes, ())
    status = _wait(command)
    _kill_descendants()
    _exit_with(status)


if __name__ == "__main__":
    main()
