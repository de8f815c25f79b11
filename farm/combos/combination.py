"""What a wheel is built for, why that may be impossible, and the nearest thing that is not."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from farm.combos.arch import KNOWN_ARCHS, Arch, Archs, join_archs, parse_archs
from farm.combos.data import DATA
from farm.combos.facts import CUDAS, TORCH_BUILDS, TorchBuild, builds_of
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
        if (arch.family == "sm") != (runtime.kind == "cuda"):
            maker = "an NVIDIA" if arch.family == "sm" else "an AMD"
            return f"{arch} is {maker} architecture, which {runtime.title} does not compile for."
    if runtime.kind == "rocm":
        return "wheelfarm builds for CUDA only, not for ROCm."
    if runtime.version not in CUDAS:
        return f"{runtime.title} is not a release that wheelfarm knows ({min(CUDAS)} to {max(CUDAS)})."
    return next(filter(None, (_arch_obstacle(runtime, arch) for arch in combination.archs)), None)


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
    torch, builds = combination.torch, builds_of(combination.torch)
    if not builds:
        first, last = min(TORCH_BUILDS)[0], max(TORCH_BUILDS)[0]
        return f"torch {torch} is not a release that wheelfarm knows ({first} to {last})."
    build = combination.torch_build
    if build is None:
        published = ", ".join(str(other.runtime.version) for other in builds)
        return f"torch {torch} has no build for {combination.runtime.title}, only for CUDA {published}."
    if combination.python not in build.pythons:
        span = f"{build.pythons[0]} to {build.pythons[-1]}"
        return f"torch {torch} has no build for Python {combination.python}, only for {span}."
    if combination.archs[0] < build.oldest_gpu:
        return f"torch {torch} for {build.runtime.title} runs on no GPU older than {build.oldest_gpu}."
    return None


def nearest(
    wanted: Combination, works: Callable[[Combination], bool], fixed: Collection[str] = ()
) -> Combination | None:
    """The closest combination that works and leaves the `fixed` axes alone.

    A user changes CUDA most easily, then Python, then torch, and the GPU last.
    """
    singles = sorted(KNOWN_ARCHS, key=lambda arch: abs(arch.number - wanted.archs[0].number))
    for archs in [wanted.archs] if "archs" in fixed else [wanted.archs, *((arch,) for arch in singles)]:
        for other in sorted(_published(archs), key=lambda other: _distance(wanted, other)):
            if all(getattr(other, axis) == getattr(wanted, axis) for axis in fixed) and works(other):
                return other
    return None


def _published(archs: Archs) -> Iterator[Combination]:
    for build in TORCH_BUILDS.values():
        for python in build.pythons:
            yield Combination(build.runtime, build.torch, python, archs)


def _distance(a: Combination, b: Combination) -> tuple[int, ...]:
    def gap(x: Minor, y: Minor) -> int:
        return abs((x.major - y.major) * 20 + x.minor - y.minor)

    torch, python, cuda = (
        gap(a.torch, b.torch),
        gap(a.python, b.python),
        gap(a.runtime.version, b.runtime.version),
    )
    needs_another_index = not (b.torch_build and b.torch_build.is_default)
    return sum(map(bool, (torch, python, cuda))), torch, python, needs_another_index, cuda
