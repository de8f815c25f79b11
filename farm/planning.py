"""Which builds are wanted, and where each stands in a store. Nothing is downloaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from farm.catalog import Build, Recipe, Selection, clashes, expand
from farm.errors import Refused
from farm.store import Record, Store

Status = Literal["built", "missing", "stale", "refused"]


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
    names = {recipe.name for recipe in recipes}
    records = {record.filename: record for name in names for record in (store.records(name) if store else ())}
    return [standing(build, records.get(build.filename), clashing.get(build.filename)) for build in builds]


def require_no_refusals(planned: Sequence[Planned]) -> None:
    if refusals := [item.reason for item in planned if item.status == "refused"]:
        raise Refused("\n\n".join(dict.fromkeys(refusals)))


def standing(build: Build, record: Record | None, clash: str | None = None) -> Planned:
    if refusal := build.refusal or clash:
        return Planned(build, "refused", refusal)
    if not record:
        untried = "" if build.is_proven else " It has never been built by the recipe's authors either."
        needs = "" if build.host or build.combination.has_managed_toolchain else " It needs --toolchain host."
        return Planned(build, "missing", f"It is not in the store.{untried}{needs}")
    if origin := record.origin:
        digests = {
            "source": (origin.source_digest, build.source_digest),
            "recipe": (origin.recipe_digest, build.recipe_digest),
        }
        if changed := [what for what, (then, now) in digests.items() if then != now]:
            return Planned(
                build,
                "stale",
                f"Its {' and '.join(changed)} changed after it was built. Files never change: "
                f"set revision = {build.release.revision + 1} in the release to publish a new one.",
            )
    return Planned(build, "built", "It is in the store.")
