"""A cold build beside upstream's own `pip wheel --no-build-isolation`, on a sample of files.

    python -m benchmarks.cold dropout-layer-norm|flash-attn [FOLDER] [--in-turn-only]

All sides have the same cores, compilers, torch and files. The wheels are kept in FOLDER, if one is given.
"""

import argparse
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.sampling import Timing, build_of, prepare_sample, timed
from farm.catalog import Build
from farm.combos import parse_archs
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
class Sample:
    files: list[str]
    default_archs: str
    """What upstream builds for, unless it is told otherwise."""
    without: tuple[int, ...] = ()
    """The architectures that are struck from upstream's setup.py."""


SAMPLES = {
    # CUDA 13 refuses layer_norm's sm70, and its setup.py has no switch for it.
    "dropout-layer-norm": Sample(["ln_fwd_1024.cu", "ln_bwd_1024.cu"], "sm80+sm90", without=(70,)),
    "flash-attn": Sample(
        ["flash_fwd_hdim64_fp16_causal_sm80.cu", "flash_bwd_hdim64_fp16_causal_sm80.cu"],
        "sm80+sm90+sm100+sm120",
    ),
}


def upstream(build: Build, toolchain: BuildEnvironment, sample: Sample, folder: Path) -> tuple[Timing, Path]:
    unpatched = replace(build, release=build.release.model_copy(update={"patches": ()}))
    folder.mkdir()
    script = prepare_sample(unpatched, folder / "src", sample.files)
    for arch in sample.without:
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
    env = toolchain.environment.variables | build.release.env
    env |= {"CUDA_HOME": str(home), "CC": str(compilers.cc), "CXX": str(compilers.cxx)}
    env["CPLUS_INCLUDE_PATH"] = os.pathsep.join(map(str, headers))
    # flash-attn would compile its four architectures at once, and a backward file needs 6 GB for each.
    env["NVCC_THREADS"] = str(min(CORES, 4))
    pip = ["-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
    with timed() as timing:
        command: process.Command = [toolchain.environment.python, *pip, "-w", folder, script.parent]
        process.output_of(command, doing="run upstream's build", env=env)
    return timing, next(folder.glob("*.whl"))


def ours(
    build: Build, archs: str, toolchain: BuildEnvironment, files: list[str], cache: Path
) -> tuple[Timing, Path]:
    """Its wheel and its log go beside the object cache."""
    build = replace(build, combination=replace(build.combination, archs=parse_archs(archs)))
    folder = cache.with_name(f"{cache.name}-{archs}")
    folder.mkdir()
    os.environ["WHEELFARM_OBJECTS"] = str(cache)
    objects = ObjectCache(tools.strace())
    with timed() as timing, work_folder() as work:
        prepare_sample(build, work / "src", files)
        compiled = compile_wheel(
            build, Workspace(work, toolchain, find_sandbox()), folder / "log", objects=objects
        )
        wheel = finish(compiled.wheel, build, work / "src", folder)
    report(f"wheelfarm {archs}", timing, wheel)
    print(*re.findall(r"(?m)^wheelfarm:( \S+: .* MiB)$", (folder / "log").read_text()), sep="\n", flush=True)
    return timing, wheel


def report(title: str, timing: Timing, wheel: Path) -> None:
    print(f"{title:34}{timing}  {wheel.stat().st_size / 1e6:.2f} MB", flush=True)


def ratio(dear: Timing, cheap: Timing) -> str:
    return f"{dear.wall / cheap.wall:.2f}x in wall time, {dear.cpu / cheap.cpu:.2f}x in CPU time"


def machine_code(wheel: Path, target: str) -> dict[str, list[str]]:
    """Each kernel's instructions, with their encodings."""
    cuobjdump = tools.cuobjdump()
    with tempfile.TemporaryDirectory() as folder:
        contents.unpack(wheel, Path(folder))
        (binary,) = contents.binaries(Path(folder))
        command: process.Command = [cuobjdump, "--dump-sass", "--gpu-architecture", target, binary.path]
        listing = process.output_of(
            command, doing="disassemble", env=process.clean_environment(cuobjdump.parent)
        )
    kernels = (text.partition("\n") for text in listing.split("Function : ")[1:])
    return {name: re.findall(r"/\* (0x[0-9a-f]{16}) \*/", body) for name, _, body in kernels}


def compare(recipe: str, folder: Path, *, with_upstream: bool) -> None:
    build, sample = build_of(recipe), SAMPLES[recipe]
    toolchain = managed.toolchain(build.combination, ["pip", "ninja", *build.release.build_requires])
    print(f"{build.label} on {CORES} cores: the binding, and {', '.join(sample.files)}")

    print("One architecture after another, into one cache:")
    first, _ = ours(build, "sm90", toolchain, sample.files, folder / "in-turn")
    for arch in sample.default_archs.split("+"):
        if arch != "sm90":
            further, _ = ours(build, arch, toolchain, sample.files, folder / "in-turn")
            print(f"  cheaper than the first by {ratio(first, further)}")
    _, merged = ours(build, sample.default_archs, toolchain, sample.files, folder / "in-turn")
    if not with_upstream:
        return

    print("Upstream's default architectures, from an empty cache:")
    at_once, wheel = ours(build, sample.default_archs, toolchain, sample.files, folder / "at-once")
    print(f"  the same bytes as the merged wheel: {wheel.read_bytes() == merged.read_bytes()}")
    theirs, their_wheel = upstream(build, toolchain, sample, folder / "upstream")
    report("upstream", theirs, their_wheel)
    print(f"  wheelfarm is faster for all of them by {ratio(theirs, at_once)}")
    print(f"  and for sm90 alone by {ratio(theirs, first)}")
    for target in ("sm_80", "sm_90"):
        code, their_code = machine_code(wheel, target), machine_code(their_wheel, target)
        same = sum(code.get(kernel) == instructions for kernel, instructions in their_code.items())
        print(
            f"  {target}: {same} of its {len(their_code)} kernels have our machine code; we have {len(code)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", nargs="?", choices=SAMPLES, default="dropout-layer-norm")
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--in-turn-only", action="store_true", help="leave out the comparison with upstream")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(given.folder or scratch).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        compare(given.recipe, folder, with_upstream=not given.in_turn_only)


if __name__ == "__main__":
    main()
