"""What a wheel is built for, why that may be impossible, and the closest thing that is not."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from farm.combos.arch import KNOWN_ARCHS, Arch, Archs, join_archs, parse_archs
from farm.combos.data import DATA
from farm.combos.facts import CUDAS, FIRST_ROCM, PUBLISHED, TORCH_BUILDS, TorchBuild
from farm.combos.machine import DEFAULT_PROCESSOR, Machine
from farm.combos.versions import Minor, Runtime

AXES = ("runtime", "torch", "python", "archs")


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
        return TORCH_BUILDS.get((self.torch, self.runtime))

    @property
    def has_managed_toolchain(self) -> bool:
        return self.torch_build is not None and CUDAS[self.runtime.version].is_managed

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
    if runtime.version not in CUDAS:
        return f"{runtime.title} is not a release that wheelfarm knows ({min(CUDAS)} to {max(CUDAS)})."
    for arch in combination.archs:
        if obstacle := _arch_obstacle(runtime, arch):
            return obstacle
    return None


@cache
def _arch_obstacle(runtime: Runtime, arch: Arch) -> str | None:
    cuda = CUDAS[runtime.version]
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
    pythons = PUBLISHED.get((torch, runtime))
    if not pythons:
        return _why_unpublished(torch, runtime)
    if combination.python not in pythons:
        span = f"{pythons[0]} to {pythons[-1]}"
        return f"torch {torch} has no build for Python {combination.python}, only for {span}."
    if build and combination.archs[0] < build.oldest_gpu:
        return f"torch {torch} for {runtime.title} runs on no GPU older than {build.oldest_gpu}."
    return None


def _why_unpublished(torch: Minor, runtime: Runtime) -> str:
    same_kind = [(release, other) for release, other in PUBLISHED if other.kind == runtime.kind]
    versions = [str(other.version) for release, other in same_kind if release == torch]
    if versions:
        return f"torch {torch} has no build for {runtime.title}, only for {', '.join(versions)}."
    releases = [release for release, _ in same_kind]
    return f"torch {torch} is not a release that wheelfarm knows ({min(releases)} to {max(releases)})."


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
    for (torch, runtime), pythons in PUBLISHED.items():
        if "torch" in fixed and torch != wanted.torch:
            continue
        if "runtime" in fixed and runtime != wanted.runtime:
            continue
        for python in pythons:
            if "python" not in fixed or python == wanted.python:
                yield replace(wanted, runtime=runtime, torch=torch, python=python)


def _archs_by_closeness(wanted: Arch) -> list[Arch]:
    def key(arch: Arch) -> tuple[bool, bool, int]:
        is_other_maker = arch.family != wanted.family
        # Another maker's numbers say nothing of closeness, so the fallback's GPU leads those.
        is_unusual = is_other_maker and arch not in FALLBACK.archs
        return is_other_maker, is_unusual, abs(arch.number - wanted.number)

    return sorted(KNOWN_ARCHS, key=key)


def completed(given: Mapping[str, Any]) -> Combination:
    """The axes that are not given get the fallback's values, or the closest that work."""
    wanted = replace(FALLBACK, **given)
    if wanted.runtime.kind == "rocm" and "archs" not in given:
        wanted = replace(wanted, archs=parse_archs(_FALLBACK_AMD_GPU))
    return nearest(wanted, _is_possible, fixed=given) or wanted


def _is_possible(combination: Combination) -> bool:
    return not (compiler_obstacle(combination) or torch_obstacle(combination))


def distance(a: Combination, b: Combination) -> tuple[int, ...]:
    """A sort key for how far `b` is from `a`: how many versions differ, then the hardest to change first."""
    torch_gap = a.torch.gap(b.torch)
    python_gap = a.python.gap(b.python)
    runtime_gap = a.runtime.version.gap(b.runtime.version)
    changes = sum(gap > 0 for gap in (torch_gap, python_gap, runtime_gap))
    needs_another_index = not (b.torch_build and b.torch_build.is_default)
    return changes, torch_gap, python_gap, needs_another_index, runtime_gap
