"""nvcc, gcc and the headers of CUDA's libraries, from conda-forge, to run on this machine."""

from pathlib import Path

from farm.combos import CUDAS, Minor
from farm.fetch import conda
from farm.system import processors
from farm.system.processors import Processor
from farm.toolchain import old_cuda
from farm.toolchain.build_environment import Compilers

FIRST_ON_CONDA_FORGE = Minor(12, 0)
"""The first CUDA that conda-forge has compilers for."""
# torch's own headers include those of these libraries.
_LIBRARY_HEADERS = ("libcublas-dev", "libcusparse-dev", "libcusolver-dev", "libcurand-dev")


def compilers(cuda: Minor, gcc: int, glibc: Minor, *, may_be_offline: bool = False) -> Compilers:
    """`glibc` is that of the sysroot, and so the oldest that the compiled code runs with."""
    processor = processors.native()
    specs = gcc_specs(gcc, glibc, processor)
    if cuda < FIRST_ON_CONDA_FORGE:
        root = conda.prefix(specs, then=forget_rpath, may_be_offline=may_be_offline)
        toolkit = old_cuda.toolkit(cuda)
        nvcc = toolkit / "bin" / "nvcc"
    else:
        root = conda.prefix([*nvcc_specs(cuda), *specs], then=forget_rpath, may_be_offline=may_be_offline)
        nvcc, toolkit = root / "bin" / "nvcc", root / "targets" / processor.cuda_target
    cc, cxx = gcc_programs(root, processor)
    return Compilers(nvcc, cc, cxx, toolkit, root)


def cuda_pin(cuda: Minor) -> str:
    """A CUDA that is newer than the facts may not have reached conda-forge yet.

    Then the newest before it serves, since code from an earlier minor version runs with a later one.
    """
    return f"cuda-version={cuda}" if cuda in CUDAS else f"cuda-version>={cuda.major}.0,<={cuda}"


def may_compile_for(nvcc: Minor, cuda: Minor) -> bool:
    """Whether this is an nvcc that `cuda_pin` allows."""
    return nvcc == cuda or (cuda not in CUDAS and nvcc.major == cuda.major and nvcc < cuda)


def nvcc_specs(cuda: Minor) -> list[str]:
    # cuRAND's headers come with torch too, but kernels free of torch must not depend on those.
    return [cuda_pin(cuda), "cuda-nvcc", "cuda-cudart-dev", "libcurand-dev"]


def gcc_specs(gcc: int, glibc: Minor, target: Processor) -> list[str]:
    return [f"gxx_{target.conda}={gcc}", f"sysroot_{target.conda}={glibc}"]


def gcc_programs(root: Path, target: Processor) -> tuple[Path, Path]:
    return root / "bin" / f"{target.triple}-gcc", root / "bin" / f"{target.triple}-g++"


def forget_rpath(root: Path) -> None:
    """conda's gcc puts its prefix into every RPATH, and without quotes, so a space in it fails the link."""
    for specs in root.glob("lib/gcc/*/*/specs"):
        text = specs.read_text()
        specs.unlink()  # it may be a link into the package cache
        specs.write_text(text.replace(f"-rpath {root}/lib", ""))


def library_headers(cuda: Minor) -> Path:
    """A prefix with the headers of cuBLAS and the like. The libraries, a gigabyte, are left out."""
    specs = [cuda_pin(cuda), *_LIBRARY_HEADERS]
    return conda.prefix(specs, only=_LIBRARY_HEADERS, may_be_offline=True)
