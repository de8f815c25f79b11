"""The wheel for a choice and how to install it, or why there is none and how to get one."""

import json
import shlex
from dataclasses import asdict, replace
from typing import Any

from farm.catalog import Build, Recipe, Selection, catalogue_names, expand
from farm.combos import Combination, Tag, join_archs
from index_server.api import log_url, wheel_summary
from index_server.choice import PickerChoice, picker_url, query_of
from index_server.contents import IndexContents, ListedWheel, Package
from index_server.fitting import best, fitting_wheels, with_companions
from index_server.snippets import snippets


def answer(library: IndexContents, choice: PickerChoice, root_url: str) -> dict[str, Any]:
    asked = {"choice": choice.query, "channel": str(choice.channel)}
    fitting = fitting_wheels(choice.package, choice.channel, choice.combination.python)
    if not (wheel := best(fitting)) or wheel.entry.yanked:
        return asked | {"wheel": None, "snippets": None} | _why_not(choice, wheel)
    wheels = with_companions(library, wheel, choice.channel, choice.combination.python)
    steps = snippets(root_url, choice.channel, wheels)
    return asked | {
        "status": "built",
        "wheel": wheel_summary(wheel),
        "snippets": {installer: [asdict(step) for step in each] for installer, each in steps.items()},
    }


def _why_not(choice: PickerChoice, yanked: ListedWheel | None) -> dict[str, Any]:
    package = choice.package
    build = _build_for(package.recipe, choice) if package.recipe else None
    said: dict[str, Any] = dict.fromkeys(("log", "release", "nearest", "build_command", "recipe_row"))
    if build and build.refusal and not yanked:
        other = build.nearest()
        said |= {"status": "refused", "reason": build.obstacle or build.refusal}
        return said | (_how(package, other) | {"nearest": _nearest(choice, other)} if other else {})
    said |= _how(package, build) if build and not build.refusal else {}
    if yanked:
        reason = f"{yanked.entry.filename} was withdrawn: {yanked.entry.yanked}"
        advice = "Files never change, so raise the release's revision before building it again."
        return said | {"status": "yanked", "reason": f"{reason}\n{advice}"}
    if not build:
        reason = f"No wheel of {package.name} was published for this, and the index has no recipe for it."
        return said | {"status": "never-built", "reason": reason}
    if build.filename in package.published:
        reason = f"{build.label} is built, and will be listed once it has passed its checks on a GPU."
        return said | {"status": "never-built", "reason": reason, "build_command": None, "recipe_row": None}
    if failure := package.failure(build.filename):
        return said | {"status": "failed", "reason": failure.reason, "log": log_url(failure.log)}
    where = "is not in the recipe's matrix" if said["recipe_row"] else "is in the recipe's matrix"
    return said | {"status": "never-built", "reason": f"{build.label} {where}, and has never been built."}


def _build_for(recipe: Recipe, choice: PickerChoice) -> Build:
    """The matrix's own build if one would serve, as sm80 does an RTX 4090."""
    c, package = choice.combination, choice.package
    serving = [
        build
        for build in package.builds
        if build.combination.python == c.python and not build.obstacle
        if choice.channel.lists(_tag_of(build, package))
    ]
    builds = serving or expand(recipe, Selection((c.runtime,), (c.torch,), (c.python,), (c.archs,)))
    return max(builds, key=lambda build: (build.release.version, build.combination.archs))


def _tag_of(build: Build, package: Package) -> Tag | None:
    """Once the wheel is built, its record tells whether it also runs on later GPUs."""
    if entry := package.published.get(build.filename):
        return ListedWheel(entry).tag
    return replace(build.wheel.tag, torch=build.combination.torch)


def _nearest(choice: PickerChoice, build: Build) -> dict[str, str]:
    query = choice.query | {"cuda": "", "rocm": ""} | query_of(choice.package.name, build.combination)
    if build.combination.archs == choice.combination.archs:
        query["gpu"] = choice.gpu
    c = build.combination
    return {
        "label": f"torch {c.torch}, {c.runtime.title}, Python {c.python}, {query['gpu']}",
        "url": picker_url(query),
    }


def _how(package: Package, build: Build) -> dict[str, str | None]:
    recipe = package.name if package.name in catalogue_names() else f"path/to/{package.name}"
    recipe += f"=={build.release.version}" if len(build.recipe.release) > 1 else ""
    planned = any(each.filename == build.filename for each in package.builds)
    return {
        "release": str(build.release.version),
        "build_command": f"wheelfarm build {shlex.quote(recipe)} {build.combination.options}",
        "recipe_row": None if planned else _matrix_row(build.combination),
    }


def _matrix_row(c: Combination) -> str:
    keys = {c.runtime.kind: c.runtime.version, "torch": c.torch, "python": c.python}
    lines = [f"{key} = {json.dumps(str(value))}" for key, value in keys.items()]
    return "\n".join(["[[release.matrix]]", *lines, f'arch = "{join_archs(c.archs, "+")}"'])
