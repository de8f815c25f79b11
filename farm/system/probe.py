"""Ask a Python about itself, its packages, its torch and the machine's GPUs."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from farm.combos import Arch, Machine
from farm.errors import BadInput, FarmError
from farm.system import boundary, process

_TIME_LIMIT = 180
_MAX_ANSWER_BYTES = 64 * 1024**2
Confine = Callable[[process.Command, Path], process.Command]
"""Puts a command, which works in the given folder, into a sandbox."""


class Distribution(BaseModel):
    version: str
    requires: tuple[str, ...] = ()
    binaries: dict[str, Path] = {}
    """Its shared libraries, by the name that each would be imported under."""
    tops: tuple[str, ...] = ()
    """Its top-level Python modules."""
    from_index: bool = False
    """Whether it was installed by its name, which would otherwise be a stranger's on the index."""


class ImportFailure(BaseModel):
    kind: Literal["error", "crash", "hang"]
    detail: str

    def __str__(self) -> str:
        if self.kind == "hang":
            return f"hangs on import: no answer within {self.detail}"
        return f"{'crashes the interpreter' if self.kind == 'crash' else 'fails'} on import: {self.detail}"


class Interpreter(BaseModel):
    machine: Machine
    include: Path
    prefix: Path
    base_prefix: Path
    search_path: tuple[Path, ...] = ()
    site: Path | None = None
    """The folder that holds torch."""
    distributions: dict[str, Distribution] = Field(default={}, exclude=True)
    modules: tuple[str, ...] = ()
    """Which of the modules that were looked for are there."""
    libraries: tuple[Path, ...] = Field(default=(), exclude=True)
    """The shared libraries that importing torch loaded."""
    failures: dict[str, ImportFailure] = {}
    """By module, torch included."""
    gpu_error: str | None = None
    """What torch said when it could not reach the GPUs."""

    @property
    def torch_headers(self) -> Path | None:
        """The folder that holds them."""
        if not self.site:
            return None
        usual, shared = self.site / "torch" / "include", self.base_prefix / "include"
        # conda-forge moves them out of torch's folder, to where it keeps all libraries' headers.
        return shared if (shared / "ATen").exists() and not (usual / "ATen").exists() else usual


def active_python() -> Path:
    """The user's Python, which need not be the one that runs wheelfarm."""
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (prefix := os.environ.get(variable)) and (python := Path(prefix) / "bin" / "python").exists():
            return python
    return Path(shutil.which("python3") or sys.executable)


def find_python(given: str | None) -> Path:
    """An interpreter's path or name, an environment's folder, or a version; by default the active one."""
    if not given:
        return active_python()
    path = Path(given.strip()).expanduser()
    for spelling in (given.strip(), path, path / "bin" / "python", f"python{given.strip()}"):
        if found := shutil.which(str(spelling)):
            return Path(found).absolute()
    raise BadInput(f"{given!r} is not a Python. Give an interpreter's path or an environment's folder.")


def probe(
    python: Path,
    env: Mapping[str, str] | None = None,
    confine: Confine | None = None,
    load: Sequence[str] = (),
) -> Interpreter:
    """The facts of a Python whose torch, if it has one, must work."""
    found = examine(python, dict.fromkeys(load), env=env, confine=confine)
    if failure := found.failures.get("torch"):
        raise FarmError(f"Could not ask {python} about its torch, which {failure}")
    return found


def probe_on_disk(
    python: Path,
    modules: Sequence[str] = (),
    *,
    env: Mapping[str, str] | None = None,
    confine: Confine | None = None,
) -> Interpreter:
    """What can be told without importing anything, with each package's binaries. It is quick."""
    return _ask(python, {"find": list(modules), "deep": False}, env, _TIME_LIMIT, confine)


def examine(
    python: Path,
    load: Mapping[str, Path | None] | None = None,
    *,
    env: Mapping[str, str] | None = None,
    timeout: int = _TIME_LIMIT,
    confine: Confine | None = None,
) -> Interpreter:
    """Import torch, then each module of `load`, by name or from a file. Each gets `timeout` seconds."""
    modules = [(name, path and str(path)) for name, path in (load or {}).items()]
    request = {"find": ["pip"], "deep": True, "load": modules, "timeout": timeout}
    # A module that fails beside others is tried again alone. torch and the GPU driver get a turn each.
    return _ask(python, request, env, timeout * (2 * len(modules) + 2) + _TIME_LIMIT, confine)


def _ask(
    python: Path,
    request: dict[str, Any],
    env: Mapping[str, str] | None,
    limit: int,
    confine: Confine | None = None,
) -> Interpreter:
    script = Path(__file__).with_name("probe_script.py").read_text(encoding="utf-8")
    with boundary.scratch_folder() as scratch:
        # The script rewrites the file at each step, so what it learned outlives a crash.
        file = scratch / "exchange.json"
        file.write_text(json.dumps(request))
        command: process.Command = [python.absolute(), "-c", script, file]
        command = confine(command, scratch) if confine else command
        finished = process.run(command, cwd=scratch, env=env, timeout=limit)
        # The environment's packages have run, and could have put anything there.
        written = boundary.read_file(file, scratch, _MAX_ANSWER_BYTES)
    try:
        return _interpreter(python, json.loads(written), finished, request.get("timeout", limit))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        cause = f"It did not answer within {limit} s." if finished.timed_out else finished.tail(4)
        raise BadInput(f"{python} did not answer as a Python 3.8 or newer does.\n{cause}".strip()) from None


def _interpreter(python: Path, answer: Any, finished: process.Finished, timeout: int) -> Interpreter:
    # The script names each step before it takes it, so the last one named is the one that it died in.
    if answer["step"] != "done":
        status = -signal.SIGALRM if finished.timed_out else finished.status
        answer["ends"][answer["step"]] = {"status": status, "output": finished.tail(2)}
    failures = {name: _failure(end, timeout) for name, end in answer["ends"].items()}
    if stuck := failures.pop("the GPU driver", None):
        answer["gpu_error"] = f"Asking for them ended in a {stuck.kind} ({stuck.detail})."
    answer["machine"]["gpus"] = _known(answer["machine"].get("gpus", []))
    try:
        return Interpreter.model_validate(answer | {"failures": failures})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise FarmError(
            f"{python} reports a {error['loc'][-1]} that makes no sense: {error['msg']}"
        ) from None


def _failure(end: dict[str, Any], timeout: int) -> ImportFailure:
    if "error" in end:
        return ImportFailure(kind="error", detail=end["error"])
    status = end["status"]
    if status == -signal.SIGALRM:
        return ImportFailure(kind="hang", detail=f"{timeout} s")
    how = f"exit status {status}"
    if status < 0:
        how = signal.strsignal(-status) or f"signal {-status}"
    return ImportFailure(kind="crash", detail=" ".join([how, *end.get("output", "").split()])[:400])


def _known(gpus: list[str]) -> list[str]:
    """An old nvidia-smi gives only a name, which may be one that we do not know."""
    known = []
    for gpu in gpus:
        with suppress(BadInput):
            known.append(str(Arch.parse(gpu)))
    return known
