"""The build that would serve an environment for which no wheel fits."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from farm import local
from farm.catalog import Build, Host, Recipe, Release, Selection, catalogue, expand
from farm.combos import Machine, Minor
from farm.doctor.versions import within
from farm.errors import Refused
from farm.install.finder import no_gpu
from farm.install.index import Candidate
from farm.install.request import InstallRequest, Variants
from farm.store import Store


def choose(
    want: InstallRequest, python: Path, machine: Machine, variants: Variants, toolchain: str | None
) -> Build:
    """With the toolchain that was asked for, or else the managed one where it can serve."""
    own = local.needs_own_toolchain(machine)
    if own and toolchain == "managed":
        raise Refused(f"No managed toolchain has this torch, {machine.torch}. Leave --toolchain out.")
    host = host_of(python, machine) if own or toolchain == "host" else None
    try:
        return build_for(want, machine, variants, host)
    except Refused as refusal:
        raise Refused(f"{want.name} cannot be built for this environment.\n{refusal}") from None


def promised(build: Build) -> list[Candidate]:
    """What a dry run shows in place of the wheels."""
    return [
        Candidate(
            filename=name, sha256="0" * 64, size=0, evidence="to be built", modules=build.release.modules
        )
        for name in build.filenames
    ]


def offers(build: Build, store: Store) -> list[Candidate]:
    entries = [entry for entry in store.ledger().entries() if entry.filename in build.filenames]
    if reason := next(filter(None, (entry.yanked for entry in entries)), None):
        raise Refused(f"{build.filename} was withdrawn from {store.location}: {reason}\nRaise its revision.")
    return [Candidate.model_validate(entry, from_attributes=True) for entry in entries]


def host_of(python: Path, machine: Machine) -> Host:
    from farm.toolchain.host import describe
    from farm.toolchain.host_compilers import INSTEAD

    try:
        return describe(python)
    except Refused as refusal:
        if not local.needs_own_toolchain(machine):
            raise
        cause = str(refusal).replace(f", {INSTEAD}", "")
        raise Refused(
            f"Only this machine's own compilers can build for torch {machine.torch}.\n{cause}"
        ) from None


def build_for(want: InstallRequest, machine: Machine, variants: Variants, host: Host | None) -> Build:
    """Raises `Refused` if there can be none."""
    recipes = _recipes(want)
    if not machine.archs:
        raise no_gpu()
    if not machine.glibc:
        raise Refused("wheelfarm builds manylinux wheels, which need glibc.")
    assert machine.torch and machine.runtime
    axes = (machine.runtime,), (Minor.of(machine.torch),), (Minor.of(machine.python),), (machine.archs,)
    builds = []
    for recipe in recipes:
        selection = Selection(*axes, trim=_trim(recipe, variants), host=host)
        # A row's own trim is no part of what was asked for.
        builds += [replace(build, trim=selection.trim) for build in expand(recipe, selection)]
    if all(build.refusal for build in builds):
        raise Refused(builds[0].obstacle or builds[0].refusal)
    return local.newest(builds)[0]


def build_prospect(want: InstallRequest, machine: Machine) -> str | None:
    """Why `--build` would be refused, as far as can be told without looking at the compilers."""
    try:
        build_for(want, machine, Variants(), Host(machine, 0) if local.needs_own_toolchain(machine) else None)
    except Refused as refusal:
        return str(refusal) if machine.archs else None
    return None


def _recipes(want: InstallRequest) -> list[Recipe]:
    """Those that make the package, as their wheel or as a companion, with just the releases that serve."""
    known = [want.recipe] if want.recipe else catalogue()
    making = [
        (recipe, each) for recipe in known for each in recipe.release if want.name in _names(recipe, each)
    ]
    if not making:
        raise Refused(
            f"The catalogue has no recipe for {want.name}. Give a recipe's folder in place of the name."
        )
    public = SpecifierSet(",".join(str(clause).partition("+")[0] for clause in want.requirement.specifier))
    serving = [(recipe, each) for recipe, each in making if within(str(each.version), public)]
    serving = [(recipe, each) for recipe, each in serving if want.module in each.modules] or serving
    if not serving:
        versions = ", ".join(str(each.version) for _, each in making)
        raise Refused(f"The catalogue has no such release of {want.name}, only {versions}.")
    kept = ((recipe, tuple(each for owner, each in serving if owner is recipe)) for recipe in known)
    return [recipe.model_copy(update={"release": releases}) for recipe, releases in kept if releases]


def _names(recipe: Recipe, release: Release) -> list[str]:
    return [recipe.name, *(companion.pypi for companion in release.companion)]


def _trim(recipe: Recipe, variants: Variants) -> tuple[int, ...]:
    names = {release.trim.name for release in recipe.release if release.trim}
    asked = (trim for trim in sorted(variants.trims) if trim.rstrip("0123456789x") in names)
    return tuple(sorted(map(int, re.findall(r"\d{1,9}", next(asked, "")))))
