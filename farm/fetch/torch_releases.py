"""A build of torch that the facts do not know, read from its own wheels.

The index's listing gives its version, Pythons and glibc. A few files inside one wheel give the rest.
What was read is added to the facts of this process, and kept in the cache for when the index is out of reach.
"""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from farm.combos import Minor, Runtime, TorchBuild, parse_python
from farm.combos.facts import RELEASES, WHY_UNREAD, add_build, assumed_cuda, find_build, may_lack
from farm.errors import FarmError
from farm.fetch import network, torch_listing
from farm.fetch.download import Unreachable
from farm.fetch.remote_file import open_remote
from farm.fetch.torch_files import TorchFiles, UnreadableTorch, read_wheel
from farm.fetch.torch_listing import TorchWheel
from farm.hashing import digest
from farm.system.folders import cache_root


def learn(torch: Minor, runtime: Runtime | None, platform: str) -> None:
    """Make this build known, if the facts may lack it. Without a `runtime`, it is the one that pip installs.

    For a build that the facts decide, nothing is downloaded. One that cannot be read stays unknown, and
    the planner's refusal then says why.
    """
    if not may_lack(torch, runtime) or (runtime and find_build(torch, runtime, platform)):
        return
    problems = []
    # PyPI's build goes first, since it needs no other index and can stand in for one that does.
    sources: list[Runtime | None] = [] if torch in RELEASES else [None]
    if runtime:
        sources.append(runtime)
    for source in sources:
        try:
            add_build(read_build(torch, source, platform))
        except FarmError as error:
            problems.append(str(error))
            continue
        if not runtime or find_build(torch, runtime, platform):
            WHY_UNREAD.pop(torch, None)
            return
    WHY_UNREAD[torch] = "\n".join(problems)


class _Saved(BaseModel):
    """What is kept in the cache of one build."""

    filename: str
    sha256: str
    version: str
    glibc: Minor
    pythons: list[str]
    files: TorchFiles


def read_build(torch: Minor, runtime: Runtime | None, platform: str) -> TorchBuild:
    """From PyTorch's index for `runtime`, or without one from the package index. The facts are not asked."""
    source = torch_listing.pytorch_index(runtime) if runtime else network.package_indexes()
    cached = cache_root() / "torches" / f"torch{torch}-{platform}-{digest(source)[:12]}.json"
    saved = _load(cached)
    try:
        wheels = _first_release(torch, runtime, platform)
    except Unreachable:
        if not saved:
            raise
        return _build(saved, platform, is_default=not runtime)
    wheel = min(wheels, key=lambda wheel: wheel.python)
    is_unchanged = saved is not None and (saved.filename, saved.sha256) == (wheel.filename, wheel.sha256)
    saved = _Saved(
        filename=wheel.filename,
        sha256=wheel.sha256,
        version=wheel.version.public,
        glibc=wheel.glibc,
        # Listed anew each time, since on the day of a release its wheels arrive one by one.
        pythons=[str(python) for python in sorted({wheel.python for wheel in wheels})],
        files=saved.files if saved and is_unchanged else _read_files(wheel),
    )
    _save(saved, cached)
    return _build(saved, platform, is_default=not runtime)


def _first_release(torch: Minor, runtime: Runtime | None, platform: str) -> list[TorchWheel]:
    """The wheels of its first patch release. What is compiled against that also serves the later ones."""
    listed = torch_listing.on_pytorch_index(runtime) if runtime else torch_listing.on_package_index()
    wheels = [
        wheel
        for wheel in listed
        if (wheel.torch, wheel.runtime, wheel.processor) == (torch, runtime, platform)
    ]
    if not wheels:
        where = f"PyTorch's index for {runtime.title}" if runtime else "The package index"
        newest = max((wheel.version for wheel in listed if wheel.processor == platform), default=None)
        hint = f" Its newest is {newest}." if newest else ""
        raise FarmError(f"{where} has no torch {torch} for {platform}.{hint}")
    first = min(wheel.version for wheel in wheels)
    return [wheel for wheel in wheels if wheel.version == first]


def _read_files(wheel: TorchWheel) -> TorchFiles:
    try:
        with open_remote(wheel.url) as file, zipfile.ZipFile(file) as archive:
            return read_wheel(archive)
    # zipfile raises the last two for a member that is encrypted, packed in an unknown way or cut short.
    except (FarmError, OSError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        cause = network.without_credentials(str(error))
        raise UnreadableTorch(f"Could not read {wheel.filename}: {cause}") from None


def _build(saved: _Saved, platform: str, *, is_default: bool) -> TorchBuild:
    files = saved.files
    cuda = assumed_cuda(files.cuda)
    pythons = [parse_python(python) for python in saved.pythons]
    return TorchBuild(
        torch=Minor.of(saved.version),
        runtime=Runtime("cuda", files.cuda),
        version=saved.version,
        pythons=tuple(python for python in pythons if not python.free_threaded),
        is_default=is_default,
        cxx11_abi=files.cxx11_abi,
        glibc=saved.glibc,
        gcc=min(files.gcc, cuda.newest_managed_gcc),
        cxx_std=files.cxx_std,
        oldest_gpu=min(files.gpus, default=cuda.oldest),
        runtime_package="",
        free_threaded=tuple(python for python in pythons if python.free_threaded),
        platform=platform,
        read_from=saved.filename,
        gpus=files.gpus,
    )


def _load(file: Path) -> _Saved | None:
    try:
        return _Saved.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):  # It is missing, or another process is writing it.
        return None


def _save(saved: _Saved, file: Path) -> None:
    with suppress(OSError):  # A plan needs no cache that it can write to.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(saved.model_dump_json())
