"""Download the compilers, Python and torch of a combination. Nothing of the machine's own takes part."""

from collections.abc import Iterable

from farm.combos import Combination, TorchBuild
from farm.combos.facts import builds_of
from farm.errors import FarmError, Refused
from farm.fetch.torch_releases import learn
from farm.system import processors
from farm.toolchain import downloaded, emulation
from farm.toolchain.build_environment import BuildEnvironment, Compilers
from farm.toolchain.environments import BUILD_TOOLS, PythonEnvironment
from farm.toolchain.sdists import SdistBuilder
from farm.toolchain.uv_errors import Unsatisfiable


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
    combination: Combination,
    requirements: Iterable[str] = (),
    stand_in: bool = False,
    *,
    with_torch: bool = True,
) -> PythonEnvironment:
    """For the combination's processor, under an emulator if that is not this machine's."""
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
        return SdistBuilder(torch, combination.python, with_torch).environment(requirements)
    except FarmError as error:
        if torch.is_default or isinstance(error, Unsatisfiable):
            raise
        way_out = ", or pass --stand-in-torch" if _stand_in(torch) else ""
        raise FarmError(
            f"{error}\nIf PyTorch's index is out of reach, set WHEELFARM_TORCH_INDEX to a mirror{way_out}."
        ) from None


def _stand_in(torch: TorchBuild) -> TorchBuild | None:
    """PyPI's build of the same release, if an extension built against it also works with `torch`."""
    default = next((build for build in builds_of(torch.torch, torch.platform) if build.is_default), None)
    if not default:  # for Arm, PyPI has only CPU builds of the older releases
        return None
    has_same_cuda_major = default.runtime.version.major == torch.runtime.version.major
    return default if has_same_cuda_major and default.cxx11_abi == torch.cxx11_abi else None


def compilers(torch: TorchBuild) -> Compilers:
    # A newer gcc or glibc than torch's would refer to symbols that some of torch's users lack.
    return downloaded.compilers(torch.runtime.version, torch.gcc, torch.glibc)


def _torch(combination: Combination) -> TorchBuild:
    emulation.require_runnable(processors.named(combination.platform))
    if not combination.torch_build:
        # `verify` and `publish` have no plan before them, which would have read this torch.
        learn(combination.torch, combination.runtime, combination.platform)
    if not combination.torch_build:
        raise _no_toolchain_for(f"{combination.runtime.title} with torch {combination.torch}")
    return combination.torch_build


def _no_toolchain_for(what: str) -> Refused:
    return Refused(
        f"There is no managed toolchain for {what}. Use --toolchain host on a machine that has it."
    )
