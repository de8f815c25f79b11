"""nvcc's objects, as they are merged and as their PTX is read."""

from collections.abc import Iterator
from contextlib import suppress

import atheris

from fuzz.libraries import compiled
from fuzz.runner import run

with atheris.instrument_imports(include=["farm.binaries"]):
    from farm.binaries.kernel_object import KernelObject, UnusualObject, merge


def test_one(content: bytes) -> None:
    with suppress(UnusualObject):
        assert b"\0" not in KernelObject(content).ptx
    with suppress(UnusualObject):
        one = KernelObject(content)
        merged = merge([one, one])
        assert merged.endswith(2 * one.fatbin[16:])


def seeds() -> Iterator[bytes]:
    from farm.combos import FALLBACK
    from farm.toolchain import managed

    compilers = managed.toolchain(FALLBACK).compilers
    nvcc = [compilers.nvcc, "-ccbin", compilers.cxx, "-c", "--no-compress"]
    for code in ("sm_80", "compute_80"):
        target = f"-gencode=arch=compute_80,code={code}"
        yield compiled([*nvcc, target], "k.cu", "__global__ void k(float* p) { p[0] = 1; }")


if __name__ == "__main__":
    run("objects", test_one, seeds)
