"""Fit what `install --build` compiles to the kernel packs of an index, and say what it then costs."""

from dataclasses import dataclass, replace
from pathlib import Path

from farm.catalog import Build, matches
from farm.combos import Arch, Machine, join_archs
from farm.combos.arch import unserved
from farm.compiler.packs.choosing import PackNeeds, PackSource, can_use_packs, choose_packs, wheels_of_release
from farm.compiler.scheduler import costs
from farm.units import duration, size


@dataclass(frozen=True)
class PackBuild:
    build: Build
    cost: str | None = None
    """A sentence on what it takes, if packs have all of its kernels."""
    reasons: tuple[str, ...] = ()
    """Otherwise, why they do not."""


def fit_to_packs(build: Build, machine: Machine, torch_headers: Path | None, source: PackSource) -> PackBuild:
    """The build for architectures that have packs and run on the machine's GPUs, such as sm80 for an sm86."""
    if not can_use_packs(build):
        return PackBuild(build)
    needs = PackNeeds(build, machine.cxx11_abi, torch_headers)
    archs = {_arch_with_a_pack(gpu, needs, source) or gpu for gpu in build.combination.archs}
    needs = _for_archs(needs, archs)
    choice = choose_packs(needs, [source])
    if choice.reasons:
        return PackBuild(needs.build, reasons=tuple(choice.reasons))
    download = sum(offer.pack.size for offer in choice.chosen)
    return PackBuild(needs.build, _describe_cost(needs.build, source, download))


def _arch_with_a_pack(gpu: Arch, needs: PackNeeds, source: PackSource) -> Arch | None:
    """Of those whose code runs on the GPU, the nearest to its own."""
    running: set[Arch] = set()
    for wheel in wheels_of_release(needs.build, source):
        running.update(arch for arch in wheel.archs if not unserved([gpu], [arch], wheel.exact))
    for arch in sorted(running, reverse=True):
        trial = _for_archs(needs, {arch})
        if not trial.build.refusal and not choose_packs(trial, [source]).reasons:
            return arch
    return None


def _for_archs(needs: PackNeeds, archs: set[Arch]) -> PackNeeds:
    combination = replace(needs.build.combination, archs=tuple(sorted(archs)))
    return replace(needs, build=needs.build.moved_to(combination))


def _describe_cost(build: Build, source: PackSource, download: int) -> str:
    release = build.release
    kernels = f"{build.recipe.name} {release.version} for {join_archs(build.combination.archs, ' and ')}"
    text = f"{source.root} has the kernels of {kernels} ({size(download)}), so only the binding is compiled"
    binding_hints = [hint for hint in release.cost if not matches(hint.files, release.torch_free)]
    binding = sum(hint.count * hint.seconds for hint in binding_hints)
    (whole,) = costs.estimates([build])
    # A recipe need not give the cost of its binding apart from that of its kernels.
    if not 0 < binding < whole.cold:
        return f"{text}."
    return f"{text}: about {duration(binding)} of CPU time instead of {duration(whole.cold)}."
