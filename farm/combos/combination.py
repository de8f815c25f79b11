"""What a wheel is built for, why that may be impossible, and the nearest thing that is not."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from farm.combos.arch import KNOWN_ARCHS, Arch, Archs, join_archs, parse_archs
from farm.combos.data import DATA
from farm.combos.facts import CUDAS, FIRST_ROCM, PUBLISHED, TORCH_BUILDS, TorchBuild
from farm.combos.versions import Minor, Runtime

AXES = ("runtime", "torch", "python", "archs")


@dataclass(frozen=True, order=True)
class Combination:
    runtime: Runtime
    torch: Minor
    python: Minor
    archs: Archs

    @property
    def torch_build(self) -> TorchBuild | None:
        return TORCH_BUILDS.get((self.torch, self.runtime))

    @property
    def has_managed_toolchain(self) -> bool:
        return self.torch_build is not None and CUDAS[self.runtime.version].is_managed

    def option(self, axis: str) -> str:
        """The command-line option that chooses this combination's value on one axis."""
        if axis == "runtime":
            return f"--{self.runtime.kind} {self.runtime.version}"
        return (
            f"--arch {join_archs(self.archs, '+')}" if axis == "archs" else f"--{axis} {getattr(self, axis)}"
        )

    @property
    def options(self) -> str:
        return " ".join(map(self.option, AXES))


FALLBACK = Combination(
    Runtime.cuda(DATA["fallback"]["cuda"]),
    Minor.of(DATA["fallback"]["torch"]),
    Minor.of(DATA["fallback"]["python"]),
    parse_archs(DATA["fallback"]["arch"]),
)


def compiler_obstacle(combination: Combination) -> str | None:
    """Why no compiler makes this code, whichever torch it is for."""
    runtime = combination.runtime
    for arch in combination.archs:
        if arch.kind != runtime.kind:
            maker = "an NVIDIA" if arch.family == "sm" else "an AMD"
            return f"{arch} is {maker} architecture, which {runtime.title} does not compile for."
    if runtime.kind == "rocm":
        late = [arch for arch in combination.archs if FIRST_ROCM.get(arch, runtime.version) > runtime.version]
        return f"{late[0]} needs ROCm {FIRST_ROCM[late[0]]} or newer, not {runtime.title}." if late else None
    if runtime.version not in CUDAS:
        return f"{runtime.title} is not a release that wheelfarm knows ({min(CUDAS)} to {max(CUDAS)})."
    return next(filter(None, (_arch_obstacle(runtime, arch) for arch in combination.archs)), None)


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
    if not (pythons := PUBLISHED.get((torch, runtime))):
        pairs = [pair for pair in PUBLISHED if pair[1].kind == runtime.kind]
        if published := ", ".join(str(other.version) for release, other in pairs if release == torch):
            return f"torch {torch} has no build for {runtime.title}, only for {published}."
        return f"torch {torch} is not a release that wheelfarm knows ({min(pairs)[0]} to {max(pairs)[0]})."
    if combination.python not in pythons:
        span = f"{pythons[0]} to {pythons[-1]}"
        return f"torch {torch} has no build for Python {combination.python}, only for {span}."
    if build and combination.archs[0] < build.oldest_gpu:
        return f"torch {torch} for {runtime.title} runs on no GPU older than {build.oldest_gpu}."
    return None


def nearest(
    wanted: Combination, works: Callable[[Combination], bool], fixed: Collection[str] = ()
) -> Combination | None:
    """The closest combination that works and leaves the `fixed` axes alone.

    A user changes CUDA most easily, then Python, then torch, and the GPU last.
    """
    kept = {axis: getattr(wanted, axis) for axis in fixed}
    others = [
        Combination(runtime, torch, python, wanted.archs)
        for (torch, runtime), pythons in PUBLISHED.items()
        if kept.get("torch", torch) == torch and kept.get("runtime", runtime) == runtime
        for python in pythons
        if kept.get("python", python) == python
    ]
    others.sort(key=lambda other: distance(wanted, other))
    own = wanted.archs[0]
    singles = sorted(KNOWN_ARCHS, key=lambda arch: abs(arch.number - own.number))
    # Another maker's GPUs are all equally far.
    singles.sort(key=lambda arch: (arch.family != own.family) * (1 + (arch not in FALLBACK.archs)))
    for archs in [wanted.archs] if "archs" in fixed else [wanted.archs, *((arch,) for arch in singles)]:
        candidates = (replace(other, archs=archs) for other in others if other.runtime.kind == archs[0].kind)
        if found := next(filter(works, candidates), None):
            return found
    return None


def completed(given: Mapping[str, Any]) -> Combination:
    """The axes that are not given get the fallback's values, or the nearest that work."""
    wanted = replace(FALLBACK, **given)
    if wanted.runtime.kind == "rocm" and "archs" not in given:
        wanted = replace(wanted, archs=parse_archs("MI300X"))
    return nearest(wanted, lambda c: not (compiler_obstacle(c) or torch_obstacle(c)), given) or wanted


def distance(a: Combination, b: Combination) -> tuple[int, ...]:
    torch, python, cuda = (
        a.torch.gap(b.torch),
        a.python.gap(b.python),
        a.runtime.version.gap(b.runtime.version),
    )
    needs_another_index = not (b.torch_build and b.torch_build.is_default)
    return sum(map(bool, (torch, python, cuda))), torch, python, needs_another_index, cuda
