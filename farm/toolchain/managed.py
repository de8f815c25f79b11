"""Download the compilers, Python and torch of a combination. Nothing of the machine's own takes part."""

import platform
from collections.abc import Iterable
from pathlib import Path

from farm.combos import Combination, Minor, TorchBuild
from farm.combos.facts import builds_of
from farm.errors import FarmError, Refused
from farm.fetch import conda
from farm.toolchain import old_cuda
from farm.toolchain.build_environment import BuildEnvironment, Compilers
from farm.toolchain.environments import PythonEnvironment, torch_environment

# Older torch imports pkg_resources, which later setuptools lacks.
BUILD_TOOLS = ("setuptools>=70,<80", "wheel", "packaging")
_FIRST_ON_CONDA_FORGE = Minor(12, 0)


def toolchain(
    combination: Combination, requirements: Iterable[str] = (), stand_in: bool = False
) -> BuildEnvironment:
    env = environment(combination, [*BUILD_TOOLS, *requirements], stand_in)
    return BuildEnvironment("managed", compilers(_torch(combination)), env)


def require_compilers(combination: Combination) -> None:
    """Refuse a combination that has no managed toolchain, before gigabytes are downloaded for it."""
    _torch(combination)
    if not combination.has_managed_toolchain:
        raise _no_toolchain_for(combination.runtime.title)


def environment(
    combination: Combination, requirements: Iterable[str] = (), stand_in: bool = False
) -> PythonEnvironment:
    torch = _torch(combination)
    if stand_in and not torch.is_default:
        other = _stand_in(torch)
        if not other:
            raise Refused(
                f"PyPI's torch {torch.torch} cannot stand in for its {torch.runtime} build: "
                "their CUDA major or C++ ABI differs. Leave --stand-in-torch out."
            )
        torch = other
    try:
        return torch_environment(torch, combination.python, requirements)
    except FarmError as error:
        if torch.is_default:
            raise
        way_out = ", or pass --stand-in-torch" if _stand_in(torch) else ""
        raise FarmError(
            f"{error}\nIf PyTorch's index is out of reach, set WHEELFARM_TORCH_INDEX to a mirror{way_out}."
        ) from None


def _stand_in(torch: TorchBuild) -> TorchBuild | None:
    """PyPI's build of the same release, if an extension built against it also works with `torch`."""
    default = next(build for build in builds_of(torch.torch) if build.is_default)
    has_same_cuda_major = default.runtime.version.major == torch.runtime.version.major
    return default if has_same_cuda_major and default.cxx11_abi == torch.cxx11_abi else None


def compilers(torch: TorchBuild) -> Compilers:
    version = torch.runtime.version
    # A newer gcc or glibc than torch's would refer to symbols that some of torch's users lack.
    gcc = [f"gxx_linux-64={torch.gcc}", f"sysroot_linux-64={torch.glibc}"]
    if version < _FIRST_ON_CONDA_FORGE:
        cuda = old_cuda.toolkit(version)
        root = conda.prefix(gcc, then=_forget_rpath)
        nvcc = cuda / "bin" / "nvcc"
    else:
        # cuRAND's headers come with torch too, but kernels free of torch must not depend on those.
        specs = [f"cuda-version={version}", "cuda-nvcc", "cuda-cudart-dev", "libcurand-dev", *gcc]
        root = conda.prefix(specs, then=_forget_rpath)
        nvcc, cuda = root / "bin" / "nvcc", root / "targets" / "x86_64-linux"
    cc, cxx = (root / "bin" / f"x86_64-conda-linux-gnu-{name}" for name in ("gcc", "g++"))
    return Compilers(nvcc, cc, cxx, cuda, root)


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
        raise _no_toolchain_for(f"{combination.runtime.title} with torch {combination.torch}")
    return combination.torch_build


def _no_toolchain_for(what: str) -> Refused:
    return Refused(
        f"There is no managed toolchain for {what}. Use --toolchain host on a machine that has it."
    )
