"""Compile inside a manylinux image, through cibuildwheel.

The image gives nvcc, gcc and Python. cibuildwheel is handed a small project whose build backend starts
`contained.py`, and so the same wrapper, slots and cache. The container has no network, and sees only
this build's folder, the toolchains (read-only), the object cache and the slots.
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

from farm import process
from farm.catalog import Build
from farm.compiler import objects as object_cache
from farm.compiler import slots
from farm.compiler.contained import Order
from farm.compiler.driver import Compiled
from farm.compiler.failure import first_error
from farm.compiler.objects import ObjectCache
from farm.compiler.schedule import Progress
from farm.errors import FarmError, Refused
from farm.folders import cache_root
from farm.toolchain import managed
from farm.toolchain.environments import plain_environment
from farm.toolchain.provision import packages_for

_NEEDED_INSIDE = ("build", "ninja", "packaging", "psutil", "pydantic", "pyyaml", "requests")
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
    watch: Callable[[Progress], None],
) -> Compiled:
    release, folder = build.release, work / "container"
    torch = managed.environment(
        build.combination, [*managed.BUILD_TOOLS, *release.build_requires], build.stand_in
    )
    assert torch.facts.site
    _write_project(
        folder, Order(build, work, torch.facts.site, packages_for(release, build.combination), objects, jobs)
    )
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
    with log.open("ab", buffering=0) as output, _watching(engine, work, watch):
        finished = process.run(
            [*command, "--only", only, "--output-dir", folder / "out"],
            cwd=folder / "project",
            env=env,
            log=output,
        )
        outer = log.read_text(errors="replace")
        with suppress(FileNotFoundError):
            output.write((folder / "log").read_bytes())
    # JSON, since upstream's script could write here.
    result = json.loads((folder / "result").read_text()) if (folder / "result").exists() else {}
    if finished.status != 0:
        raise FarmError(result.get("error") or f"The container failed:\n{first_error(outer)}")
    compiled = TypeAdapter(Compiled).validate_python(result)
    described = compiled.toolchain | {"image": build.image or "", "engine": engine}
    return Compiled(next((folder / "out").glob("*.whl")), compiled.effort, described, compiled.parts)


def _write_project(folder: Path, order: Order) -> None:
    (folder / "project").mkdir(parents=True)
    shutil.copytree(Path(__file__).parents[1], folder / "farm", ignore=shutil.ignore_patterns("recipes"))
    (folder / "order").write_bytes(pickle.dumps(order))
    # The Python that runs wheelfarm may need a newer glibc than the image has; conda-forge's does not.
    python = plain_environment(sys.version_info[:2], [f"{name}=={version(name)}" for name in _NEEDED_INSIDE])
    command = [str(python), "-m", "farm.compiler.contained"]
    (folder / "project" / "backend.py").write_text(_BACKEND.format(command=command, folder=str(folder)))
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (folder / "project" / "pyproject.toml").write_text(system)


def _configuration(engine: str, build: Build, work: Path) -> str:
    object_cache.folder().mkdir(parents=True, exist_ok=True)
    mounts = {
        work: "rw",
        work.parent / ".lock": "rw",
        cache_root() / "toolchains": "ro",
        object_cache.folder(): "rw",
        slots.folder(): "rw",
    }
    variables = {
        "WHEELFARM_OBJECTS": object_cache.folder(),
        "WHEELFARM_OBJECTS_SIZE": object_cache.size_limit(),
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
def _watching(engine: str, work: Path, watch: Callable[[Progress], None]) -> Iterator[None]:
    """Relay the container's progress, and remove it however the build ends."""
    ended, read = threading.Event(), TypeAdapter(Progress).validate_json

    def relay() -> None:
        while not ended.wait(0.5):
            with suppress(OSError, ValidationError):
                watch(read((work / "container" / "progress").read_bytes()))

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
