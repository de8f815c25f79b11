"""Which published packs serve a build, judged by their summaries. Nothing is downloaded here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from farm.catalog import Build
from farm.combos import Arch, Minor, join_archs
from farm.combos.wheel_info import WheelInfo
from farm.hashing import file_digest
from farm.store import packs
from farm.store.packs import KernelPack

_MAX_LOOKUPS = 100
"""For one architecture. Each wheel's summary costs a request."""
_MAX_REASONS = 3


class PackSource(Protocol):
    """An index, or a store."""

    root: str
    """Its address without credentials, for messages and records."""

    def wheels(self, name: str) -> list[WheelInfo]:
        """Those that it lists for a package."""

    def pack_of(self, wheel: WheelInfo) -> KernelPack | str:
        """The pack that the wheel offers, or why it offers none."""

    def download(self, wheel: WheelInfo, pack: KernelPack, to: Path) -> bool:
        """False if the file is not there. The caller checks its hash."""


@dataclass(frozen=True)
class OfferedPack:
    source: PackSource
    wheel: WheelInfo
    pack: KernelPack

    def __str__(self) -> str:
        return f"the kernel pack of {self.wheel.filename} from {self.source.root}"


@dataclass(frozen=True)
class PackNeeds:
    """A build, with what the torch that it is for decides."""

    build: Build
    cxx11_abi: bool | None
    torch_headers: Path | None
    """The folder that holds them. None for a machine that is known only by its facts."""

    @property
    def cuda(self) -> Minor:
        return self.build.combination.runtime.version

    def sizes(self, trim: tuple[int, ...]) -> set[int]:
        """The kernel sizes that a trim keeps. A release that cannot be trimmed has one, which is 0."""
        offered = self.build.release.trim
        return set(trim or (offered.sizes if offered else [0]))


@dataclass
class PackChoice:
    chosen: list[OfferedPack] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """Sentences on why some kernels must be compiled. Empty if the chosen packs have them all."""


def can_use_packs(build: Build) -> bool:
    return bool(build.release.torch_free) and build.combination.runtime.kind == "cuda"


def choose_packs(needs: PackNeeds, sources: Sequence[PackSource]) -> PackChoice:
    """For each architecture the best pack that applies, or several if they are trimmed."""
    choice = PackChoice()
    for arch in needs.build.combination.archs:
        missing = needs.sizes(needs.build.trim)
        for offer in choice.chosen:
            if str(arch) in offer.pack.archs:
                missing -= needs.sizes(offer.pack.trim)
        reasons: dict[str, str] = {}
        for source in sources:
            if missing:
                missing = _add_packs(choice, needs, source, arch, missing, reasons)
        if missing:
            choice.reasons += list(reasons.values())[:_MAX_REASONS]
    choice.reasons = list(dict.fromkeys(choice.reasons))
    return choice


def _add_packs(
    choice: PackChoice,
    needs: PackNeeds,
    source: PackSource,
    arch: Arch,
    missing: set[int],
    reasons: dict[str, str],
) -> set[int]:
    """Gives the sizes that are still missing. `reasons` gets one sentence for each distinct obstacle."""
    of_release = wheels_of_release(needs.build, source)
    wheels = [wheel for wheel in of_release if arch in wheel.archs]
    if not wheels:
        reasons[source.root] = _describe_no_wheel(needs.build, source, arch, of_release)
    # What a wheel's name rules out needs no request, and is said only if no wheel came closer.
    possible = [wheel for wheel in wheels if not _obstacle_in_name(wheel, needs)]
    for wheel in sorted(possible or wheels, key=lambda wheel: _preference(wheel, needs))[:_MAX_LOOKUPS]:
        found = _obstacle_in_name(wheel, needs) or source.pack_of(wheel)
        if isinstance(found, KernelPack):
            obstacle = next(_obstacles(found, needs, arch), None)
            if not obstacle and missing & needs.sizes(found.trim):
                choice.chosen.append(OfferedPack(source, wheel, found))
                missing = missing - needs.sizes(found.trim)
            if not missing:
                break
            found = obstacle or f"it has only the sizes {', '.join(map(str, found.trim))}"
        reasons.setdefault(found, f"The kernels of {wheel.filename} do not serve this build: {found}.")
    return missing


def wheels_of_release(build: Build, source: PackSource) -> list[WheelInfo]:
    wheels = source.wheels(build.recipe.name)
    return [wheel for wheel in wheels if wheel.is_ours and wheel.release == build.release.version]


def _describe_no_wheel(build: Build, source: PackSource, arch: Arch, of_release: list[WheelInfo]) -> str:
    text = f"{source.root} has no kernel pack of {build.recipe.name} {build.release.version}"
    if archs := sorted({other for wheel in of_release for other in wheel.archs}):
        return f"{text} for {arch}. Its wheels are for {join_archs(tuple(archs), ', ')}."
    return f"{text}, since it has no wheel of that release."


def _preference(wheel: WheelInfo, needs: PackNeeds) -> tuple[object, ...]:
    """A sort key that is lowest for the wheel whose pack most likely serves, and is the best if it does."""
    build = needs.build
    return (
        # Another revision may have another patch.
        wheel.revision != build.release.revision,
        -wheel.revision,
        # A trimmed build needs only a trimmed pack, which is the smaller download.
        bool(wheel.trim) != bool(build.trim),
        wheel.evidence != "gpu-tested",
        wheel.runtime.version.gap(needs.cuda) if wheel.runtime else 0,
        len(set(wheel.archs) - set(build.combination.archs)),
        # The nearest torch most likely has the same headers.
        wheel.torch.gap(build.combination.torch) if wheel.torch else 0,
        wheel.filename,
    )


def _obstacle_in_name(wheel: WheelInfo, needs: PackNeeds) -> str | None:
    if wheel.yanked:
        return "it was yanked"
    obstacle = _cuda_obstacle(wheel.runtime.version, needs.cuda) if wheel.runtime else None
    return obstacle or _processor_obstacle(wheel.processors, needs)


def _obstacles(pack: KernelPack, needs: PackNeeds, arch: Arch) -> Iterator[str]:
    if pack.format > packs.FORMAT:
        yield f"its pack is of format {pack.format}, which needs a newer wheelfarm"
    if obstacle := _cuda_obstacle(Minor.of(pack.cuda), needs.cuda):
        yield obstacle
    if (limit := pack.cuda_limit) and needs.cuda > Minor.of(limit.newest):
        yield f"they serve no CUDA after {limit.newest}, since {limit.reason}, and this is CUDA {needs.cuda}"
    if obstacle := _processor_obstacle({pack.processor}, needs):
        yield obstacle
    if Minor.of(pack.glibc) > needs.build.wheel.glibc:
        yield f"they need glibc {pack.glibc}, and this wheel is for glibc {needs.build.wheel.glibc}"
    if needs.cxx11_abi not in (None, pack.cxx11_abi):
        yield f"they have the {_abi_name(pack.cxx11_abi)} ABI, and this torch has the other"
    if str(arch) not in pack.archs:
        yield f"its pack has none for {arch}"
    if needs.torch_headers:
        for name, sha256 in sorted(pack.torch_headers.items()):
            header = needs.torch_headers / name
            if not header.is_file() or file_digest(header) != sha256:
                yield f"they read torch's {name}, which differs in this torch"


def _cuda_obstacle(compiled_with: Minor, wanted: Minor) -> str | None:
    """CUDA's runtime loads the objects of its own major, up to its own minor."""
    if compiled_with.major == wanted.major and compiled_with <= wanted:
        return None
    serves = f"CUDA {compiled_with} and later minors of {compiled_with.major}"
    return f"they serve {serves}, and this is CUDA {wanted}"


def _processor_obstacle(processors: set[str], needs: PackNeeds) -> str | None:
    wanted = needs.build.wheel.machine
    if wanted in processors:
        return None
    return f"they are for {' and '.join(sorted(processors))}, and this wheel is for {wanted}"


def _abi_name(is_cxx11: bool) -> str:
    return "C++11" if is_cxx11 else "pre-C++11"
