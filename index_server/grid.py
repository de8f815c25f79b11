"""A package's builds as a grid for each release: torch and CUDA against GPU, with each Python's status."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from packaging.version import Version

from farm.combos import Arch, Combination, Minor, Runtime
from farm.combos.processors import DEFAULT_PROCESSOR
from farm.combos.status import BuildStatus
from index_server.api import log_url
from index_server.choice import gpu_name, picker_url, query_of
from index_server.contents import Package, combination_of
from index_server.standing import NEVER_BUILT, obstacle_of, standing


class _Row(NamedTuple):
    torch: Minor
    runtime: Runtime
    processor: str


@dataclass
class _Layout:
    """The rows and columns of one release's grid, and the Pythons that each row has a mark for."""

    gpus: set[Arch] = field(default_factory=set)
    pythons: dict[_Row, set[Minor]] = field(default_factory=dict)

    def add(self, combination: Combination, processor: str) -> None:
        self.gpus.update(combination.archs)
        row = _Row(combination.torch, combination.runtime, processor)
        self.pythons.setdefault(row, set()).add(combination.python)


def grids(package: Package) -> dict[str, Any]:
    layouts = _layouts(package)
    releases = [_grid(package, release, layouts[release]) for release in sorted(layouts, reverse=True)]
    return {"name": package.name, "releases": releases}


def _layouts(package: Package) -> dict[Version, _Layout]:
    """Room for every whole wheel that is listed, has failed or is in the recipe's matrix."""
    layouts: dict[Version, _Layout] = defaultdict(_Layout)
    listed = [wheel.info for wheel in package.wheels]
    failed = [build.wheel for build in package.failed_builds]
    for wheel in (*listed, *failed):
        if combination := combination_of(wheel):
            for processor in wheel.processors or (DEFAULT_PROCESSOR,):
                layouts[wheel.release].add(combination, processor)
    for build in package.builds:
        if not build.trim:
            layouts[build.release.version].add(build.combination, build.wheel.machine)
    return layouts


def _grid(package: Package, release: Version, layout: _Layout) -> dict[str, Any]:
    gpus = sorted(layout.gpus, key=lambda arch: (arch.family != "sm", arch))  # NVIDIA's first
    rows = []
    for row in sorted(layout.pythons, reverse=True):
        pythons = sorted(layout.pythons[row])
        rows.append(
            {
                "torch": str(row.torch),
                "runtime": row.runtime.title,
                "platform": row.processor,
                "cells": [_cell(package, release, row, gpu, pythons) for gpu in gpus],
            }
        )
    return {
        "version": str(release),
        "gpus": [{"arch": str(gpu), "name": gpu_name(gpu)} for gpu in gpus],
        "rows": rows,
    }


def _cell(
    package: Package, release: Version, row: _Row, gpu: Arch, pythons: list[Minor]
) -> list[dict[str, Any]]:
    if gpu.kind != row.runtime.kind:
        return []
    combinations = [Combination(row.runtime, row.torch, python, (gpu,)) for python in pythons]
    return [_mark(package, release, combination, row.processor) for combination in combinations]


def _mark(package: Package, release: Version, combination: Combination, processor: str) -> dict[str, Any]:
    found = standing(package, combination, processor, release)
    reason = None
    url = picker_url(query_of(package.name, combination, processor))
    if found.status is BuildStatus.HELD:
        # It has no page yet, so the link stays with the picker.
        reason = "It is built, and will be listed once it has passed its checks on a GPU."
    elif found.wheel:
        reason = found.wheel.info.yanked
        url = f"packages/{found.wheel.path}/"
    elif found.status is BuildStatus.REFUSED and found.build:
        reason = obstacle_of(found.build, package)
    elif found.failure:
        reason = found.failure.reason
        url = log_url(found.failure.log) or url
    is_unlisted = found.status in (BuildStatus.MISSING, BuildStatus.HELD)
    return {
        "python": str(combination.python),
        "status": NEVER_BUILT if is_unlisted else found.status.value,
        "detail": found.status.value,
        "reason": reason,
        "url": url,
    }
