"""Which builds are wanted, and where each stands in a store. Nothing is downloaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from farm.catalog import Build, Recipe, Selection, clashes, expand
from farm.errors import Refused
from farm.store import Record, Store

Status = Literal["built", "missing", "stale", "yanked", "refused"]


@dataclass(frozen=True)
class Planned:
    build: Build
    status: Status
    reason: str


def plan(recipes: Sequence[Recipe], selection: Selection, store: Store | None) -> list[Planned]:
    """Without a store, whatever can be built is missing."""
    builds = [build for recipe in recipes for build in expand(recipe, selection)]
    # A clash in the matrix stands even when only one side of it is chosen.
    whole = selection.of_any_combination
    others = [] if selection == whole else [build for recipe in recipes for build in expand(recipe, whole)]
    clashing = clashes([*builds, *others])
    return standings(builds, store, clashing)


def standings(
    builds: Sequence[Build], store: Store | None, clashing: Mapping[str, str] | None = None
) -> list[Planned]:
    names = {build.recipe.name for build in builds}
    records = {record.filename: record for name in names for record in (store.records(name) if store else ())}
    entries = store.ledger().entries() if store and records else ()
    yanks = {entry.filename: entry.yanked for entry in entries if entry.yanked}
    planned = []
    for build in builds:
        # A wheel is of no use without its companions, so a yank of one of those counts too.
        yanked = next(filter(None, map(yanks.get, build.filenames)), None)
        clash = clashing.get(build.filename) if clashing else None
        planned.append(standing(build, records.get(build.filename), clash, yanked))
    return planned


def require_no_refusals(planned: Sequence[Planned]) -> None:
    if refusals := [item.reason for item in planned if item.status == "refused"]:
        raise Refused("\n\n".join(dict.fromkeys(refusals)))


def standing(
    build: Build, record: Record | None, clash: str | None = None, yanked: str | None = None
) -> Planned:
    """`yanked` is the reason for which the wheel was withdrawn."""
    if refusal := build.refusal or clash:
        return Planned(build, "refused", refusal)
    if not record:
        untried = "" if build.is_proven else " It has never been built by the recipe's authors either."
        needs = "" if build.host or build.combination.has_managed_toolchain else " It needs --toolchain host."
        return Planned(build, "missing", f"It is not in the store.{untried}{needs}")
    revision = build.release.revision + 1
    way_on = f"Files never change: set revision = {revision} in the release to publish a new one."
    if yanked:
        return Planned(build, "yanked", f"It was yanked: {yanked}\n{way_on}")
    if origin := record.origin:
        digests = {
            "source": (origin.source_digest, build.source_digest),
            "recipe": (origin.recipe_digest, build.recipe_digest),
        }
        if changed := [what for what, (then, now) in digests.items() if then != now]:
            return Planned(
                build, "stale", f"Its {' and '.join(changed)} changed after it was built. {way_on}"
            )
    return Planned(build, "built", "It is in the store.")
