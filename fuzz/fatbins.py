"""NVIDIA's fat binaries."""

from collections.abc import Iterator

from fuzz.device_code import check_section
from fuzz.libraries import compiled
from fuzz.runner import run

_TARGETS = ["80,code=sm_80", "86,code=compute_86", "90a,code=sm_90a", "100f,code=sm_100f"]


def test_one(content: bytes) -> None:
    check_section(".nv_fatbin", content)


def seeds() -> Iterator[bytes]:
    from farm.combos import FALLBACK
    from farm.toolchain import managed

    compilers = managed.toolchain(FALLBACK).compilers
    nvcc = [compilers.nvcc, "-ccbin", compilers.cxx, "--fatbin", "--compress-mode=size"]
    kernel = "__global__ void k(float* p) { p[0] = 1; }"
    targets = [f"-gencode=arch=compute_{target}" for target in _TARGETS]
    one, several = compiled([*nvcc, targets[0]], "k.cu", kernel), compiled([*nvcc, *targets], "k.cu", kernel)
    yield from (one, several, one + bytes(8) + several)


if __name__ == "__main__":
    run("fatbins", test_one, seeds)
