"""A cold build beside upstream's own `pip wheel --no-build-isolation`, on a sample of files.

    python -m benchmarks.cold dropout-layer-norm|flash-attn

All sides have the same cores, compilers, torch and files. Also compares machine code and size.
"""

import os
import re
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from benchmarks.sampling import Occupancy, Timing, build_of, prepare_sample, timed
from farm.catalog import Build
from farm.compiler.cache.local import ObjectCache
from farm.compiler.driver import compile_wheel
from farm.compiler.workspace import Workspace
from farm.fetch import tools
from farm.fetch.bubblewrap import find_sandbox
from farm.gate import contents
from farm.gate.finish import finish
from farm.system import process
from farm.system.folders import work_folder
from farm.toolchain import managed
from farm.toolchain.build_environment import BuildEnvironment

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Side:
    """Upstream's build: the gencodes struck from its setup.py, and its environment."""

    without: tuple[int, ...] = ()
    env: dict[str, str] = field(default_factory=dict)


# CUDA 13 refuses layer_norm's sm70, and its setup.py has no switch: restricting it takes an edit.
SAMPLES = {
    "dropout-layer-norm": (
        ["ln_fwd_1024.cu", "ln_bwd_1024.cu"],
        {"default": Side(without=(70,)), "restricted": Side(without=(70, 80))},
    ),
    "flash-attn": (
        ["flash_fwd_hdim64_fp16_causal_sm80.cu", "flash_fwd_hdim64_bf16_causal_sm80.cu"],
        {"default": Side(), "restricted": Side(env={"FLASH_ATTN_CUDA_ARCHS": "90", "MAX_JOBS": str(CORES)})},
    ),
}


def touch_memory() -> None:
    """A virtual machine may have given idle memory back. No side is to pay for fetching it again."""
    size = min(int(psutil.virtual_memory().available * 0.7), 16 * 1024**3)
    # In a child, since every compiler would inherit this process's peak as its own.
    process.run([sys.executable, "-c", f"b'x' * {size}"])


def upstream(
    build: Build, toolchain: BuildEnvironment, files: list[str], side: Side, folder: Path
) -> tuple[Timing, Path]:
    unpatched = replace(build, release=build.release.model_copy(update={"patches": ()}))
    folder.mkdir()
    script = prepare_sample(unpatched, folder / "src", files)
    for arch in side.without:
        gencode = rf'cc_flag.append\("-gencode"\)\s*cc_flag.append\("arch=compute_{arch},code=sm_{arch}"\)'
        script.write_text(re.sub(gencode, "pass", script.read_text()))
    # An ordinary toolkit: nvcc itself, with the headers of cuBLAS and the like beside CUDA's.
    compilers, home = toolchain.compilers, folder / "cuda"
    home.mkdir()
    for name, target in {
        "bin": compilers.nvcc.parent,
        "include": compilers.cuda / "include",
        "lib64": compilers.cuda / "lib",
    }.items():
        (home / name).symlink_to(target)
    headers = [
        *(toolchain.environment.facts.site or folder).glob("nvidia/cu13/include"),
        home / "include/cccl",
    ]
    env = toolchain.environment.variables | build.release.env | side.env
    env |= {"CUDA_HOME": str(home), "CC": str(compilers.cc), "CXX": str(compilers.cxx)}
    env["CPLUS_INCLUDE_PATH"] = os.pathsep.join(map(str, headers))
    pip = ["-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
    touch_memory()
    with timed() as timing:
        command: process.Command = [toolchain.environment.python, *pip, "-w", folder, script.parent]
        process.output_of(command, doing="run upstream's build", env=env)
    return timing, next(folder.glob("*.whl"))


def ours(build: Build, toolchain: BuildEnvironment, files: list[str], folder: Path) -> tuple[Timing, Path]:
    os.environ["WHEELFARM_OBJECTS"] = str(folder / "objects")
    objects, occupancy = ObjectCache(tools.strace()), Occupancy()
    touch_memory()
    with timed() as timing, work_folder() as work:
        prepare_sample(build, work / "src", files)
        compiled = compile_wheel(
            build,
            Workspace(work, toolchain, find_sandbox()),
            folder / "log",
            objects=objects,
            on_progress=occupancy,
        )
        wheel = finish(compiled.wheel, build, work / "src", folder)
    print(*re.findall(r"(?m)^wheelfarm: (\S+: .* MiB)$", (folder / "log").read_text()), sep="\n")
    print(f"cores busy while files waited: {occupancy.share:.1%}")
    return timing, wheel


def machine_code(wheel: Path) -> dict[str, list[str]]:
    """Each kernel's sm90 instructions, with their encodings."""
    cuobjdump = tools.cuobjdump()
    with tempfile.TemporaryDirectory() as folder:
        contents.unpack(wheel, Path(folder))
        (binary,) = contents.binaries(Path(folder))
        command: process.Command = [cuobjdump, "--dump-sass", "--gpu-architecture", "sm_90", binary.path]
        listing = process.output_of(
            command, doing="disassemble", env=process.clean_environment(cuobjdump.parent)
        )
    kernels = (text.partition("\n") for text in listing.split("Function : ")[1:])
    return {name: re.findall(r"/\* (0x[0-9a-f]{16}) \*/", body) for name, _, body in kernels}


def main(recipe: str) -> None:
    build, (files, sides) = build_of(recipe), SAMPLES[recipe]
    toolchain = managed.toolchain(build.combination, ["pip", "ninja", *build.release.build_requires])
    print(f"{build.label} on {CORES} cores: the binding, and {', '.join(files)}")
    with tempfile.TemporaryDirectory() as scratch:
        timing, wheel = ours(build, toolchain, files, Path(scratch))
        print(f"{'wheelfarm':20}{timing}  {wheel.stat().st_size / 1e6:.2f} MB")
        code = machine_code(wheel)
        for name, side in reversed(sides.items()):
            theirs, other = upstream(build, toolchain, files, side, Path(scratch) / name)
            their_code = machine_code(other)
            same = sum(code.get(kernel) == instructions for kernel, instructions in their_code.items())
            print(f"{'upstream ' + name:20}{theirs}  {other.stat().st_size / 1e6:.2f} MB")
            wall, cpu = theirs.wall / timing.wall, theirs.cpu / timing.cpu
            print(f"  wheelfarm is {wall:.2f}x faster, with {cpu:.2f}x less CPU")
            print(f"  {same} of its {len(their_code)} kernels have the same machine code as our {len(code)}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "dropout-layer-norm")
