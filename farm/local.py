"""What to build for the machine that wheelfarm runs on."""

from collections.abc import Sequence
from dataclasses import replace

from farm.catalog import Build, Host, Recipe, Selection, catalogue, expand
from farm.combos import Combination, Machine, Minor
from farm.combos.combination import AXES, completed
from farm.errors import Refused


def needs_own_toolchain(machine: Machine) -> bool:
    """A managed toolchain builds against PyTorch's CUDA releases for x86-64, and for their glibc."""
    if not (machine.torch and machine.runtime and machine.glibc and machine.has_release_torch):
        return True
    c = Combination(machine.runtime, Minor.of(machine.torch), Minor.of(machine.python), machine.archs)
    if not (c.torch_build and c.has_managed_toolchain):
        return True
    return machine.machine != "x86_64" or Minor.of(machine.glibc) < c.torch_build.glibc


def on_host(selection: Selection, host: Host) -> Selection:
    """A host toolchain has one torch and Python, so those are the ones chosen."""
    machine = host.machine
    if host.runtime and host.runtime != machine.runtime:  # a recipe that does not link torch
        python = selection.python or (Minor.of(machine.python),)
        return replace(selection, runtime=selection.runtime or (host.runtime,), python=python, host=host)
    return replace(_filled(selection, machine), host=host)


def for_machine(selection: Selection, machine: Machine) -> Selection:
    """One value on every axis left open: the machine's own, or else the fallback combination's."""
    chose_torch = bool(selection.runtime or selection.torch)
    if machine.has_release_torch and not chose_torch:
        selection = _filled(selection, machine)
    selection = replace(selection, archs=selection.archs or ((machine.archs,) if machine.archs else ()))
    fixed = {axis: getattr(selection, axis)[0] for axis in AXES if getattr(selection, axis)}
    found = completed(fixed)
    return replace(selection, **{axis: (getattr(found, axis),) for axis in AXES if axis not in fixed})  # type: ignore[arg-type]


def _filled(selection: Selection, machine: Machine) -> Selection:
    if not machine.torch or not machine.runtime:
        return selection
    return replace(
        selection,
        runtime=selection.runtime or (machine.runtime,),
        torch=selection.torch or (Minor.of(machine.torch),),
        python=selection.python or (Minor.of(machine.python),),
        archs=selection.archs or ((machine.archs,) if machine.archs else ()),
    )


def newest(builds: Sequence[Build]) -> list[Build]:
    """Of one recipe's builds, those of its latest release that can be built, and one for each combination."""
    possible = [build for build in builds if not build.refusal]
    if not possible:
        raise Refused(builds[0].refusal)
    version = max(build.release.version for build in possible)
    whole_last = sorted(possible, key=lambda build: not build.trim)
    return list(
        {build.combination: build for build in whole_last if build.release.version == version}.values()
    )


def quickest(selection: Selection) -> Recipe:
    """The catalogue's recipe that compiles soonest, among those that can be built for the selection."""

    def effort(recipe: Recipe) -> tuple[bool, float]:
        builds = expand(recipe, selection)
        seconds = sum(hint.count * hint.seconds for hint in builds[0].release.cost)
        return all(build.refusal for build in builds), seconds or float("inf")

    return min(catalogue(), key=effort)
