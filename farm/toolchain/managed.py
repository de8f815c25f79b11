"""A toolchain that wheelfarm brings: nothing of the machine's own takes part."""

import platform
from collections.abc import Iterable
from pathlib import Path

from farm.combos import Combination, Minor, TorchBuild
from farm.errors import FarmError, Refused
from farm.toolchain import conda
from farm.toolchain.base import Compilers, Toolchain
from farm.toolchain.environments import Environment, torch_environment

_FIRST_ON_CONDA_FORGE = Minor(12, 0)
# Older torch imports pkg_resources, which later setuptools lacks.
_BUILD_TOOLS = ("setuptools>=70,<80", "wheel", "packaging")


def toolchain(combination: Combination, requirements: Iterable[str] = ()) -> Toolchain:
    return Toolchain(
        "managed", compilers(_torch(combination)), environment(combination, [*_BUILD_TOOLS, *requirements])
    )


def environment(combination: Combination, requirements: Iterable[str] = ()) -> Environment:
    return torch_environment(_torch(combination), combination.python, requirements)


def compilers(torch: TorchBuild) -> Compilers:
    if torch.runtime.version < _FIRST_ON_CONDA_FORGE:
        raise FarmError(f"conda-forge has no nvcc for {torch.runtime.title}. Use --toolchain host.")
    # cuRAND's headers are also in torch's environment, but kernels free of torch must not depend on that.
    cuda = [f"cuda-version={torch.runtime.version}", "cuda-nvcc", "cuda-cudart-dev", "libcurand-dev"]
    root = conda.prefix(
        [*cuda, f"gxx_linux-64={torch.gcc}", f"sysroot_linux-64={torch.glibc}"], then=_forget_rpath
    )
    gcc, gxx = (root / "bin" / f"x86_64-conda-linux-gnu-{name}" for name in ("gcc", "g++"))
    return Compilers(root / "bin" / "nvcc", gcc, gxx, root / "targets" / "x86_64-linux", root)


def _forget_rpath(root: Path) -> None:
    """conda's gcc puts its prefix into every RPATH, and without quotes, so a space in it fails the link."""
    for specs in root.glob("lib/gcc/*/*/specs"):
        text = specs.read_text()
        specs.unlink()  # it may be a link into the package cache
        specs.write_text(text.replace(f"-rpath {root}/lib", ""))


def _torch(combination: Combination) -> TorchBuild:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Refused("The managed toolchain is for Linux on x86-64. Use --toolchain host.")
    if not combination.torch_build:
        raise Refused(
            f"PyTorch publishes no torch {combination.torch} for {combination.runtime.title}. "
            "Use --toolchain host."
        )
    return combination.torch_build
