"""The build that would serve an environment for which no wheel fits."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from farm import local
from farm.catalog import Build, Host, Recipe, Selection, catalogue_names, expand, find_recipe
from farm.client.index import Offer
from farm.client.shelf import no_gpu
from farm.client.versions import within
from farm.client.wants import Variants, Want
from farm.combos import TORCH_BUILDS, Machine, Minor
from farm.errors import Refused


def needs_own_toolchain(machine: Machine) -> bool:
    """A managed toolchain builds against PyTorch's x86-64 releases, for their glibc."""
    build = (
        TORCH_BUILDS.get((Minor.of(machine.torch), machine.runtime))
        if machine.torch and machine.runtime
        else None
    )
    runs_here = build and machine.machine == "x86_64" and build.glibc <= Minor.of(machine.glibc or "0.0")
    return not (runs_here and machine.has_release_torch)


def host_of(python: Path, machine: Machine) -> Host:
    from farm.toolchain.host import describe

    try:
        return describe(python)
    except Refused as refusal:
        if not needs_own_toolchain(machine):
            raise
        cause = str(refusal).replace(", or leave --toolchain host out", "")
        raise Refused(
            f"Only this machine's own compilers can build for torch {machine.torch}.\n{cause}"
        ) from None


def build_for(want: Want, machine: Machine, variants: Variants, host: Host | None) -> Build:
    """Raises `Refused` if there can be none."""
    recipe = _recipe(want)
    if not machine.archs:
        raise no_gpu()
    if not machine.glibc:
        raise Refused("wheelfarm builds manylinux wheels, which need glibc.")
    assert machine.torch and machine.runtime
    axes = (machine.runtime,), (Minor.of(machine.torch),), (Minor.of(machine.python),), (machine.archs,)
    selection = Selection(*axes, trim=_trim(recipe, variants), host=host)
    builds = expand(recipe, selection)
    # A row's own trim is no part of what was asked for.
    builds = [replace(build, trim=selection.trim) for build in builds]
    if all(build.refusal for build in builds):
        raise Refused(builds[0].obstacle or builds[0].refusal)
    return local.newest(builds)[0]


def build_prospect(want: Want, machine: Machine) -> str | None:
    """Why `--build` would be refused, as far as can be told without looking at the compilers."""
    try:
        build_for(want, machine, Variants(), Host(machine, 0) if needs_own_toolchain(machine) else None)
    except Refused as refusal:
        return str(refusal) if machine.archs else None
    return None


def as_offer(build: Build) -> Offer:
    """Stands for a wheel in a dry run."""
    release = build.release
    return Offer(
        filename=build.filename, sha256="0" * 64, size=0, evidence="to be built", modules=release.modules
    )


def _recipe(want: Want) -> Recipe:
    if not want.recipe and want.name not in catalogue_names():
        raise Refused(
            f"The catalogue has no recipe for {want.name}. Give a recipe's folder in place of the name."
        )
    recipe = want.recipe or find_recipe(want.name)
    public = [re.sub(r"\+.*", "", str(clause)) for clause in want.requirement.specifier]
    releases = [each for each in recipe.release if within(str(each.version), SpecifierSet(",".join(public)))]
    releases = [each for each in releases if want.module in each.modules] or releases
    if not releases:
        known = ", ".join(str(each.version) for each in recipe.release)
        raise Refused(f"The recipe of {want.name} has no such release, only {known}.")
    return recipe.model_copy(update={"release": tuple(releases)})


def _trim(recipe: Recipe, variants: Variants) -> tuple[int, ...]:
    names = {release.trim.name for release in recipe.release if release.trim}
    asked = (trim for trim in sorted(variants.trims) if trim.rstrip("0123456789x") in names)
    return tuple(sorted(map(int, re.findall(r"\d{1,9}", next(asked, "")))))
