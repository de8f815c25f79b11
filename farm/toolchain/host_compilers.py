"""Find the machine's own nvcc or hipcc, and gcc."""

import os
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

from farm.errors import Refused
from farm.toolchain.build_environment import Compilers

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


@cache
def find(kind: str) -> Compilers:
    program = _device_compiler(kind)
    cc, cxx = shutil.which(os.environ.get("CC") or "gcc"), shutil.which(os.environ.get("CXX") or "g++")
    if not cc or not cxx:
        raise Refused(f"There is no gcc and g++ on PATH, or as CC and CXX. Install them, {INSTEAD}.")
    home = _toolkit_home(kind, program)
    return Compilers(
        program.resolve(), Path(cc).absolute(), Path(cxx).absolute(), home, is_rocm=kind == "rocm"
    )


def _device_compiler(kind: str) -> Path:
    """A toolkit that the user names is the only place to look, so that a wrong name is not passed over."""
    toolkit = _TOOLKITS[kind]
    chosen = next(filter(None, map(os.environ.get, toolkit.variables)), None)
    if chosen:
        folders, place = [f"{chosen}/bin"], f"in {chosen}/bin"
    else:
        folders, place = [*os.get_exec_path(), f"{toolkit.usual_home}/bin"], "on PATH"
    found = shutil.which(toolkit.program, path=os.pathsep.join(folders))
    if not found:
        raise Refused(f"There is no {toolkit.program} {place}. {how_to_choose(kind)}")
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
        f"{program} comes without {toolkit.header}. {how_to_choose(kind, f'whole {toolkit.title}')}"
    )
