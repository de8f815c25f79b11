"""The program that runs inside a container. There, the image's compilers and Python are the host's.

It works in the build's `container` folder. It reads `request`, and writes `progress`, `log` and `result`.
"""

import json
import os
import pickle
import shutil
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_json

from farm.combos import Runtime
from farm.errors import FarmError
from farm.system import sandbox
from farm.system.folders import locked
from farm.toolchain import host, host_compilers
from farm.toolchain.build_environment import BuildEnvironment
from farm.toolchain.compilation import Compiled, CompileTask, Progress


@dataclass(frozen=True)
class ContainerRequest:
    task: CompileTask
    runtime: Runtime
    site: Path
    """A managed environment's packages, which the image's Python is given."""
    packages: Path | None
    """The prefix of the recipe's `toolchain_packages`."""


def _compile(request: ContainerRequest, python: Path) -> Compiled:
    def on_progress(progress: Progress) -> None:
        Path("progress").write_bytes(to_json(progress))

    os.environ["PYTHONPATH"] = str(request.site)
    compilers = host_compilers.find(request.runtime.kind)
    host.require_compiler(compilers, request.runtime)
    environment = BuildEnvironment("container", compilers, host.environment(python), request.packages)
    return request.task.run(environment, sandbox.NONE, Path("log").absolute(), on_progress)


def _end_with_the_build(build_dir: Path) -> None:
    """A container outlives whoever started it. wheelfarm's lock on the work folder does not."""
    with locked(build_dir.parent):
        os._exit(1)


def _become_the_owner_of(build_dir: Path, wheel_directory: Path) -> None:
    """Under Docker we are root, and would leave files that the user cannot remove."""
    owner = build_dir.stat()
    if owner.st_uid == os.getuid():
        return
    for folder in (build_dir.parent, wheel_directory, *wheel_directory.parents[:-2]):
        os.chown(folder, owner.st_uid, owner.st_gid)
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)


def main(python: str, wheel_directory: str) -> None:
    request: ContainerRequest = pickle.loads(Path("request").read_bytes())
    build_dir = request.task.build_dir
    threading.Thread(target=_end_with_the_build, args=[build_dir], daemon=True).start()
    _become_the_owner_of(build_dir, Path(wheel_directory))
    try:
        compiled = _compile(request, Path(python))
    except FarmError as error:
        Path("result").write_text(json.dumps({"error": str(error)}))
        sys.exit(1)
    shutil.copy(compiled.wheel, wheel_directory)
    Path("result").write_bytes(to_json(compiled))


if __name__ == "__main__":
    main(*sys.argv[1:])
