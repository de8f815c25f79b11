"""The inside of a container build: the image's compilers and Python are the host toolchain."""

import json
import os
import pickle
import shutil
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_json

from farm.catalog import Build
from farm.compiler.cache.local import ObjectCache
from farm.compiler.cache.opening import why_tracing_fails
from farm.compiler.driver import Compiled, compile_wheel
from farm.compiler.scheduler.schedule import Progress
from farm.compiler.workspace import Workspace
from farm.errors import FarmError
from farm.system.folders import locked
from farm.toolchain import host, host_compilers
from farm.toolchain.base import BuildEnvironment


@dataclass(frozen=True)
class ContainerRequest:
    build: Build
    work: Path
    site: Path
    """A managed environment's packages, which the image's Python is given."""
    packages: Path | None
    objects: ObjectCache | None
    jobs: int | None


def _compile(order: ContainerRequest, python: Path) -> Compiled:
    def on_progress(progress: Progress) -> None:
        Path("progress").write_bytes(to_json(progress))

    os.environ["PYTHONPATH"] = str(order.site)
    runtime = order.build.combination.runtime
    compilers = host_compilers.find(runtime.kind)
    host.require_compiler(compilers, runtime)
    workspace = Workspace(
        order.work, BuildEnvironment("container", compilers, host.environment(python), order.packages)
    )
    log, objects = Path("log").absolute(), order.objects
    # The image may be too old for our strace, and the engine may forbid tracing.
    if objects and (problem := why_tracing_fails(objects.strace, workspace.sandbox)):
        log.write_text(f"wheelfarm: no object cache, since {problem}\n")
        objects = None
    return compile_wheel(
        order.build, workspace, log, objects=objects, jobs=order.jobs, on_progress=on_progress
    )


def _end_with_the_build(work: Path) -> None:
    """A container outlives whoever started it. The lock on the work folder does not."""
    with locked(work.parent):
        os._exit(1)


def main(python: str, wheel_directory: str) -> None:
    order: ContainerRequest = pickle.loads(Path("order").read_bytes())
    threading.Thread(target=_end_with_the_build, args=[order.work], daemon=True).start()
    # Under Docker we are root, and would leave files that the user cannot remove.
    if (owner := order.work.stat()).st_uid != os.getuid():
        for folder in (order.work.parent, Path(wheel_directory), *Path(wheel_directory).parents[:-2]):
            os.chown(folder, owner.st_uid, owner.st_gid)
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    try:
        compiled = _compile(order, Path(python))
    except FarmError as error:
        Path("result").write_text(json.dumps({"error": str(error)}))
        sys.exit(1)
    shutil.copy(compiled.wheel, wheel_directory)
    Path("result").write_bytes(to_json(compiled))


if __name__ == "__main__":
    main(*sys.argv[1:])
