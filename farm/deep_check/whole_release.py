"""`check --deep`: try one row of a release without compiling, and resolve its requirements for the others."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from farm.catalog import Build, Recipe, Release, expand
from farm.combos import FALLBACK, Minor
from farm.combos.combination import distance
from farm.compiler import source
from farm.compiler.backend import ask_for_metadata
from farm.compiler.dry_run import dry_run
from farm.deep_check import declared, one_build
from farm.deep_check.requirements import HOW_TO_MEND, outside_requirements, overruled_torch
from farm.errors import FarmError, SourceError
from farm.gate.companions import retag_companions
from farm.store.inspection import requires_dist
from farm.system import processors
from farm.system.folders import work_folder
from farm.system.logs import first_error
from farm.toolchain.environments import BUILD_TOOLS
from farm.toolchain.kinds.choice import toolchain_for
from farm.toolchain.kinds.interface import Toolchain
from farm.toolchain.resolving import resolve
from farm.toolchain.sdists import SdistBuilder
from farm.toolchain.uv_errors import NoSuchTorch, Unsatisfiable

# Each mostly waits for the index.
_RESOLVERS_AT_ONCE = 8


def problems_of(recipe: Recipe, release: Release, on_step: Callable[[str], None]) -> list[str]:
    builds = expand(recipe.model_copy(update={"release": (release,)}))
    builds = [build for build in builds if not build.obstacle]
    if not builds:  # `check` itself reports each refusal
        return []
    tried = min(builds, key=_cost_of_trying)

    def step(text: str) -> None:
        on_step(f"{tried.label}: {text}")

    try:
        with work_folder() as work:
            return _problems(tried, builds, work, step)
    except SourceError as error:
        return [str(error)]
    except FarmError as error:  # such as the network, and so perhaps no fault of the recipe's
        return [f"The check could not be finished. {error}"]


def _cost_of_trying(build: Build) -> tuple[object, ...]:
    """Least for the row whose toolchain is most likely at hand."""
    combination = build.combination
    torch = combination.torch_build
    return (
        not combination.has_managed_toolchain,
        not processors.is_native(combination.platform),
        not (torch and torch.is_default),
        distance(FALLBACK, combination),
    )


def _problems(tried: Build, builds: list[Build], work: Path, on_step: Callable[[str], None]) -> list[str]:
    on_step("fetching the source, and applying the patches")
    source.prepare(tried, work / "src")
    companions = retag_companions(tried, work)

    toolchain, torch, builder = toolchain_for(tried), tried.combination.torch_build, None
    if reason := _why_the_script_cannot_run(toolchain):
        on_step(f"the build script is only read, since {reason}")
        project = work / "src" / tried.release.source.subdir
        upstream = declared.written_out(project) or declared.last_published(project)
    else:
        on_step("providing the toolchain")
        toolchain.prepare()
        on_step("running the build script with empty objects")
        upstream = _requirements_from_script(toolchain, work / "src")
        on_step("installing what the wheel requires")
        one_build.install(toolchain, outside_requirements(tried, upstream, companions))
        builder = SdistBuilder(torch, tried.combination.python) if torch else None

    rows = _rows_to_resolve(builds)
    if builder:  # its requirements have just been installed
        rows = [row for row in rows if _resolved_for(row) != _resolved_for(tried)]
    if rows:
        on_step(f"resolving the requirements for {len(rows)} combinations of torch and Python")

    def problem_of(row: Build) -> str | None:
        # A row for another CUDA may have other companions than those that were fetched.
        is_alike = list(row.companions.values()) == list(tried.companions.values())
        return _problem_of_row(row, upstream, companions if is_alike else (), builder, on_step)

    with ThreadPoolExecutor(_RESOLVERS_AT_ONCE) as threads:
        failures = dict(zip(map(_title, rows), threads.map(problem_of, rows), strict=True))
    return [*_overruled_torches(builds, upstream), *_summarised(failures)]


def _why_the_script_cannot_run(toolchain: Toolchain) -> str | None:
    if not toolchain.build.combination.has_managed_toolchain:
        return "no row has a managed toolchain"
    sandbox = toolchain.sandbox()
    return None if sandbox.program else f"the sandbox is {sandbox.description}"


def _requirements_from_script(toolchain: Toolchain, tree: Path) -> list[str]:
    build, environment, sandbox = toolchain.build, toolchain.build_environment, toolchain.sandbox()
    with dry_run(build, tree, environment, sandbox) as run:
        if wheel := run.wheel():
            return requires_dist(wheel)
        # Once it has been given an empty object, a script may fail where a real build would not.
        if not run.files or re.search(r"cannot find -l", run.output):
            raise SourceError(f"The build script failed:\n{first_error(run.output)}")
    with dry_run(build, tree, environment, sandbox) as run:
        if metadata := ask_for_metadata(build, run.workspace, run.log):
            return declared.in_metadata(metadata)
    return declared.last_published(tree / build.release.source.subdir)


def _resolved_for(build: Build) -> tuple[str, Minor, Minor]:
    combination = build.combination
    return combination.platform, combination.torch, combination.python.regular


def _rows_to_resolve(builds: list[Build]) -> list[Build]:
    """For each torch, its oldest and its newest Python. What lacks one between them is rare."""
    by_torch: dict[tuple[str, Minor], list[Build]] = {}
    for build in sorted(builds, key=_resolved_for):
        by_torch.setdefault(_resolved_for(build)[:2], []).append(build)
    ends = [row for rows in by_torch.values() for row in (rows[0], rows[-1])]
    return list({_resolved_for(row): row for row in ends}.values())


def _problem_of_row(
    build: Build,
    upstream: Sequence[str],
    companions: Sequence[Path],
    builder: SdistBuilder | None,
    on_step: Callable[[str], None],
) -> str | None:
    combination, for_build = build.combination, build.release.build_requires
    try:
        # The two lists are installed apart, and need not agree with each other.
        if for_build:
            resolve([*BUILD_TOOLS, *for_build], combination, builder)
        if for_wheel := outside_requirements(build, upstream, companions):
            resolve(for_wheel, combination, builder)
    except NoSuchTorch:
        on_step(f"{_title(build)} is left out, since the default index has no such torch")
    except Unsatisfiable as error:
        return f"{error}\n{HOW_TO_MEND}"
    except SourceError as error:
        return str(error)
    return None


def _title(build: Build) -> str:
    platform, torch, python = _resolved_for(build)
    return f"torch {torch} with Python {python} on {platform}"


def _overruled_torches(builds: list[Build], upstream: Sequence[str]) -> Iterator[str]:
    found = {build.combination.torch: text for build in builds if (text := overruled_torch(build, upstream))}
    if found:
        first, *others = sorted(found)
        yield found[first] + (f"\nThe same holds for torch {', '.join(map(str, others))}." if others else "")


def _summarised(failures: dict[str, str | None]) -> Iterator[str]:
    """The first in full, since one requirement mostly fails many rows alike."""
    if failed := [title for title, problem in failures.items() if problem]:
        first, *others = failed
        also = f"\nThese fail too: {'; '.join(others)}." if others else ""
        yield f"For {first}: {failures[first]}{also}"
