"""The stand-ins for torch's number types, beside the real ones."""

from dataclasses import replace

from tests.compiler.bench import bench, tiny_build
from tests.compiler.test_architectures import machine_code

KERNEL = """
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <c10/util/complex.h>

using Complex = c10::complex<float>;

__global__ void convert(c10::Half* h, c10::BFloat16* b, float* f) {
  h[0] = f[0] * h[1];
  b[0] = b[1] + f[1];
}
__global__ void multiply(Complex* c, float f) { c[0] = (f - c[1]) * std::conj(c[2]) + c[3] * f; }
"""
FLAGS = ("-O3", "--expt-relaxed-constexpr")


def with_numbers(is_on):
    build = tiny_build()
    changes = {"torch_free": ("*.cu",), "torch_free_numbers": is_on}
    return replace(build, release=build.release.model_copy(update=changes))


def test_kernels_keep_their_names_and_machine_code_and_read_nothing_of_torch(toolchain, tmp_path):
    facts = toolchain.environment.facts.model_copy(update={"site": tmp_path})
    without_torch = replace(toolchain, environment=replace(toolchain.environment, facts=facts))
    code = []
    for environment, is_on in ((toolchain, False), (without_torch, True)):
        with bench(environment, with_numbers(is_on)) as b:
            (b.source / "k.cu").write_text(KERNEL)
            b.compile("nvcc", "k.cu", *FLAGS)
            code.append(machine_code((b.source / "k.cu.o").read_bytes(), tmp_path))
    assert "N3c107complexIfEE" in code[0]
    assert code[0] == code[1]


def test_arithmetic_that_torch_would_round_does_not_compile(toolchain):
    with bench(toolchain, with_numbers(True)) as b:
        lines = ["f[0] = h[0] * h[1];", "f[1] = 2 + h[0];"]
        body = "\n".join(lines)
        (b.source / "k.cu").write_text(
            f"#include <c10/util/Half.h>\n__global__ void k(at::Half* h, float* f) {{\n{body}\n}}"
        )
        errors = b.start("nvcc", "k.cu").communicate()[1]
    assert errors.count("deleted function") == len(lines)
