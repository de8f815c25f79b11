"""Find the machine's own nvcc or hipcc, and gcc."""

import os
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

from farm.combos import Minor, Runtime
from farm.errors import FarmError, Refused
from farm.toolchain.build_environment import Compilers, gcc_versions, runtime_of, toolkit_versions

INSTEAD = "or leave --toolchain host out"


class _Toolkit(NamedTuple):
    title: str
    program: str
    variables: tuple[str, str]
    usual_home: str
    header: str


_TOOLKITS = {
    "cuda": _Toolkit("CUDA", "nvcc", ("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda", "cuda_runtime.h"),
    "rocm": _Toolkit("ROCm", "hipcc", ("ROCM_HOME", "ROCM_PATH"), "/opt/rocm", "hip/hip_runtime.h"),
}


def how_to_choose(kind: str, title: str | None = None) -> str:
    toolkit = _TOOLKITS[kind]
    instead = f", {INSTEAD}" if kind == "cuda" else ""
    return f"Set {toolkit.variables[0]} to a {title or toolkit.title} toolkit{instead}."


class OwnToolkit(NamedTuple):
    program: Path
    """nvcc or hipcc."""
    home: Path
    runtime: Runtime


class OwnGcc(NamedTuple):
    cc: Path
    cxx: Path
    major: int


@cache
def find(kind: str) -> Compilers:
    toolkit, gcc = find_toolkit(kind), find_gcc()
    return Compilers(toolkit.program, gcc.cc, gcc.cxx, toolkit.home, is_rocm=kind == "rocm")


def find_toolkit(kind: str) -> OwnToolkit:
    program = _device_compiler(kind)
    home = _toolkit_home(kind, program)
    try:
        versions = toolkit_versions(program.resolve(), is_rocm=kind == "rocm")
    except FarmError as error:
        raise Refused(f"{error}\n{how_to_choose(kind)}") from None
    return OwnToolkit(program.resolve(), home, runtime_of(versions))


def find_gcc() -> OwnGcc:
    cc, cxx = shutil.which(os.environ.get("CC") or "gcc"), shutil.which(os.environ.get("CXX") or "g++")
    if not cc or not cxx:
        raise Refused(f"There is no gcc and g++ on PATH, or as CC and CXX.\nInstall them, {INSTEAD}.")
    try:
        version = gcc_versions(Path(cxx).absolute())["gcc"]
    except FarmError as error:
        raise Refused(f"{error}\nSet CC and CXX to gcc 7 or newer, {INSTEAD}.") from None
    return OwnGcc(Path(cc).absolute(), Path(cxx).absolute(), Minor.of(version).major)


def named_toolkit(kind: str) -> str | None:
    """The folder that the user has given, as in CUDA_HOME."""
    return next(filter(None, map(os.environ.get, _TOOLKITS[kind].variables)), None)


def is_gcc_named() -> bool:
    return bool(os.environ.get("CC") or os.environ.get("CXX"))


def require_runtime(program: Path, found: Runtime, wanted: Runtime, wanted_by: str) -> None:
    if found != wanted:
        raise Refused(
            f"{program} is {found.title}, but {wanted_by} {wanted.title}.\n"
            + how_to_choose(wanted.kind, wanted.title)
        )


def _device_compiler(kind: str) -> Path:
    """A toolkit that the user names is the only place to look, so that a wrong name is not passed over."""
    toolkit = _TOOLKITS[kind]
    if chosen := named_toolkit(kind):
        folders, place = [f"{chosen}/bin"], f"in {chosen}/bin"
    else:
        folders, place = [*os.get_exec_path(), f"{toolkit.usual_home}/bin"], "on PATH"
    found = shutil.which(toolkit.program, path=os.pathsep.join(folders))
    if not found:
        raise Refused(f"There is no {toolkit.program} {place}.\n{how_to_choose(kind)}")
    return Path(found).absolute()


def _toolkit_home(kind: str, program: Path) -> Path:
    """The folder with the toolkit's headers. conda keeps them under `targets`."""
    toolkit, real_home = _TOOLKITS[kind], program.resolve().parents[1]
    homes = [real_home, *real_home.glob("targets/*"), program.parents[1]]
    if kind == "rocm":  # in an old ROCm, hipcc is a link into a folder that holds HIP alone
        homes.reverse()
    for home in homes:
        if (home / "include" / toolkit.header).exists():
            return home
    raise Refused(
        f"{program} comes without {toolkit.header}.\n{how_to_choose(kind, f'whole {toolkit.title}')}"
    )
