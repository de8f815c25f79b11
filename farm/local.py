"""What to build for the machine that wheelfarm runs on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from packaging.version import Version

from farm.catalog import Build, Host, Recipe, Selection, catalogue, expand
from farm.combos import FALLBACK, Combination, Machine, Minor
from farm.combos.combination import ALL_AXES, AXES, completed
from farm.combos.processors import PROCESSORS
from farm.errors import Refused


def needs_own_toolchain(machine: Machine) -> bool:
    """A managed toolchain builds against PyTorch's CUDA releases, and for their Pythons and glibc."""
    if not (machine.torch and machine.runtime and machine.glibc and machine.has_release_torch):
        return True
    python = machine.python_minor
    combination = Combination(
        machine.runtime, Minor.of(machine.torch), python, machine.archs, machine.machine
    )
    torch_build = combination.torch_build
    if not (torch_build and combination.has_managed_toolchain):
        return True
    return python not in torch_build.all_pythons or Minor.of(machine.glibc) < torch_build.glibc


def read_torch_of(machine: Machine) -> None:
    """If its torch is a release that the facts lack, read that, so that a managed toolchain can serve it."""
    from farm.fetch.torch_releases import learn  # Its HTTP client is slow to import.

    if machine.torch and machine.runtime and machine.has_release_torch:
        learn(Minor.of(machine.torch), machine.runtime, machine.machine)


def on_host(selection: Selection, host: Host) -> Selection:
    """A host toolchain has one processor, torch and Python, so those are the ones chosen."""
    processor = host.machine.machine
    for other in selection.platform:
        if other != processor:
            raise Refused(
                f"This machine's own toolchain builds for {processor}, not for {other}. "
                f"Use --toolchain managed, or build on a machine with that processor."
            )
    python = selection.python or (host.machine.python_minor,)
    selection = replace(selection, host=host, python=python, platform=(processor,))
    # Only a recipe that does not link torch may be compiled with another toolkit than torch's.
    if host.runtime and host.runtime != host.machine.runtime:
        return replace(selection, runtime=selection.runtime or (host.runtime,))
    return _filled_from(host.machine, selection)


def for_machine(selection: Selection, machine: Machine, preferred: Combination = FALLBACK) -> Selection:
    """One value on every axis left open: the machine's own, or else the closest to `preferred` that works."""
    # Whoever names a torch or a CUDA builds for another environment, whose Python is not known either.
    is_for_installed_torch = not (selection.runtime or selection.torch)
    if machine.has_release_torch and is_for_installed_torch:
        selection = _filled_from(machine, selection)
    selection = _with_gpus_of(machine, selection)
    if not selection.platform and machine.machine in PROCESSORS:
        selection = replace(selection, platform=(machine.machine,))

    given = {axis: getattr(selection, axis)[0] for axis in ALL_AXES if getattr(selection, axis)}
    combination = completed(given, preferred)
    rest: dict[str, Any] = {axis: (getattr(combination, axis),) for axis in AXES if axis not in given}
    return replace(selection, **rest)


def _filled_from(machine: Machine, selection: Selection) -> Selection:
    if not machine.torch or not machine.runtime:
        return selection
    return replace(
        _with_gpus_of(machine, selection),
        runtime=selection.runtime or (machine.runtime,),
        torch=selection.torch or (Minor.of(machine.torch),),
        python=selection.python or (machine.python_minor,),
    )


def _with_gpus_of(machine: Machine, selection: Selection) -> Selection:
    if selection.archs or not machine.archs:
        return selection
    return replace(selection, archs=(machine.archs,))


def newest(builds: Sequence[Build]) -> list[Build]:
    """Of one recipe's builds, those of its latest release that can be built, and one for each combination."""
    possible = [build for build in builds if not build.refusal]
    if not possible:
        raise Refused(builds[0].refusal)
    version = max(build.release.version for build in possible)
    by_combination = {}
    # Whole wheels come last, so that each replaces a trimmed one for the same combination.
    for build in sorted(possible, key=lambda build: not build.trim):
        if build.release.version == version:
            by_combination[build.combination] = build
    return list(by_combination.values())


def newest_among_recipes(builds: Sequence[Build]) -> list[Build]:
    """`newest`, where several recipes make one package.

    A release that has been built goes before another recipe's that never has, even if that is newer.
    """
    possible = [build for build in builds if not build.refusal]
    if not possible:
        raise Refused(builds[0].refusal)
    by_recipe: dict[str, list[Build]] = {}
    for build in possible:
        by_recipe.setdefault(build.recipe.name, []).append(build)

    def preference(chosen: list[Build]) -> tuple[bool, bool, Version]:
        release, processor = chosen[0].release, chosen[0].combination.platform
        # A companion is one file of upstream's, so it serves only the processors that the rows name.
        serves = not release.companion or any(processor in row.platform for row in release.matrix)
        return serves, bool(release.proven), release.version

    return max(map(newest, by_recipe.values()), key=preference)


def recipes_making(package: str, recipes: Sequence[Recipe]) -> list[Recipe]:
    """Each with only the releases that make the package, as their own wheel or as a companion."""
    making = []
    for recipe in recipes:
        releases = tuple(
            release
            for release in recipe.release
            if package in (recipe.name, *(companion.pypi for companion in release.companion))
        )
        if releases:
            making.append(recipe.model_copy(update={"release": releases}))
    return making


def quickest(selection: Selection) -> Recipe:
    """The catalogue's recipe that compiles soonest, among those that can be built for the selection."""

    def effort(recipe: Recipe) -> tuple[bool, float]:
        builds = expand(recipe, selection)
        is_refused = all(build.refusal for build in builds)
        seconds = sum(hint.count * hint.seconds for hint in builds[0].release.cost)
        # A recipe without cost hints may take any time.
        return is_refused, seconds or float("inf")

    return min(catalogue(), key=effort)
