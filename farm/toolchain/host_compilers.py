"""Find the machine's own nvcc or hipcc, and gcc."""

import os
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

from farm.errors import Refused
from farm.toolchain.base import Compilers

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
    toolkit = _TOOLKITS[kind]
    chosen = next(filter(None, map(os.environ.get, toolkit.variables)), None)
    path = f"{chosen}/bin" if chosen else os.pathsep.join([*os.get_exec_path(), f"{toolkit.usual_home}/bin"])
    if not (found := shutil.which(toolkit.program, path=path)):
        raise Refused(
            f"There is no {toolkit.program} {f'in {path}' if chosen else 'on PATH'}. {how_to_choose(kind)}"
        )
    cc, cxx = shutil.which(os.environ.get("CC") or "gcc"), shutil.which(os.environ.get("CXX") or "g++")
    if not cc or not cxx:
        raise Refused(f"There is no gcc and g++ on PATH, or as CC and CXX. Install them, {INSTEAD}.")
    program = Path(found).resolve()
    homes = [program.parents[1], *program.parents[1].glob("targets/*"), Path(found).absolute().parents[1]]
    # In an old ROCm, hipcc is a link into a folder that holds HIP alone.
    homes = homes[::-1] if kind == "rocm" else homes
    if not (home := next((home for home in homes if (home / "include" / toolkit.header).exists()), None)):
        raise Refused(
            f"{found} comes without {toolkit.header}. {how_to_choose(kind, f'whole {toolkit.title}')}"
        )
    return Compilers(program, Path(cc).absolute(), Path(cxx).absolute(), home, is_rocm=kind == "rocm")
