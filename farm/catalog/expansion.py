"""From a recipe's matrix, and what the user chose, to builds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from farm.catalog.build import Build, Host
from farm.catalog.model import Recipe
from farm.combos import Archs, Minor, Runtime
from farm.combos.combination import AXES
from farm.errors import BadInput

MAX_BUILDS = 20_000


@dataclass(frozen=True)
class Selection:
    """Values chosen on each axis. Where there are none, the matrix decides."""

    runtime: tuple[Runtime, ...] = ()
    torch: tuple[Minor, ...] = ()
    python: tuple[Minor, ...] = ()
    archs: tuple[Archs, ...] = ()
    trim: tuple[int, ...] = ()
    host: Host | None = None

    def points(self) -> Iterator[dict[str, Any]]:
        chosen = [axis for axis in AXES if getattr(self, axis)]
        for values in product(*(getattr(self, axis) for axis in chosen)):
            yield dict(zip(chosen, values, strict=True))


def expand(recipe: Recipe, selection: Selection | None = None) -> list[Build]:
    """The recipe's builds, narrowed or moved to the selection. Some may have a `refusal`."""
    selection = selection or Selection()
    matrix = list(_matrix(recipe, selection))
    return _distinct(build for point in selection.points() for build in _at(point, matrix))


def _matrix(recipe: Recipe, selection: Selection) -> Iterator[Build]:
    rows = [(release, row) for release in recipe.release for row in release.matrix]
    size = sum(len(r.cuda or r.rocm) * len(r.torch) * len(r.python) * len(r.arch) for _, r in rows)
    if size > MAX_BUILDS:
        raise BadInput(f"The matrix of {recipe.name} has {size} builds; the limit is {MAX_BUILDS}.")
    for release, row in rows:
        trim = tuple(sorted(set(selection.trim or row.trim)))
        for combination in row.combinations():
            yield Build(recipe, release, combination, row.tag == "short", trim, selection.host)


def _at(point: dict[str, Any], matrix: list[Build]) -> list[Build]:
    """The matrix's builds at this point, or else its closest ones moved there."""
    builds = matrix
    for axis, value in point.items():
        builds = [build for build in builds if getattr(build.combination, axis) == value] or builds
    if all(getattr(builds[0].combination, axis) == value for axis, value in point.items()):
        return builds
    moved = _distinct(_moved(build, point) for build in builds)
    working = [build for build in moved if not build.obstacle]
    if not working:
        # What the user left open may give way: torch 2.8 alone implies a CUDA that it is built for.
        working = list(filter(None, (build.nearest((*point, "archs")) for build in moved)))
    newest = max(build.release.version for build in working or moved)
    kept = [build for build in working or moved if build.release.version == newest]
    return kept if working else kept[:1]


def _moved(build: Build, point: dict[str, Any]) -> Build:
    combination = replace(build.combination, **point)
    # A short tag stands for the row's own torch and CUDA.
    same = (combination.torch, combination.runtime) == (build.combination.torch, build.combination.runtime)
    return replace(build, combination=combination, short=build.short and same)


def _distinct(builds: Iterable[Build]) -> list[Build]:
    return list({(build.filename, build.combination): build for build in builds}.values())


def clashes(builds: Iterable[Build]) -> dict[str, str]:
    """The file names that several builds would share, each with its refusal."""
    first: dict[str, Build] = {}
    found = {}
    for build in builds:
        other = first.setdefault(build.filename, build)
        if other.combination != build.combination:
            cause = f"torch {other.combination.torch} and torch {build.combination.torch}"
            fix = 'Keep tag = "short" in only one of their rows.'
        elif other.recipe.folder != build.recipe.folder:
            cause, fix = f"{other.recipe.folder} and {build.recipe.folder}", "Rename one of the recipes."
        else:
            continue
        found[build.filename] = (
            f"{build.label} cannot be built:\nThe builds for {cause} would share the file name "
            f"{build.filename}.\n{fix}"
        )
    return found
