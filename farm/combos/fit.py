"""Does this wheel fit this machine? If not, what rules it out, and by how much?"""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.tags import Tag as Compatibility
from packaging.tags import compatible_tags, cpython_tags

from farm.combos.arch import Archs, join_archs, unserved
from farm.combos.facts import CUDAS
from farm.combos.machine import Machine
from farm.combos.tag import manylinux_of
from farm.combos.versions import Minor, Runtime
from farm.combos.wheel_info import WheelInfo

# From the hardest thing to change about a machine to the easiest.
AXES = ("processor", "platform", "gpu", "torch", "build", "abi", "runtime", "python", "glibc")


@dataclass(frozen=True)
class Mismatch:
    axis: str
    wheel: str
    """What the wheel is for."""
    machine: str
    """What is so instead, as a clause."""
    distance: int = 0

    def __str__(self) -> str:
        return f"is for {self.wheel}, but {self.machine}"


def mismatches(wheel: WheelInfo, machine: Machine) -> list[Mismatch]:
    """Everything that rules the wheel out, the gravest first; nothing if it fits.

    The driver is not among them: a wheel has torch's CUDA, so `old_driver` speaks for all.
    """
    found = [*_platform(wheel, machine), *_torch(wheel, machine), *runtime_mismatches(wheel, machine)]
    lacking = unserved(machine.archs, wheel.archs, wheel.exact)
    # A wheel for another maker's platform is, of course, for other GPUs too.
    if wheel.archs and lacking and not any(misfit.axis == "platform" for misfit in found):
        gap = min(abs(arch.number - lacking[0].number) for arch in wheel.archs)
        cause = f"that code does not run on this machine's {join_archs(lacking, ' and ')}"
        code = "+".join(f"{arch}a" if arch in wheel.exact else str(arch) for arch in wheel.archs)
        found.append(Mismatch("gpu", code, cause, gap))
    return sorted(found, key=lambda misfit: AXES.index(misfit.axis))


def remoteness(found: list[Mismatch]) -> tuple[int, list[tuple[int, int]]]:
    """Sorts the nearest wheel first: the fewest differences, then the easiest to make up."""
    return len(found), [(-AXES.index(misfit.axis), misfit.distance) for misfit in found]


def nativeness(archs: Archs, gpus: Archs) -> int:
    """Higher when the code is nearer to the GPUs' own: an sm89 takes sm86 over sm80."""
    return sum(max((arch.number for arch in archs if arch.runs_on(gpu)), default=0) for gpu in gpus)


def old_driver(machine: Machine) -> int | None:
    """The least driver that torch's CUDA needs, if the machine's is older."""
    runtime = machine.runtime
    # With NVIDIA's forward-compatibility package, an old driver serves a new CUDA.
    if not machine.driver or not runtime or runtime.kind != "cuda" or machine.torch_sees_gpus:
        return None
    needs = [cuda.least_driver for cuda in CUDAS.values() if cuda.version.major == runtime.version.major]
    return min(needs) if needs and int(machine.driver.split(".")[0]) < min(needs) else None


def abi_name(cxx11: bool) -> str:
    return "the C++11 ABI" if cxx11 else "the old (pre-C++11) C++ ABI"


def _torch(wheel: WheelInfo, machine: Machine) -> Iterator[Mismatch]:
    if not wheel.torch or not machine.torch:
        return
    torch = Minor.of(machine.torch)
    builder = f"{machine.torch_packager}'s" if machine.torch_packager else "a container's, nightly or source"
    # Between two releases the ABI follows from torch and CUDA, so it is no further difference.
    abi = wheel.cxx11_abi if machine.has_release_torch or not machine.runtime else wheel.abi
    if wheel.torch != torch:
        cause = f"this is torch {machine.torch}"
        yield Mismatch("torch", f"torch {wheel.torch}", cause, wheel.torch.gap(torch))
    if wheel.torch_variant:
        if wheel.torch_variant != machine.variant:
            yield Mismatch("build", "one particular build of torch", f"{machine.torch} is another")
    elif machine.runtime and not machine.has_release_version:
        cause = f"torch {machine.torch} is {builder} build, which matches no release's ABI"
        yield Mismatch("build", "PyTorch's release build", cause)
    elif abi is not None and machine.cxx11_abi not in (None, abi):
        yield Mismatch("abi", abi_name(abi), f"this torch uses {abi_name(not abi)}")


def runtime_mismatches(wheel: WheelInfo, machine: Machine) -> Iterator[Mismatch]:
    has = machine.runtime
    wanted = wheel.runtime or (Runtime("cuda", Minor(wheel.cuda_major, 0)) if wheel.cuda_major else None)
    if not wanted or not machine.torch:
        return
    title = wanted.title if wheel.runtime else f"CUDA {wheel.cuda_major}"
    if not has:
        yield Mismatch("platform", title, f"torch {machine.torch} is a CPU build")
    elif has.kind != wanted.kind:
        yield Mismatch("platform", title, f"torch {machine.torch} is built for {has.title}")
    elif has != wanted and has.version.major != wheel.cuda_major:
        cause = f"torch {machine.torch} is built for {has.title}"
        yield Mismatch("runtime", title, cause, wanted.version.gap(has.version))


def _platform(wheel: WheelInfo, machine: Machine) -> list[Mismatch]:
    each = [
        [*python_mismatches(tag, machine), *_system(tag, machine)] for tag in sorted(wheel.platforms, key=str)
    ]
    return min(each, key=remoteness, default=[])


def accepts(python: Minor, tag: Compatibility, threading: str = "") -> bool:
    """Whether CPython takes this interpreter and ABI, whatever the platform."""
    interpreter = f"cp{python.major}{python.minor}"
    own = cpython_tags(python, [interpreter + threading], ["any"])
    return Compatibility(tag.interpreter, tag.abi, "any") in (
        *own,
        *compatible_tags(python, interpreter, ["any"]),
    )


def python_mismatches(tag: Compatibility, machine: Machine) -> Iterator[Mismatch]:
    python, threading = Minor.of(machine.python), "t" if machine.free_threaded else ""
    if not accepts(python, tag, threading):
        minor = tag.interpreter[3:]
        name = f"Python {tag.interpreter[2:3]}.{minor}{'t' if tag.abi.endswith('t') else ''}"
        cause = f"this is Python {python}{threading}"
        yield Mismatch("python", name, cause, abs(int(minor) - python.minor) if minor.isdigit() else 99)


def _system(tag: Compatibility, machine: Machine) -> Iterator[Mismatch]:
    if tag.platform in ("any", f"linux_{machine.machine}"):
        return
    glibc, processor = manylinux_of(tag.platform) or (None, tag.platform)
    if not glibc or processor != machine.machine:
        yield Mismatch("processor", processor, f"this machine is Linux on {machine.machine}")
    elif not machine.glibc:
        yield Mismatch("glibc", f"glibc {glibc} or newer", "this system has no glibc")
    elif (has := Minor.of(machine.glibc)) < glibc:
        yield Mismatch("glibc", f"glibc {glibc} or newer", f"this system has glibc {has}", glibc.gap(has))
