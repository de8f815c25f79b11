"""Compile inside a manylinux image, through cibuildwheel.

The image gives nvcc, gcc and Python. cibuildwheel is handed a small project whose build backend starts
`contained.py`, and so the same wrapper, slots and cache. The container has no network, and sees only
this build's folder, the toolchains (read-only), the slots, and an object cache for its recipe alone.
Upstream's script has no sandbox of its own in there, so all that comes out of the container is untrusted.
"""

import json
import os
import pickle
import shlex
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from farm.catalog import Build
from farm.compiler.cache import location
from farm.compiler.cache.local import ObjectCache
from farm.compiler.driver import Compiled
from farm.compiler.failure import first_error, read_log
from farm.compiler.scheduler import slots
from farm.compiler.scheduler.schedule import Progress
from farm.errors import FarmError, Refused
from farm.system import boundary, process
from farm.system.folders import cache_root
from farm.toolchain import managed
from farm.toolchain.environments import plain_environment
from farm.toolchain.inside_container import ContainerRequest
from farm.toolchain.provision import packages_for

_NEEDED_INSIDE = ("build", "ninja", "packaging", "psutil", "pydantic", "pyyaml", "requests")
_MAX_REPORT_BYTES = 64 * 1024**2
_BACKEND = """\
import os, subprocess, sys

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    subprocess.run({command!r} + [sys.executable, wheel_directory], check=True, cwd={folder!r})
    return os.listdir(wheel_directory)[0]
"""


def find_engine() -> str:
    chosen = os.environ.get("WHEELFARM_ENGINE", "").strip().lower()
    problems = []
    for engine in [chosen] if chosen else ["docker", "podman"]:
        if engine not in ("docker", "podman") or not shutil.which(engine):
            problems.append(f"{engine} is not installed.")
        elif (answer := process.run([engine, "version"], timeout=30)).status == 0:
            return engine
        else:
            problems.append(f"{engine} does not answer: {answer.tail(1)}")
    lines = [
        "--toolchain container needs Docker or Podman.",
        *problems,
        "Leave the option out to build without one.",
    ]
    raise Refused("\n".join(lines))


def compile_wheel(
    engine: str,
    build: Build,
    work: Path,
    log: Path,
    *,
    objects: ObjectCache | None,
    jobs: int | None,
    on_progress: Callable[[Progress], None],
) -> Compiled:
    # cibuildwheel runs out here, so its own folder is one that the container does not see.
    release, inside, folder = build.release, work / "container", work.parent / "cibuildwheel"
    torch = managed.environment(
        build.combination, [*managed.BUILD_TOOLS, *release.build_requires], build.stand_in
    )
    assert torch.facts.site
    order = ContainerRequest(
        build, work, torch.facts.site, packages_for(release, build.combination), objects, jobs
    )
    _write_project(folder, inside, order)
    (folder / "cibuildwheel.toml").write_text(_configuration(engine, build, work))
    command: process.Command = [
        sys.executable,
        "-m",
        "cibuildwheel",
        "--config-file",
        folder / "cibuildwheel.toml",
    ]
    only = f"{build.wheel.interpreter}-manylinux_{build.wheel.machine}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("CIBW_")}
    with log.open("ab", buffering=0) as output, _watching(engine, work, on_progress):
        finished = process.run(
            [*command, "--only", only, "--output-dir", folder / "out"],
            cwd=folder / "project",
            env=env,
            log=output,
        )
        outer = read_log(log)
        output.write(_report("log", work))
    report = _report("result", work)
    if finished.status != 0:
        with suppress(ValueError, LookupError):
            raise FarmError(TypeAdapter(dict[str, str]).validate_json(report)["error"])
        raise FarmError(f"The container failed:\n{first_error(outer)}")
    try:
        compiled = TypeAdapter(Compiled).validate_json(report)
    except ValidationError:
        raise FarmError("The container left no report of its build that can be read.") from None
    wheel = work.parent / "upstream.whl"
    boundary.copy_file(next((folder / "out").glob("*.whl")), folder / "out", wheel)
    described = compiled.toolchain | {"image": build.image or "", "engine": engine}
    return Compiled(wheel, compiled.effort, described, compiled.parts)


def _report(name: str, work: Path) -> bytes:
    """A file that the container has left for us, or nothing."""
    with suppress(FileNotFoundError):
        return boundary.read_file(work / "container" / name, work, _MAX_REPORT_BYTES)
    return b""


def _write_project(folder: Path, inside: Path, order: ContainerRequest) -> None:
    (folder / "project").mkdir(parents=True)
    shutil.copytree(Path(__file__).parents[1], inside / "farm", ignore=shutil.ignore_patterns("recipes"))
    (inside / "order").write_bytes(pickle.dumps(order))
    # The Python that runs wheelfarm may need a newer glibc than the image has; conda-forge's does not.
    python = plain_environment(sys.version_info[:2], [f"{name}=={version(name)}" for name in _NEEDED_INSIDE])
    command = [str(python), "-m", "farm.toolchain.inside_container"]
    (folder / "project" / "backend.py").write_text(_BACKEND.format(command=command, folder=str(inside)))
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (folder / "project" / "pyproject.toml").write_text(system)


def _configuration(engine: str, build: Build, work: Path) -> str:
    # The script can write there, so it must hold no object of another recipe or of another toolchain.
    objects = location.folder() / "containers" / build.recipe.name
    objects.mkdir(parents=True, exist_ok=True)
    mounts = {
        work: "rw",
        work.parent / ".lock": "rw",
        cache_root() / "toolchains": "ro",
        objects: "rw",
        slots.folder(): "rw",
    }
    variables = {
        "WHEELFARM_OBJECTS": objects,
        "WHEELFARM_OBJECTS_SIZE": f"{location.max_bytes() / 1000:.3f}KB",
        "WHEELFARM_SLOTS": slots.folder(),
    }
    arguments = [
        *("--network=none", f"--label=wheelfarm={work.parent.name}"),
        *(f"--volume={path}:{path}:{mode}" for path, mode in mounts.items()),
        *(f"--env={name}={value}" for name, value in variables.items()),
    ]
    settings = {
        "container-engine": f"{engine}; disable_host_mount: true; create_args: {shlex.join(arguments)}",
        f"manylinux-{build.wheel.machine}-image": build.image,
        "build-frontend": "pip; args: --no-build-isolation --no-index",
        "repair-wheel-command": "",  # the gate does that, outside
    }
    return "[tool.cibuildwheel]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in settings.items()
    )


@contextmanager
def _watching(engine: str, work: Path, on_progress: Callable[[Progress], None]) -> Iterator[None]:
    """Relay the container's progress, and remove it however the build ends."""
    ended, read = threading.Event(), TypeAdapter(Progress).validate_json

    def relay() -> None:
        while not ended.wait(0.5):
            with suppress(OSError, ValidationError, boundary.UnsafeFile):
                on_progress(read(_report("progress", work)))

    threading.Thread(target=relay, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        listing = process.run(
            [engine, "ps", "--all", "--quiet", f"--filter=label=wheelfarm={work.parent.name}"]
        )
        if left := [word for word in listing.output.splitlines() if word.isalnum()]:
            process.run([engine, "kill", *left])
            process.run([engine, "rm", "--force", *left])
