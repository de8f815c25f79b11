"""A package's builds as a grid for each release: torch and CUDA against GPU, with each Python's status."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from packaging.version import Version

from farm.catalog import Build
from farm.combos import Arch, Archs, Combination, Minor, Runtime, WheelName, unserved
from farm.errors import BadInput
from farm.store import Event
from index_server.api import log_url
from index_server.choice import gpu_name, picker_url, query_of
from index_server.contents import ListedWheel, Package
from index_server.fitting import best


@dataclass
class _Known:
    """What there is for one release, torch, CUDA and Python."""

    wheels: list[ListedWheel] = field(default_factory=list)
    failures: list[tuple[Archs, Event]] = field(default_factory=list)
    archs: set[Arch] = field(default_factory=set)


_Rows = dict[tuple[Minor, Runtime], dict[Minor, _Known]]


def grids(package: Package) -> dict[str, Any]:
    releases = sorted(_gather(package).items(), reverse=True)
    return {"name": package.name, "releases": [_grid(package, version, rows) for version, rows in releases]}


def _gather(package: Package) -> dict[Version, _Rows]:
    releases: dict[Version, _Rows] = defaultdict(lambda: defaultdict(lambda: defaultdict(_Known)))

    def at(version: Version, c: Combination) -> _Known:
        known = releases[version][c.torch, c.runtime][c.python]
        known.archs.update(c.archs)
        return known

    for wheel in package.wheels:
        if combination := wheel.combination:
            at(wheel.release, combination).wheels.append(wheel)
    planned = {build.filename: build.combination for build in package.builds if not build.trim}
    for build in package.builds:
        if not build.trim:
            at(build.release.version, build.combination)
    for filename in package.events:
        with suppress(BadInput):
            name, failure = WheelName.parse(filename), package.failure(filename)
            # A short tag has its torch only from the recipe.
            torch = planned[filename].torch if filename in planned else name.tag.torch
            if failure and torch and not name.tag.variant:
                combination = Combination(name.tag.runtime, torch, name.python, name.tag.archs)
                at(name.version, combination).failures.append((name.tag.archs, failure))
    return releases


def _grid(package: Package, version: Version, rows: _Rows) -> dict[str, Any]:
    archs = {arch for pythons in rows.values() for known in pythons.values() for arch in known.archs}
    gpus = sorted(archs, key=lambda arch: (arch.family != "sm", arch))

    def cell(torch: Minor, runtime: Runtime, gpu: Arch) -> list[dict[str, Any]]:
        if gpu.kind != runtime.kind:
            return []
        return [
            {"python": str(python)}
            | _status(package, version, Combination(runtime, torch, python, (gpu,)), known)
            for python, known in sorted(rows[torch, runtime].items())
        ]

    return {
        "version": str(version),
        "gpus": [{"arch": str(gpu), "name": gpu_name(gpu)} for gpu in gpus],
        "rows": [
            {
                "torch": str(torch),
                "runtime": runtime.title,
                "cells": [cell(torch, runtime, gpu) for gpu in gpus],
            }
            for torch, runtime in sorted(rows, reverse=True)
        ],
    }


def _status(package: Package, version: Version, c: Combination, known: _Known) -> dict[str, Any]:
    def runs(archs: Archs, exact: Archs = ()) -> bool:
        return not unserved(c.archs, archs, exact)

    if wheel := best(
        [wheel for wheel in known.wheels if wheel.tag and runs(wheel.tag.archs, wheel.tag.exact)]
    ):
        status = "gpu-tested" if wheel.entry.evidence == "gpu-tested" else "built"
        status = "yanked" if wheel.entry.yanked else status
        return {"status": status, "reason": wheel.entry.yanked, "url": f"packages/{wheel.path}/"}
    picker = picker_url(query_of(package.name, c))
    if failure := next((event for archs, event in reversed(known.failures) if runs(archs)), None):
        return {"status": "failed", "reason": failure.reason, "url": log_url(failure.log) or picker}
    recipe = package.recipe
    release = next((each for each in recipe.release if each.version == version), None) if recipe else None
    obstacle = Build(recipe, release, c).obstacle if recipe and release else None
    return {"status": "refused" if obstacle else "never-built", "reason": obstacle, "url": picker}
