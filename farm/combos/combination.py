"""What a wheel is built for, why that may be impossible, and the closest thing that is not."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from farm.combos.arch import KNOWN_ARCHS, Arch, Archs, join_archs, parse_archs
from farm.combos.data import DATA
from farm.combos.facts import (
    CUDAS,
    FIRST_ROCM,
    WHY_UNREAD,
    Cuda,
    TorchBuild,
    assumed_cuda,
    cuda_release,
    find_build,
    published_for,
    pythons_of,
)
from farm.combos.machine import Machine
from farm.combos.processors import DEFAULT_PROCESSOR
from farm.combos.versions import Minor, Runtime

AXES = ("runtime", "torch", "python", "archs")
"""Those on which the search for the nearest combination may move. It never changes the processor."""
ALL_AXES = ("platform", *AXES)


@dataclass(frozen=True, order=True)
class Combination:
    runtime: Runtime
    torch: Minor
    python: Minor
    archs: Archs
    platform: str = DEFAULT_PROCESSOR
    """The processor, `x86_64` or `aarch64`."""

    @property
    def torch_build(self) -> TorchBuild | None:
        return find_build(self.torch, self.runtime, self.platform)

    @property
    def has_managed_toolchain(self) -> bool:
        return self.torch_build is not None and assumed_cuda(self.runtime.version).is_managed

    def as_machine(self, processor: str | None = None) -> Machine:
        """The machine that has exactly these versions and GPUs, and this processor unless one is given."""
        return Machine.described(
            runtime=self.runtime,
            torch=self.torch,
            python=self.python,
            gpus=self.archs,
            processor=self.platform if processor is None else processor,
        )

    def option(self, axis: str) -> str:
        """The command-line option that chooses this combination's value on one axis."""
        if axis == "runtime":
            return f"--{self.runtime.kind} {self.runtime.version}"
        if axis == "archs":
            return f"--arch {join_archs(self.archs, '+')}"
        return f"--{axis} {getattr(self, axis)}"

    @property
    def options(self) -> str:
        axes = AXES if self.platform == DEFAULT_PROCESSOR else (*AXES, "platform")
        return " ".join(map(self.option, axes))


FALLBACK = Combination(
    Runtime.cuda(DATA["fallback"]["cuda"]),
    Minor.of(DATA["fallback"]["torch"]),
    Minor.of(DATA["fallback"]["python"]),
    parse_archs(DATA["fallback"]["arch"]),
)
"""What is built where neither the user nor the machine decides."""
_FALLBACK_AMD_GPU = "MI300X"


def compiler_obstacle(combination: Combination) -> str | None:
    """Why no compiler makes this code, whichever torch it is for."""
    runtime = combination.runtime
    for arch in combination.archs:
        if arch.kind != runtime.kind:
            maker = "an NVIDIA" if arch.family == "sm" else "an AMD"
            return f"{arch} is {maker} architecture, which {runtime.title} does not compile for."
    if runtime.kind == "rocm":
        for arch in combination.archs:
            if arch in FIRST_ROCM and FIRST_ROCM[arch] > runtime.version:
                return f"{arch} needs ROCm {FIRST_ROCM[arch]} or newer, not {runtime.title}."
        return None
    cuda = cuda_release(runtime.version)
    if not cuda:
        return f"{runtime.title} is not a release that wheelfarm knows ({min(CUDAS)} to {max(CUDAS)})."
    torch_build = combination.torch_build
    for arch in combination.archs:
        # A new torch may come with a new GPU. If it has code for that, its CUDA compiles for it.
        if torch_build and arch in torch_build.gpus:
            continue
        if obstacle := _arch_obstacle(cuda, arch):
            return obstacle
    return None


@cache
def _arch_obstacle(cuda: Cuda, arch: Arch) -> str | None:
    runtime = Runtime("cuda", cuda.version)
    if arch not in KNOWN_ARCHS:
        return f"No GPU that wheelfarm knows has the architecture {arch}."
    if arch < cuda.oldest:
        return f"{runtime.title} has no code generator for GPUs older than {cuda.oldest}."
    if not cuda.compiles_for(arch):
        first = min(version for version, other in CUDAS.items() if other.compiles_for(arch))
        return f"{arch} needs CUDA {first} or newer; {runtime.title} has no code generator for it."
    return None


def torch_obstacle(combination: Combination) -> str | None:
    """Why PyTorch publishes no build that serves this combination."""
    torch, runtime, build = combination.torch, combination.runtime, combination.torch_build
    pythons = pythons_of(torch, runtime, combination.platform)
    if not pythons:
        return _why_unpublished(combination)
    if combination.python not in pythons:
        return _why_not_for_python(combination, pythons)
    if build and combination.archs[0] < build.oldest_gpu:
        title = f"torch {torch} for {runtime.title}{_on(combination.platform)}"
        return f"{title} runs on no GPU older than {build.oldest_gpu}."
    return None


def _on(platform: str) -> str:
    """The usual processor goes without saying."""
    return "" if platform == DEFAULT_PROCESSOR else f" on {platform}"


def _why_unpublished(combination: Combination) -> str:
    torch, runtime, platform = combination.torch, combination.runtime, combination.platform
    same_kind = [(release, other) for release, other in published_for(platform) if other.kind == runtime.kind]
    releases = [release for release, _ in same_kind]
    versions = [str(other.version) for release, other in same_kind if release == torch]
    if not releases:
        cause = f"wheelfarm knows no build of torch for {runtime.title}{_on(platform)}."
    elif versions:
        # If an index was asked in vain, the build may still exist.
        lacks = "was not found" if torch in WHY_UNREAD else "has no build"
        cause = f"torch {torch} {lacks} for {runtime.title}{_on(platform)}, only for {', '.join(versions)}."
    elif platform != DEFAULT_PROCESSOR and torch < min(releases):
        cause = f"wheelfarm knows no CUDA build for {platform} before torch {min(releases)}."
    else:
        cause = f"torch {torch} is not a release that wheelfarm knows ({min(releases)} to {max(releases)})."
    return f"{cause} {WHY_UNREAD[torch]}" if torch in WHY_UNREAD else cause


def _why_not_for_python(combination: Combination, pythons: tuple[Minor, ...]) -> str:
    regular = [python for python in pythons if not python.free_threaded]
    free_threaded = [str(python) for python in pythons if python.free_threaded]
    offered = [f"{regular[0]} to {regular[-1]}"] if regular else []
    if combination.python.free_threaded or not regular:
        offered += free_threaded
    torch, python = combination.torch, combination.python
    return f"torch {torch} has no build for Python {python}, only for {', '.join(offered)}."


def nearest(
    wanted: Combination, works: Callable[[Combination], bool], fixed: Collection[str] = ()
) -> Combination | None:
    """The closest combination that works and leaves the `fixed` axes alone.

    A user changes CUDA most easily, then Python, then torch, and the GPU last.
    """
    published = sorted(_published_like(wanted, fixed), key=lambda other: distance(wanted, other))
    arch_choices = [wanted.archs]
    if "archs" not in fixed:
        arch_choices += [(arch,) for arch in _archs_by_closeness(wanted.archs[0])]
    for archs in arch_choices:
        for other in published:
            if other.runtime.kind != archs[0].kind:
                continue
            candidate = replace(other, archs=archs)
            if works(candidate):
                return candidate
    return None


def _published_like(wanted: Combination, fixed: Collection[str]) -> Iterator[Combination]:
    """PyTorch's builds that agree with `wanted` on the fixed axes, each with its GPUs."""
    for torch, runtime in published_for(wanted.platform):
        if "torch" in fixed and torch != wanted.torch:
            continue
        if "runtime" in fixed and runtime != wanted.runtime:
            continue
        for python in pythons_of(torch, runtime, wanted.platform):
            # Few packages have wheels for a free-threaded Python, so nobody is sent to one.
            if python.free_threaded and not wanted.python.free_threaded:
                continue
            if "python" not in fixed or python == wanted.python:
                yield replace(wanted, runtime=runtime, torch=torch, python=python)


def _archs_by_closeness(wanted: Arch) -> list[Arch]:
    def key(arch: Arch) -> tuple[bool, bool, int]:
        is_other_maker = arch.family != wanted.family
        # Another maker's numbers say nothing of closeness, so the fallback's GPU leads those.
        is_unusual = is_other_maker and arch not in FALLBACK.archs
        return is_other_maker, is_unusual, abs(arch.number - wanted.number)

    return sorted(KNOWN_ARCHS, key=key)


def completed(given: Mapping[str, Any], preferred: Combination = FALLBACK) -> Combination:
    """The axes that are not given get the preferred values, or the closest that work."""
    wanted = replace(preferred, **given)
    if wanted.runtime.kind == "rocm" and "archs" not in given:
        wanted = replace(wanted, archs=parse_archs(_FALLBACK_AMD_GPU))
    return nearest(wanted, _is_possible, fixed=given) or wanted


def _is_possible(combination: Combination) -> bool:
    return not (compiler_obstacle(combination) or torch_obstacle(combination))


def distance(a: Combination, b: Combination) -> tuple[int, ...]:
    """A sort key for how far `b` is from `a`: how many versions differ, then the hardest to change first."""
    torch_gap = a.torch.gap(b.torch)
    # 3.14 is nearer to 3.14t than 3.15t is.
    python_gap = 2 * a.python.gap(b.python) + (a.python.free_threaded != b.python.free_threaded)
    runtime_gap = a.runtime.version.gap(b.runtime.version)
    changes = sum(gap > 0 for gap in (torch_gap, python_gap, runtime_gap))
    needs_another_index = not (b.torch_build and b.torch_build.is_default)
    return changes, torch_gap, python_gap, needs_another_index, runtime_gap
