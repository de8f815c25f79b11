"""What flash-attn costs a user whose torch no wheel fits, given a kernel pack and an empty object cache.

    python -m benchmarks.packs PYTHON FOLDER [--trim 64]
    python -m benchmarks.packs PYTHON STORE --real

PYTHON has the user's torch, such as conda-forge's for CUDA 12.9. The wheel is installed into a throwaway
environment that sees that torch. Downloads of toolchains are left out, by a first run that only fetches them.

The real kernels take hours to compile. So by default the pack is made from a copy of flash-attn that has the
real binding and no kernels. To parse cutlass alone takes half a minute a file, so only one file keeps all
its includes. The pack is built with CUDA 12.8 and PyPI's torch 2.10, and FOLDER keeps its store, so that a
second run only measures.
With --real, STORE already holds a pack of the catalogue's flash-attn.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

import index_server
from benchmarks.cache_hits import write_recipe_without_kernels
from benchmarks.sampling import busy_seconds, timed
from farm.install import building
from farm.install.request import Variants, read_requests
from farm.install.steps import probe_target
from farm.store import open_store
from farm.system import process
from farm.toolchain.kinds.choice import toolchain_for

_WHEELFARM = [sys.executable, "-m", "farm"]
_PACK_IS_BUILT_FOR = ["--cuda", "12.8", "--torch", "2.10", "--python", "3.12"]
_EMPTY_MODULE = """\
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "flash_attn_2_cuda", nullptr, -1};
PyMODINIT_FUNC PyInit_flash_attn_2_cuda() { return PyModule_Create(&module); }
"""
_STEPS = {
    ": fetching the source": "fetch the source",
    ": providing the toolchain": "find the toolchain, download and check the pack",
    ": compiling": "setup.py, the binding, the pack's objects, the link",
    ": verifying": "finish the wheel, and the gate",
    ": publishing": "publish",
    ": published": "install, and import",
}
"""By the line that `install` prints as the step begins."""


def leave_out_cutlass(recipe: Path) -> None:
    declarations = '#include "flash.h"\nnamespace cutlass { struct half_t; struct bfloat16_t; }'
    for file in recipe.glob("source/csrc/flash_attn/src/*.cu"):
        if file.name != "flash_fwd_hdim64_fp16_sm80.cu":
            file.write_text(re.sub(r'#include "flash_\w+_launch_template.h"', declarations, file.read_text()))


def make_pack(folder: Path, arch: str, trim: str | None) -> None:
    if not (folder / "recipe").exists():
        write_recipe_without_kernels(folder / "recipe")
        leave_out_cutlass(folder / "recipe")
    # A pack holds nothing of the binding, so the wheel that brings it can do with an empty module.
    publishers_recipe = folder / "recipe-without-binding"
    if not publishers_recipe.exists():
        shutil.copytree(folder / "recipe", publishers_recipe)
        (publishers_recipe / "source/csrc/flash_attn/flash_api.cpp").write_text(_EMPTY_MODULE)
    options = [*_PACK_IS_BUILT_FOR, "--arch", arch, "--store", str(folder / "store")]
    if trim:
        options += ["--trim", trim]
    command = [*_WHEELFARM, "build", str(publishers_recipe), *options]
    subprocess.run(command, env=os.environ | {"WHEELFARM_OBJECTS": str(folder / "objects")}, check=True)


def download_toolchain(package: str, python: Path, arch: str) -> None:
    (request,) = read_requests([package], None)
    machine = probe_target(python, None, [arch], timeout=600).machine
    toolchain_for(building.choose(request, python, machine, Variants(), None)).prepare()


def time_steps(command: Sequence[str], objects: Path) -> None:
    """Prints each step's wall time, the CPU time of `install` and its children, and the machine's."""
    environment = os.environ | {"WHEELFARM_OBJECTS": str(objects)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as install:
        assert install.stderr
        watched = psutil.Process(install.pid)

        def clocks() -> tuple[float, float, float]:
            return time.monotonic(), sum(watched.cpu_times()[:4]), busy_seconds()

        starts = {"start, examine the environment, choose": clocks()}
        for line in install.stderr:
            print(line, end="", file=sys.stderr)
            for marker, step in _STEPS.items():
                if marker in line:
                    starts.setdefault(step, clocks())
        ends = [*list(starts.values())[1:], clocks()]
    if install.returncode != 0:
        sys.exit("The install failed.")
    print(f"{'wall':>7} {'CPU':>7} {'machine':>7}")
    for (step, start), end in zip(starts.items(), ends, strict=True):
        seconds = " ".join(f"{after - before:7.1f}" for before, after in zip(start, end, strict=True))
        print(f"{seconds}  {step}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", type=Path)
    parser.add_argument("folder")
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--arch", default="sm90")
    parser.add_argument("--trim", help="one head dimension, such as 64, for a sixth of the files")
    given = parser.parse_args()
    package, store = "flash-attn", given.folder
    if not given.real:
        folder = Path(given.folder).absolute()
        make_pack(folder, given.arch, given.trim)
        package, store = str(folder / "recipe"), str(folder / "store")

    with (
        tempfile.TemporaryDirectory() as name,
        index_server.running(open_store(store), "127.0.0.1", 0) as url,
    ):
        scratch = Path(name)
        venv = [given.python, "-m", "venv", "--system-site-packages", "--without-pip", scratch / "env"]
        process.output_of(venv, doing="make an environment")
        python = scratch / "env" / "bin" / "python"
        download_toolchain(package, python, given.arch)
        command = [*_WHEELFARM, "install", package, "--build", "--index", url, "--python", str(python)]
        command += ["--arch", given.arch, "--store", str(scratch / "store")]
        if given.trim:
            command += ["--variant", f"hdim{given.trim}"]
        with timed() as timing:
            time_steps(command, scratch / "objects")
        (record,) = open_store(str(scratch / "store")).records("flash-attn")
    assert record.origin
    taken = sum(used.objects for used in record.origin.kernels_from)
    print(f"{timing}: {taken} objects from packs, {record.origin.effort.misses} compiled")


if __name__ == "__main__":
    main()
