"""`ci`: what the workflows in `.github/` call."""

import json
from typing import Annotated

import typer

from farm.cli import options as o
from farm.cli.keys import SigningKey
from farm.cli.output import result, statuses
from farm.errors import BadInput

commands = typer.Typer()
ci = typer.Typer(help="Steps of the pull request workflows.", no_args_is_help=True)
commands.add_typer(ci, name="ci")


@ci.command()
def jobs(
    names: o.Recipes = None,
    changed_since: o.ChangedSince = None,
    untrusted: Annotated[bool, o.option("untrusted", "No shards, since these jobs share no cache.")] = False,
    store: o.StoreLocation = None,
) -> None:
    """Split the missing builds into jobs for hosted runners. Prints `compile=JSON` and `build=JSON`."""
    from farm.catalog import Selection
    from farm.ci.jobs import jobs_for
    from farm.cli import choosing
    from farm.planning import require_no_refusals
    from farm.store import open_store

    opened = None if untrusted else open_store(store)
    planned = choosing.planned(
        choosing.recipes(names, untrusted=untrusted), Selection(), opened, changed_since
    )
    require_no_refusals(planned)
    missing = [item.build for item in planned if item.status == "missing"]
    builds = [build for build in missing if build.combination.has_managed_toolchain]
    for name, some in jobs_for(builds, sharded=not untrusted).items():
        print(f"{name}={json.dumps([job.model_dump(exclude_defaults=True) for job in some])}")


@ci.command()
def run(
    job: Annotated[str, o.option("job", "One of the jobs that `ci jobs` printed.", "JSON")],
    names: o.Recipes = None,
    untrusted: o.Untrusted = False,
    store: o.StoreLocation = None,
    as_json: o.Json = False,
    signing_key: SigningKey = None,
) -> None:
    """Do one job: a shard for the shared cache, or some wheels."""
    from dataclasses import replace

    from farm import planning
    from farm.ci.jobs import CiJob, compile_shard
    from farm.cli import choosing, progress, running

    wanted = CiJob.parse(job)
    builds = wanted.builds(choosing.recipes(names, untrusted=untrusted))
    opened, settings = running.destination(store, None, True, True, untrusted)
    if wanted.shard is not None:
        with progress.display(wanted.name) as shown:
            files = compile_shard(
                wanted, builds[0], replace(settings, on_step=shown.on_step, on_progress=shown.on_progress)
            )
        return result(f"Files of this shard in the cache: {len(files)}.", {"files": files}, as_json=as_json)
    planned = planning.standings(builds, opened)
    outcomes = running.build_all(planned, opened, settings)
    statuses("builds", [outcome.row for outcome in outcomes], as_json=as_json)
    raise typer.Exit(max(outcome.exit_status for outcome in outcomes))


@ci.command()
def news(
    names: o.Recipes = None,
    torch: Annotated[bool, o.option("new-torch", "Also look for releases of torch.")] = False,
    write: Annotated[bool, o.option("write", "Add the rows to the facts and the recipes.")] = False,
    as_json: o.Json = False,
) -> None:
    """Look for releases of the recipes' packages. Prints Markdown."""
    from farm.catalog.stacks import find_stack
    from farm.ci.releases import new_releases
    from farm.ci.summary import as_text
    from farm.ci.torches import new_torches
    from farm.cli import choosing

    if any("==" in name or find_stack(name) for name in names or ()):
        raise BadInput("Name whole recipes here: no stack, and no ==VERSION.")
    found = list(new_torches()) if torch else []
    found += [each for recipe in choosing.recipes(names) for each in new_releases(recipe)]
    for each in found if write else ():
        each.write()
    lines = [line for each in found for line in (f"### {each.title}", "", *as_text(["\n".join(each.notes)]))]
    rows = [
        {"title": each.title, "notes": each.notes, "file": each.file and str(each.file)} for each in found
    ]
    result("\n".join(lines).strip() or "Nothing is new.", {"news": rows}, as_json=as_json)
