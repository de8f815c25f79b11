"""Does this wheel fit this machine? If not, what rules it out, and by how much?"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.tags import Tag as PlatformTag
from packaging.tags import compatible_tags, cpython_tags

from farm.combos.arch import join_archs, unserved
from farm.combos.facts import CUDAS
from farm.combos.machine import OPEN, Machine
from farm.combos.requirements import allows, torch_requirements
from farm.combos.tag import manylinux_of
from farm.combos.versions import Minor, Runtime
from farm.combos.wheel_info import WheelInfo

AXES = ("processor", "platform", "gpu", "torch", "build", "abi", "runtime", "python", "glibc")
"""From the hardest thing to change about a machine to the easiest.

`platform` is CUDA against ROCm or a CPU, and `runtime` is the version of one of them.
`build` is PyTorch's own build of torch against another's.
"""
_FAR = 99
"""The distance to a Python that has no minor version, such as `py2`."""


@dataclass(frozen=True)
class Mismatch:
    axis: str
    """One of `AXES`."""
    wheel: str
    """What the wheel is for."""
    machine: str
    """What the machine has instead, as a clause."""
    distance: int = 0

    def __str__(self) -> str:
        return f"is for {self.wheel}, but {self.machine}"


def mismatches(wheel: WheelInfo, machine: Machine, extras: Collection[str] = ()) -> list[Mismatch]:
    """Everything that rules the wheel out, the gravest first. Empty if it fits.

    What either side leaves open rules out nothing. `extras` are those to be installed with the wheel.
    The driver is not looked at: a wheel has torch's CUDA, so `old_driver` speaks for all wheels.
    """
    found = [
        *_platform_tag_mismatches(wheel, machine),
        *_torch_mismatches(wheel, machine),
        *runtime_mismatches(wheel, machine),
    ]
    axes = {mismatch.axis for mismatch in found}
    # A wheel for another maker's platform is for other GPUs too, which need not be said.
    if "platform" not in axes:
        found += _gpu_mismatches(wheel, machine)
    # The metadata mostly repeats the name, and each difference is to be told once.
    for mismatch in _metadata_mismatches(wheel, machine, extras):
        if mismatch.axis not in axes:
            found.append(mismatch)
    return sorted(found, key=lambda mismatch: AXES.index(mismatch.axis))


def remoteness(found: list[Mismatch]) -> tuple[int, list[tuple[int, int]]]:
    """Sorts the closest wheel first: the fewest differences, then the easiest to make up."""
    return len(found), [(-AXES.index(mismatch.axis), mismatch.distance) for mismatch in found]


def old_driver(machine: Machine) -> int | None:
    """The least driver that torch's CUDA needs, if the machine's is older."""
    runtime = machine.runtime
    if not machine.driver or not runtime or runtime.kind != "cuda":
        return None
    # With NVIDIA's forward-compatibility package, an old driver serves a new CUDA.
    if machine.torch_sees_gpus:
        return None
    same_major = [cuda for cuda in CUDAS.values() if cuda.version.major == runtime.version.major]
    least = min((cuda.least_driver for cuda in same_major), default=0)
    installed = int(machine.driver.split(".")[0])
    return least if installed < least else None


def abi_name(cxx11: bool) -> str:
    return "the C++11 ABI" if cxx11 else "the old (pre-C++11) C++ ABI"


def _gpu_mismatches(wheel: WheelInfo, machine: Machine) -> Iterator[Mismatch]:
    without_code = unserved(machine.archs, wheel.archs, wheel.exact)
    if wheel.archs and without_code:
        code = "+".join(f"{arch}a" if arch in wheel.exact else str(arch) for arch in wheel.archs)
        cause = f"that code does not run on this machine's {join_archs(without_code, ' and ')}"
        distance = min(abs(arch.number - without_code[0].number) for arch in wheel.archs)
        yield Mismatch("gpu", code, cause, distance)


def _torch_mismatches(wheel: WheelInfo, machine: Machine) -> Iterator[Mismatch]:
    if not wheel.torch or not machine.torch:
        return
    torch = Minor.of(machine.torch)
    if wheel.torch != torch:
        cause = f"this is torch {machine.torch}"
        yield Mismatch("torch", f"torch {wheel.torch}", cause, wheel.torch.gap(torch))
    if wheel.torch_variant:
        if wheel.torch_variant != machine.variant:
            yield Mismatch("build", "one particular build of torch", f"{machine.torch} is another")
    elif machine.runtime and not machine.has_release_version:
        yield from _unofficial_torch_mismatches(wheel, machine)
    else:
        yield from _abi_mismatches(wheel, machine)


def _unofficial_torch_mismatches(wheel: WheelInfo, machine: Machine) -> Iterator[Mismatch]:
    # Another builder's variant may well be for this container's torch. Whoever asks for it knows.
    if wheel.evidence == "foreign" and wheel.trim:
        return
    builder = f"{machine.torch_packager}'s" if machine.torch_packager else "a container's, nightly or source"
    cause = f"torch {machine.torch} is {builder} build, which matches no release's ABI"
    yield Mismatch("build", "PyTorch's release build", cause)


def _abi_mismatches(wheel: WheelInfo, machine: Machine) -> Iterator[Mismatch]:
    # Between two releases the ABI follows from torch and CUDA, so only one that is spelled out adds anything.
    is_implied = machine.has_release_torch or not machine.runtime
    abi = wheel.cxx11_abi if is_implied else wheel.abi
    if abi is not None and machine.cxx11_abi not in (None, abi):
        yield Mismatch("abi", abi_name(abi), f"this torch uses {abi_name(not abi)}")


def runtime_mismatches(wheel: WheelInfo, machine: Machine) -> Iterator[Mismatch]:
    if wheel.runtime:
        needed, title = wheel.runtime, wheel.runtime.title
    elif wheel.cuda_major:
        needed, title = Runtime("cuda", Minor(wheel.cuda_major, 0)), f"CUDA {wheel.cuda_major}"
    else:
        return
    if not machine.torch:
        return
    installed = machine.runtime
    if not installed:
        yield Mismatch("platform", title, f"torch {machine.torch} is a CPU build")
        return
    cause = f"torch {machine.torch} is built for {installed.title}"
    if installed.kind != needed.kind:
        yield Mismatch("platform", title, cause)
    elif installed != needed and installed.version.major != wheel.cuda_major:
        yield Mismatch("runtime", title, cause, needed.version.gap(installed.version))


def _metadata_mismatches(wheel: WheelInfo, machine: Machine, extras: Collection[str]) -> Iterator[Mismatch]:
    for requirement in torch_requirements(wheel.requires_dist) if machine.torch else ():
        specifier = str(requirement.specifier)
        if _applies(requirement, machine, extras) and not allows(specifier, machine.torch or ""):
            yield Mismatch("torch", requirement.name + specifier, f"this is torch {machine.torch}")
    if wheel.requires_python and machine.python != OPEN and not allows(wheel.requires_python, machine.python):
        yield Mismatch("python", f"Python {wheel.requires_python}", f"this is Python {machine.python}")


def _applies(requirement: Requirement, machine: Machine, extras: Collection[str]) -> bool:
    if not requirement.marker:
        return True
    if OPEN in (machine.python, machine.machine):
        return False
    environment = machine.marker_environment
    try:
        return any(requirement.marker.evaluate(environment | {"extra": extra}) for extra in ("", *extras))
    except (ValueError, KeyError):  # A marker can parse and yet mean nothing, as `os_name ~= "posix"`.
        return False


def _platform_tag_mismatches(wheel: WheelInfo, machine: Machine) -> list[Mismatch]:
    """A wheel with several platform tags needs only one to fit, so its closest one speaks for it."""
    by_tag = []
    for tag in sorted(wheel.platforms, key=str):
        by_tag.append([*python_mismatches(tag, machine), *_system_mismatches(tag, machine)])
    return min(by_tag, key=remoteness, default=[])


@lru_cache(maxsize=4096)  # packaging lists every tag that a Python takes, which is slow.
def accepts(python: Minor, tag: PlatformTag, threading: str = "") -> bool:
    """Whether CPython takes this interpreter and ABI, whatever the platform. `threading` is `t` or empty."""
    interpreter = f"cp{python.major}{python.minor}"
    accepted = [
        *cpython_tags(python, [interpreter + threading], ["any"]),
        *compatible_tags(python, interpreter, ["any"]),
    ]
    return PlatformTag(tag.interpreter, tag.abi, "any") in accepted


def python_mismatches(tag: PlatformTag, machine: Machine) -> Iterator[Mismatch]:
    if machine.python == OPEN:
        return
    python = Minor.of(machine.python)
    threading = "t" if machine.free_threaded else ""
    if accepts(python, tag, threading):
        return
    major, minor = tag.interpreter[2:3], tag.interpreter[3:]
    wheel_threading = "t" if tag.abi.endswith("t") else ""
    distance = abs(int(minor) - python.minor) if minor.isdigit() else _FAR
    cause = f"this is Python {python}{threading}"
    yield Mismatch("python", f"Python {major}.{minor}{wheel_threading}", cause, distance)


def _system_mismatches(tag: PlatformTag, machine: Machine) -> Iterator[Mismatch]:
    processor = machine.machine
    if processor == OPEN or tag.platform in ("any", f"linux_{processor}"):
        return
    glibc, wheel_processor = manylinux_of(tag.platform) or (None, tag.platform)
    if not glibc or wheel_processor != processor:
        yield Mismatch("processor", wheel_processor, f"this machine is Linux on {processor}")
    elif machine.glibc is None:
        yield Mismatch("glibc", f"glibc {glibc} or newer", "this system has no glibc")
    elif machine.glibc != OPEN:
        installed = Minor.of(machine.glibc)
        if installed < glibc:
            cause = f"this system has glibc {installed}"
            yield Mismatch("glibc", f"glibc {glibc} or newer", cause, glibc.gap(installed))
