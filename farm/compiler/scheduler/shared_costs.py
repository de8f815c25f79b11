"""What each file took on a farm's machines, kept in the store so that all of them plan by it."""

from collections.abc import Collection
from contextlib import suppress

from pydantic import ValidationError

from farm.catalog import Build
from farm.compiler.scheduler import costs
from farm.store import layout
from farm.store.objects import Objects


def measured(objects: Objects, build: Build) -> dict[str, costs.FileCost]:
    with suppress(ValidationError):
        return costs.History.model_validate_json(objects.get(_key(build)) or "{}").files
    return {}


def add_measured(objects: Objects, build: Build, names: Collection[str]) -> None:
    """Of two that write at the same moment one may be lost, which only makes an estimate worse."""
    new = {name: cost for name, cost in costs.history(build).items() if name in names}
    if new:
        merged = costs.History(files=measured(objects, build) | new)
        objects.replace(_key(build), merged.model_dump_json().encode())


def _key(build: Build) -> str:
    return layout.costs(build.recipe.name, build.release.version)
