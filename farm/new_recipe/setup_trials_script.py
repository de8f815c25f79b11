"""Run by the build's Python, in the sandbox: start setup.py under each of several settings, and watch it.

Each trial is a fork, so that torch is imported once. Mostly it ends where the build would begin to compile.
The arguments are a file with the trials, and the file for what was seen.
"""

from __future__ import annotations

import importlib
import json
import os
import runpy
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

SECONDS_FOR_A_TRIAL = 600
NETWORK_EVENTS = ("urllib.Request", "socket.getaddrinfo", "http.client.connect")
DOWNLOADERS = ("curl", "wget")
USUAL_TRUTHS = ("TRUE", "true", "ON")
seen: dict[str, Any] = {"variables": [], "compared": {}, "extensions": {}, "setup_requires": []}


class CompileWouldBegin(BaseException):
    """No `Exception`, which a script might catch."""


class WatchedValue(str):
    """A variable's value, which notes what the script compares it with. Those are the values worth trying."""

    variable = ""

    def like(self, text: str) -> WatchedValue:
        value = WatchedValue(text)
        value.variable = self.variable
        return value

    def note(self, *others: str) -> None:
        seen["compared"].setdefault(self.variable, []).extend(map(str, others))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            self.note(other)
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        self.note(*USUAL_TRUTHS)  # It is looked up in a set, whose members cannot be seen from here.
        return str.__hash__(self)

    def lower(self) -> WatchedValue:
        return self.like(str.lower(self))

    def upper(self) -> WatchedValue:
        return self.like(str.upper(self))

    def strip(self, chars: str | None = None) -> WatchedValue:
        return self.like(str.strip(self, chars))


def watch_variables(watched: str | None) -> None:
    environ: Any = type(os.environ)
    look_up, source = environ.__getitem__, str(Path.cwd())

    def is_asked_by_upstream() -> bool:
        frame = sys._getframe(2)
        # `os.getenv`, `get` and `in` all lead here.
        while frame.f_back and frame.f_globals.get("__name__") in (
            "os",
            "collections.abc",
            "_collections_abc",
        ):
            frame = frame.f_back
        return frame.f_code.co_filename.startswith(source)

    def watching(self: Any, name: str) -> Any:
        if self is not os.environ or not is_asked_by_upstream():
            return look_up(self, name)
        if name not in seen["variables"]:
            seen["variables"].append(name)
        if name != watched:
            return look_up(self, name)
        value = WatchedValue(look_up(self, name))
        value.variable = name
        return value

    environ.__getitem__ = watching


def watch_downloads(event: str, arguments: tuple[Any, ...]) -> None:
    is_downloader = event == "subprocess.Popen" and Path(str(arguments[0])).name in DOWNLOADERS
    if event in NETWORK_EVENTS or is_downloader:
        seen["downloads"] = True
        from urllib.error import URLError

        raise URLError("the sandbox has no network")


def watch_setup(to_the_end: bool) -> None:
    setuptools: Any = importlib.import_module("setuptools")

    def note_requirements(arguments: dict[str, Any]) -> None:
        lines = arguments.get("setup_requires") or []
        seen["setup_requires"] = [lines] if isinstance(lines, str) else list(map(str, lines))

    def run_command(distribution: Any, command: str) -> None:
        for extension in distribution.ext_modules or ():
            seen["extensions"][extension.name] = list(map(os.path.relpath, extension.sources))
        builder = distribution.cmdclass.get("build_ext", setuptools.Command).__module__
        seen["has_own_build_step"] = builder.partition(".")[0] not in ("setuptools", "distutils", "torch")
        if command in ("build", "build_ext") and not to_the_end:
            named = [file for files in seen["extensions"].values() for file in files]
            seen["absent"] = [file for file in named if not Path(file).exists()]
            raise CompileWouldBegin
        really_run(distribution, command)

    really_run = setuptools.Distribution.run_command
    setuptools.Distribution.run_command = run_command
    # As setuptools' own backend does. Otherwise it would try to install them.
    setuptools._install_setup_requires = note_requirements


def try_setup(trial: dict[str, Any]) -> None:
    os.environ.update(trial["env"])
    sys.argv = ["setup.py", "bdist_wheel", *trial["options"]]
    sys.path[0] = str(Path.cwd())
    watch_setup(trial["to_the_end"])
    watch_variables(trial["watched"])
    sys.addaudithook(watch_downloads)
    try:
        runpy.run_path(str(Path.cwd() / "setup.py"), run_name="__main__")
    except CompileWouldBegin:
        pass
    except BaseException as error:
        seen["error"] = traceback.format_exception_only(type(error), error)[-1].strip()[-500:]
        cause: BaseException | None = error
        while cause and not isinstance(cause, ModuleNotFoundError):  # A script may say it in its own words.
            cause = cause.__cause__ or cause.__context__
        seen["missing_module"] = getattr(cause, "name", None)


def in_a_fork(trial: dict[str, Any]) -> dict[str, Any]:
    answer = Path(sys.argv[2]).with_name("trial.json")
    answer.write_text(json.dumps({"error": "setup.py crashed, or did not end."}))
    if (child := os.fork()) == 0:
        try:
            signal.alarm(SECONDS_FOR_A_TRIAL)
            try_setup(trial)
            answer.write_text(json.dumps(seen))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    return dict(json.loads(answer.read_text()))


def main() -> None:
    trials = json.loads(Path(sys.argv[1]).read_text())
    heavy = ["setuptools", "setuptools.command.bdist_wheel"]
    if b"torch" in Path("setup.py").read_bytes():
        heavy.append("torch.utils.cpp_extension")
    for module in heavy:
        with suppress(Exception):  # Then the trials meet the same error, and report it.
            importlib.import_module(module)
    Path(sys.argv[2]).write_text(json.dumps([in_a_fork(trial) for trial in trials]))


if __name__ == "__main__":
    main()
