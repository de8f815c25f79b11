"""Each architecture is compiled once, whichever mix asks for it, and the bytes do not depend on the cache."""

import subprocess
from dataclasses import replace

import pytest

from farm.binaries.kernel_object import KernelObject, UnusualObject
from farm.catalog.model import SharedPtx
from farm.combos import parse_archs
from farm.compiler.scheduler import costs
from farm.fetch import tools
from tests.compiler.bench import bench, tiny_build

KERNEL = """
__device__ int counter;
namespace { __global__ void twice(float* x) { x[threadIdx.x] = __expf(x[counter]) * 2; } }
void launch(float* x) { twice<<<1, 1>>>(x); }
"""


def build_for(archs, ptx=None):
    build = tiny_build(archs=parse_archs(archs))
    shared = SharedPtx.model_validate({"arch": ptx, "files": "*.cu"}) if ptx else None
    return replace(build, release=build.release.model_copy(update={"shared_ptx": shared}))


def make(toolchain, archs, text=KERNEL, *flags, ptx=None, cached=True):
    """The object, and what each compiler that ran for it made."""
    with bench(toolchain, build_for(archs, ptx), cached=cached) as b:
        (b.source / "k.cu").write_text(text)
        b.compile("nvcc", "k.cu", *flags)
        runs = []
        for line in (b.root / "log").read_text().splitlines():
            if targets := [word.rpartition("=")[2] for word in line.split() if word.startswith("-gencode")]:
                runs.append("+".join(targets))
            elif "ptxas for" in line:
                runs.append(line.partition(".cu: ")[2])
        return (b.source / "k.cu.o").read_bytes(), runs


def machine_code(made, folder):
    """As NVIDIA's own tool reads it."""
    (folder / "k.o").write_bytes(made)
    command = [tools.cuobjdump(), "--dump-sass", "--dump-ptx", folder / "k.o"]
    return subprocess.check_output(command, text=True, env={"PATH": str(tools.cuobjdump().parent)})


def test_a_mix_is_merged_from_its_architectures_and_serves_each(toolchain, objects, tmp_path):
    sm80, runs = make(toolchain, "sm80")
    assert runs == ["sm_80"]
    mix, runs = make(toolchain, "sm80+sm120")
    assert runs == ["sm_120"]
    sm120, runs = make(toolchain, "sm120")
    assert runs == []
    assert make(toolchain, "sm80+sm120") == (mix, [])
    assert make(toolchain, "sm80+sm120", cached=False) == (mix, ["sm_80", "sm_120"])
    assert machine_code(mix, tmp_path) == machine_code(sm80, tmp_path) + machine_code(sm120, tmp_path)


def test_the_constants_that_torchs_headers_bring_from_thrust_do_not_stop_a_merge(toolchain, objects):
    made, runs = make(toolchain, "sm80+sm100", f"#include <thrust/complex.h>\n{KERNEL}")
    assert b"thrust" in made
    assert runs == ["sm_80", "sm_100"]


UNSOUND = {
    "a kernel named by CUB": (
        "#include <cub/util_namespace.cuh>\n"
        "CUB_NAMESPACE_BEGIN __global__ void k() {} CUB_NAMESPACE_END\nvoid launch() { cub::k<<<1, 1>>>(); }",
        ["sm_80", "sm_80+sm_90"],
    ),
    "host code that reads the list": (
        f"{KERNEL}\nextern const int archs[] = {{__CUDA_ARCH_LIST__}};",
        ["sm_80", "sm_90", "sm_80+sm_90"],
    ),
}


@pytest.mark.parametrize("case", UNSOUND)
def test_an_unsound_merge_is_detected_and_compiled(toolchain, objects, case):
    text, expected_runs = UNSOUND[case]
    made, runs = make(toolchain, "sm80+sm90", text)
    assert runs == expected_runs
    assert make(toolchain, "sm80+sm90", text) == (made, [])
    assert not costs.history(tiny_build())["k.cu"].is_mergeable


@pytest.mark.parametrize("flags", [["-dc"], ["--relocatable-device-code", "true"]])
def test_relocatable_code_is_compiled_at_once(toolchain, objects, flags):
    assert make(toolchain, "sm80+sm90", KERNEL, *flags, ptx="sm80")[1] == ["sm_80+sm_90"]


def test_one_front_end_pass_serves_every_architecture(toolchain, objects, tmp_path):
    flags = ("--use_fast_math", "-Xptxas=-O1")
    sm90, runs = make(toolchain, "sm90", KERNEL, *flags, ptx="sm80")
    assert runs == ["compute_80", "ptxas for sm90"]
    mix, runs = make(toolchain, "sm80+sm90", KERNEL, *flags, ptx="sm80")
    assert runs == ["ptxas for sm80"]
    assert make(toolchain, "sm80+sm90", KERNEL, *flags, ptx="sm80") == (mix, [])
    assert make(toolchain, "sm80+sm90", KERNEL, *flags, ptx="sm80", cached=False) == (
        mix,
        ["compute_80", "ptxas for sm80", "ptxas for sm90"],
    )
    # An ordinary compile is not served by these objects. For the PTX's own GPU it makes the same code.
    ordinary, runs = make(toolchain, "sm80", KERNEL, *flags)
    assert runs == ["sm_80"]
    assert machine_code(mix, tmp_path) == machine_code(ordinary, tmp_path) + machine_code(sm90, tmp_path)
    assert ".target sm_80" not in machine_code(sm90, tmp_path)


def test_a_header_of_the_front_end_counts_for_the_finished_object(toolchain, objects):
    with bench(toolchain, build_for("sm90", "sm80")) as b:
        (b.source / "k.cu").write_text('#include "k.h"\n__global__ void k(int* x) { *x = VALUE; }')
        results = []
        for value in (1, 2, 1):
            (b.source / "k.h").write_text(f"#define VALUE {value}")
            results.append((b.compile("nvcc", "k.cu"), (b.source / "k.cu.o").read_bytes()))
    assert [outcome for outcome, _ in results] == ["miss", "miss", "hit"]
    assert results[0][1] == results[2][1] != results[1][1]


@pytest.mark.parametrize(
    ("archs", "flags", "expected"),
    [("sm75", [], ["sm_75"]), ("sm90", ["-gencode=arch=compute_90a,code=sm_90a"], ["sm_90a"])],
)
def test_what_the_ptx_cannot_serve_is_compiled_as_usual(toolchain, objects, archs, flags, expected):
    assert make(toolchain, archs, KERNEL, *flags, ptx="sm80")[1] == expected


def test_an_object_cut_short_is_refused(toolchain, objects):
    made, _ = make(toolchain, "sm90")
    for size in range(0, len(made), 97):
        with pytest.raises(UnusualObject):
            KernelObject(made[:size])


@pytest.mark.parametrize(("ptx", "expected"), [(None, [1, 1, 0]), ("sm80", [1, 0.15, 0])])
def test_a_plan_counts_each_step_once(objects, ptx, expected):
    builds = [build_for(archs, ptx) for archs in ("sm80", "sm90", "sm80+sm90")]
    costs.remember(builds[0], "k.cu", (1000, 1), cached=False)
    builds = [replace(build, release=build.release.model_copy(update={"cost": ()})) for build in builds]
    assert [estimate.cached / 1000 for estimate in costs.estimates(builds)] == pytest.approx(expected)
