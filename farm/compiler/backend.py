"""Run upstream's build backend in the sandbox, and take its wheel out."""

import os
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from build import BuildBackendException, BuildException, ProjectBuilder
from packaging.version import InvalidVersion, Version
from pyproject_hooks import BuildBackendWarning

from farm.catalog import Build
from farm.compiler.script_environment import script_environment
from farm.compiler.workspace import Workspace
from farm.errors import SourceError
from farm.system import boundary, process

_MAX_ANSWER_BYTES = 16 * 1024**2
_FIRST_WITH_BUILD_OPTION = Version("64")


class _ScriptFailed(Exception):
    pass


def run_backend(
    build: Build, workspace: Workspace, log: IO[bytes], ended: Callable[[process.Finished], None]
) -> Path | None:
    """A copy of the wheel, in a folder that the script cannot write in. None if the script failed."""
    options = build.release.build_options
    settings = {_setting_for_options(workspace): list(options)} if options else None
    dist = workspace.root / "dist"
    named = _call_hook(build, workspace, log, ended, lambda builder: builder.build("wheel", dist, settings))
    return None if named is None else _take_out(Path(named), workspace)


def ask_for_metadata(build: Build, workspace: Workspace, log: IO[bytes]) -> bytes | None:
    """The METADATA that the wheel would have. None if the script failed, or the backend cannot tell."""
    dist = workspace.root / "dist"
    named = _call_hook(
        build, workspace, log, lambda finished: None, lambda builder: builder.prepare("wheel", dist)
    )
    if named is None or not Path(named, "METADATA").exists():
        return None
    return boundary.read_file(Path(named, "METADATA"), dist, _MAX_ANSWER_BYTES)


def _call_hook(
    build: Build,
    workspace: Workspace,
    log: IO[bytes],
    ended: Callable[[process.Finished], None],
    call: Callable[[ProjectBuilder], str | None],
) -> str | None:
    """The path that the backend names, or None if it failed."""

    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        # pyproject_hooks passes a folder for the question and the answer, and reads the answer unchecked.
        # So the script gets a copy of that folder.
        python, caller, hook, exchange = cmd
        with boundary.scratch_folder(workspace.root.parent) as copy:
            shutil.copy(Path(exchange, "input.json"), copy)
            finished = workspace.sandbox.showing([Path(caller)]).run(
                [python, caller, hook, copy],
                Path(cwd or os.curdir),
                [*workspace.writable, copy],
                env={**(extra_environ or {}), **script_environment(build, workspace)},
                measured=True,
                log=log,
            )
            ended(finished)
            if finished.status != 0:
                raise _ScriptFailed
            answer = boundary.read_file(copy / "output.json", copy, _MAX_ANSWER_BYTES)
        Path(exchange, "output.json").write_bytes(answer)

    # `build` would repeat on our terminal what upstream's script warned of.
    warnings.filterwarnings("ignore", category=BuildBackendWarning)
    try:
        project = workspace.source / build.release.source.subdir
        builder = ProjectBuilder(project, str(workspace.build_environment.environment.python), run)
        return call(builder)
    except (BuildException, BuildBackendException, TypeError) as error:  # TypeError: the name is no text
        if not isinstance(getattr(error, "exception", None), _ScriptFailed):
            log.write(f"error: {error}\n".encode())
        return None


def _setting_for_options(workspace: Workspace) -> str:
    """The setting that setuptools passes on to `bdist_wheel`. It ignores any other without a word."""
    installed = workspace.build_environment.environment.facts.machine.packages.get("setuptools", "")
    with suppress(InvalidVersion):  # the project may have another backend
        if Version(installed) < _FIRST_WITH_BUILD_OPTION:
            return "--global-option"
    return "--build-option"


def _take_out(wheel: Path, workspace: Workspace) -> Path:
    """The script chose the wheel's name, and what lies under that name."""
    dist = workspace.root / "dist"
    if wheel.parent != dist or not os.path.lexists(wheel):
        raise SourceError(
            f"The build backend names {str(wheel)!r} as its wheel, which it did not put into dist/."
        )
    copy = workspace.root / "wheel" / wheel.name
    copy.parent.mkdir()
    boundary.copy_file(wheel, workspace.root, copy)
    return copy
