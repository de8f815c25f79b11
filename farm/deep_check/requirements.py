"""What a build's wheels will require of others, from upstream's lines and the recipe's."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm.catalog import Build
from farm.catalog.needs import needed_builds
from farm.combos.requirements import allows, is_of_an_extra, torch_requirements
from farm.errors import SourceError
from farm.gate.finish import requirements_of
from farm.gate.inspection import CheckFailed, require_declared_addresses
from farm.store.inspection import requires_dist

HOW_TO_MEND = "A recipe can remove one of upstream's with `drop_requires`, or replace it in `requires`."


def outside_requirements(build: Build, upstream: Sequence[str], companions: Iterable[Path] = ()) -> list[str]:
    """What the gate will install beside torch. `companions` are the retagged wheels."""
    own = [Requirement(line) for line in requirements_of(build.wheel, build, list(upstream))]
    of_companions = [Requirement(line) for wheel in companions for line in requires_dist(wheel)]
    try:
        require_declared_addresses(own, build.release)
        require_declared_addresses(of_companions, None)
    except CheckFailed as failure:
        raise SourceError(str(failure)) from None
    if line := ruling_out_torch(build.release.requires, build):
        raise SourceError(
            f"The recipe requires {line}, which rules out the row's torch {build.combination.torch}."
        )

    ours = (build.wheel, *build.companions, *(needed.wheel for needed in needed_builds(build)))
    provided = {"torch", *(wheel.name for wheel in ours)}
    outside = []
    for requirement in (*own, *of_companions):
        if canonicalize_name(requirement.name) not in provided and not is_of_an_extra(requirement):
            outside.append(str(requirement))
    return outside


def overruled_torch(build: Build, upstream: Sequence[str]) -> str | None:
    """What to say if upstream does not allow the row's torch, and the recipe does not overrule it."""
    release = build.release
    if "torch" in release.drop_requires or torch_requirements(release.requires):
        return None
    if not (line := ruling_out_torch(upstream, build)):
        return None
    return (
        f"Upstream requires {line}, which rules out the row's torch {build.combination.torch}. "
        'Rule that torch out with `incompatible`, or set drop_requires = ["torch"] if it works.'
    )


def ruling_out_torch(lines: Sequence[str], build: Build) -> str | None:
    """The first of these requirements that the row's torch does not meet."""
    combination = build.combination
    python = combination.python.regular
    machine = {"python_version": str(python), "python_full_version": f"{python}.0"}
    machine["platform_machine"] = combination.platform
    for requirement in torch_requirements(tuple(lines)):
        if is_of_an_extra(requirement) or (requirement.marker and not requirement.marker.evaluate(machine)):
            continue
        if not allows(str(requirement.specifier), f"{combination.torch}+{combination.runtime}"):
            return str(requirement)
    return None
