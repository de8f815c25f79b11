"""What passes through Temporal. It is small, and holds no file and no credential."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

WORKFLOWS = "wheelfarm"
COMPILING = "wheelfarm-compile"
MAX_REASON = 3000


def gpu_queue(arch: object) -> str:
    return f"wheelfarm-gpu-{arch}"


@dataclass(frozen=True)
class BuildOrder:
    """One wheel to build."""

    filename: str
    family: str
    """The same for all wheels that share their kernels."""
    recipe: str
    """The hash of the recipe's folder, which is in the store."""
    runtime: str
    torch: str
    archs: list[str]
    """For GPU checks, `sm100a` says that no later GPU will do."""
    trim: list[int]
    stand_in: bool
    has_gpu_checks: bool
    patience: int
    """Seconds of silence after which a worker counts as dead."""


@dataclass(frozen=True)
class Task:
    order: BuildOrder
    step: str
    """`survey`, `shard`, `build` or `gpu`."""
    title: str
    files: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class BuildFailure:
    reason: str
    log: str | None = None
    """Its hash in the store."""
    is_shared: bool = False
    """Whether it holds for every wheel of the family."""
    recipe: str = ""
    """The hash of the recipe that failed, where it comes from the kernels of a family."""


def for_gpu_checks(order: BuildOrder, targets: Collection[str]) -> BuildOrder:
    """`targets` are those that the gate found in the wheel."""
    archs = [f"{arch}a" if f"{arch}a" in targets else arch for arch in order.archs]
    return replace(order, archs=archs)
