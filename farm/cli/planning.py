"""`new`, `check` and `plan`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from farm.cli import options as o
from farm.cli.output import result
from farm.errors import BadInput, Refused
from farm.units import duration

commands = typer.Typer()


@commands.command()
def new(
    origin: Annotated[str, typer.Argument(metavar="NAME|GIT_URL", help="NAME==VERSION and URL@REF pin it.")],
    folder: Annotated[
        Path | None, o.option("folder", "Where to write it. Default: recipes/NAME.", "DIR")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Start a recipe from a package's source."""
    from farm.new_recipe import start_recipe

    file = start_recipe(origin, folder)
    result(f"Wrote {file}. Correct what says TODO, then build it.", {"recipe": str(file)}, as_json=as_json)


@commands.command()
def check(names: o.Recipes = None, as_json: o.Json = False) -> None:
    """Validate recipes and stacks, and every combination in their matrices."""
    from farm.catalog import catalogue_names
    from farm.catalog.loading import stack_names

    problems, lines = [], []
    for name in names or [*catalogue_names(), *stack_names()]:
        try:
            lines.append(_check(name))
        except BadInput as error:
            problems.append(str(error))
    result("\n".join([*lines, *problems]), {"valid": lines, "problems": problems}, as_json=as_json)
    if problems:
        raise typer.Exit(BadInput.exit_status)


def _check(name: str) -> str:
    from farm import planning
    from farm.catalog import Selection, find_recipe
    from farm.catalog.stacks import find_stack
    from farm.doctor.knowledge import load_rules

    if stack := find_stack(name):
        title, file, recipes = stack.name, stack.file, stack.recipes
    else:
        recipes = (recipe := find_recipe(name),)
        title, file = recipe.name, recipe.folder / "recipe.toml"
        load_rules(recipe.folder)
    planned = planning.plan(recipes, Selection(), None)
    if refusals := list(dict.fromkeys(item.reason for item in planned if item.status == "refused")):
        more = [f"... and {len(refusals) - 5} more."] if len(refusals) > 5 else []
        raise Refused("\n".join([f"{file}: in its matrix,", *refusals[:5], *more]))
    return f"{title}: valid, {len(planned)} build{'s' * (len(planned) != 1)}"


@commands.command()
def plan(
    names: o.Recipes = None,
    cuda: o.Cuda = None,
    rocm: o.Rocm = None,
    torch: o.Torch = None,
    python: o.Python = None,
    arch: o.Arch = None,
    trim: o.Trim = None,
    toolchain: o.ToolchainKind = o.Kind.managed,
    changed_since: o.ChangedSince = None,
    store: o.StoreLocation = None,
    markdown: Annotated[bool, o.option("markdown", "Print a summary for a pull request.")] = False,
    as_json: o.Json = False,
) -> None:
    """List each build: built, missing, stale or refused, why, and what it will cost."""
    from farm.cli import choosing
    from farm.compiler.scheduler import costs
    from farm.store import open_store

    recipes = choosing.recipes(names)
    selection = choosing.selection(cuda, rocm, torch, python, arch, trim, toolchain, recipes)
    planned = choosing.planned(recipes, selection, open_store(store), changed_since)
    estimates = costs.estimates(item.build for item in planned if item.status == "missing")
    total = costs.Estimate(sum(e.cold for e in estimates), sum(e.cached for e in estimates))
    rows, lines, remaining = [], [], iter(estimates)
    for item in planned:
        estimate = next(remaining) if item.status == "missing" else costs.Estimate(0, 0)
        row = {"label": item.build.label, "filename": item.build.filename, "status": item.status}
        rows.append(
            {**row, "reason": item.reason, "proven": item.build.is_proven, "cpu_hours": estimate.hours}
        )
        untried = "  (never built)" if item.status == "missing" and not item.build.is_proven else ""
        lines.append(f"{item.status:8} {item.build.filename}{untried}")
        if item.status in ("refused", "stale", "yanked"):
            lines += [f"{'':8} {line}" for line in item.reason.splitlines()]
    counts = Counter(item.status for item in planned)
    summary = (
        ", ".join(f"{count} {status}" for status, count in counts.items()) + "."
        if counts
        else "Nothing to build."
    )
    if estimates:
        summary += (
            f" Estimated CPU time: {duration(total.cached)} with the cache, {duration(total.cold)} without."
        )
    text = "\n".join([*lines, summary])
    if markdown:
        from farm.ci import summary as for_pull_request

        text = for_pull_request.summary(planned)
    result(text, {"builds": rows, "cpu_hours": total.hours}, as_json=as_json)
    if counts["refused"]:
        raise typer.Exit(Refused.exit_status)
