"""The wheel for a choice and how to install it, or why there is none and how to get one."""

import json
import shlex
from dataclasses import asdict
from typing import Any

from farm.catalog import Build, catalogue_names
from farm.combos import Combination, join_archs
from farm.combos.facts import RELEASES
from farm.combos.fit import mismatches
from farm.combos.processors import DEFAULT_PROCESSOR
from farm.combos.status import BuildStatus
from index_server.api import log_url, wheel_summary
from index_server.choice import PickerChoice, picker_url, query_of
from index_server.contents import IndexContents, ListedWheel, Package
from index_server.fitting import with_companions
from index_server.snippets import snippets
from index_server.standing import NEVER_BUILT, Standing, obstacle_of, standing, wheel_of

_WORDS = {
    BuildStatus.GPU_TESTED: BuildStatus.BUILT.value,
    BuildStatus.HELD: NEVER_BUILT,
    BuildStatus.MISSING: NEVER_BUILT,
}
"""Where the API's `status` is not the status's own word. Its `detail` always is."""
_KEYS_WITHOUT_A_WHEEL = ("wheel", "snippets", "log", "release", "nearest", "build_command", "recipe_row")


def answer(contents: IndexContents, choice: PickerChoice, root_url: str) -> dict[str, Any]:
    found = standing(choice.package, choice.combination, choice.processor)
    common: dict[str, Any] = {
        "choice": choice.query,
        "channel": str(choice.channel),
        "status": _WORDS.get(found.status, found.status.value),
        "detail": found.status.value,
    }
    if found.wheel and found.wheel.info.is_available:
        return common | _how_to_install(contents, choice, found.wheel, root_url)
    explanation = {"reason": _reason(choice, found), **_way_on(choice, found)}
    return common | dict.fromkeys(_KEYS_WITHOUT_A_WHEEL) | explanation


def _how_to_install(
    contents: IndexContents, choice: PickerChoice, wheel: ListedWheel, root_url: str
) -> dict[str, Any]:
    wheels = with_companions(contents, wheel, choice.channel, choice.combination.python, choice.processor)
    by_installer = {}
    for installer, steps in snippets(root_url, choice.channel, wheels).items():
        by_installer[installer] = [asdict(step) for step in steps]
    return {"wheel": wheel_summary(wheel), "snippets": by_installer}


def _reason(choice: PickerChoice, found: Standing) -> str | None:
    """Why no wheel is available."""
    if found.wheel:
        wheel = found.wheel.info
        if found.status is BuildStatus.HELD:
            return f"{wheel.filename} is built, and will be listed once it has passed its checks on a GPU."
        return (
            f"{wheel.filename} was withdrawn: {wheel.yanked}\n"
            "Published wheels are never replaced, so raise the release's revision before building it again."
        )
    if found.status is BuildStatus.FAILED and found.failure:
        return found.failure.reason
    if not found.build:
        return (
            f"No wheel of {choice.package.name} was published for this, and the index has no recipe for it."
        )
    obstacle = obstacle_of(found.build, choice.package)
    if not obstacle:
        return _why_never_built(choice, found.build)
    torch = choice.combination.torch
    if torch > max(RELEASES):
        return f"{obstacle} Once PyTorch has published it, `wheelfarm build --torch {torch}` builds for it."
    return obstacle


def _why_never_built(choice: PickerChoice, build: Build) -> str:
    package = choice.package
    # The name suits, but the wheel's own metadata may still rule this machine out.
    if problems := mismatches(wheel_of(build, package), choice.machine):
        return f"{build.filename} {problems[0]}."
    where = "is in" if _is_in_matrix(build, package) else "is not in"
    return f"{build.label} {where} the recipe's matrix, and has never been built."


def _way_on(choice: PickerChoice, found: Standing) -> dict[str, Any]:
    """The failure's log, and how to build this wheel or the closest that can be built."""
    way_on: dict[str, Any] = {}
    if found.status is BuildStatus.FAILED and found.failure:
        way_on["log"] = log_url(found.failure.log)
    build = found.build
    if not build or found.status is BuildStatus.HELD:
        return way_on
    if found.status is BuildStatus.REFUSED:
        if closest := build.nearest():
            way_on |= _how_to_build(choice, closest) | {"nearest": _link_to(closest, choice)}
    elif not obstacle_of(build, choice.package):
        way_on |= _how_to_build(choice, build)
    return way_on


def _link_to(build: Build, choice: PickerChoice) -> dict[str, str]:
    combination = build.combination
    query = query_of(choice.package.name, combination, choice.processor)
    # The visitor's own name for the GPU is kept, if the GPU is.
    if combination.archs == choice.combination.archs:
        query = query_of(choice.package.name, combination, choice.processor, choice.gpu)
    versions = f"torch {combination.torch}, {combination.runtime.title}, Python {combination.python}"
    return {
        "label": f"{versions}, {query['gpu']}",
        "url": picker_url(query | {"installer": choice.installer}),
    }


def _how_to_build(choice: PickerChoice, build: Build) -> dict[str, str | None]:
    package = choice.package
    recipe = package.name if package.name in catalogue_names() else f"path/to/{package.name}"
    if len(build.recipe.release) > 1:
        recipe += f"=={build.release.version}"
    command = f"wheelfarm build {shlex.quote(recipe)} {build.combination.options}"
    row = None if _is_in_matrix(build, package) else _matrix_row(build.combination)
    return {"release": str(build.release.version), "build_command": command, "recipe_row": row}


def _is_in_matrix(build: Build, package: Package) -> bool:
    return any(other.filename == build.filename for other in package.builds)


def _matrix_row(combination: Combination) -> str:
    values = {
        combination.runtime.kind: str(combination.runtime.version),
        "torch": str(combination.torch),
        "python": str(combination.python),
        "arch": join_archs(combination.archs, "+"),
    }
    if combination.platform != DEFAULT_PROCESSOR:
        values["platform"] = combination.platform
    lines = [f"{key} = {json.dumps(value)}" for key, value in values.items()]
    return "\n".join(["[[release.matrix]]", *lines])
