"""`build` and `up`."""

from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli import options as o
from farm.cli.keys import SigningKey
from farm.cli.output import result, say, statuses
from farm.errors import FarmError

if TYPE_CHECKING:
    from farm.combos import WheelName

commands = typer.Typer()


@commands.command()
def build(
    names: Annotated[
        list[str], typer.Argument(metavar="RECIPE...", help="Catalogue names or recipe folders.")
    ],
    cuda: o.Cuda = None,
    rocm: o.Rocm = None,
    torch: o.Torch = None,
    python: o.Python = None,
    arch: o.Arch = None,
    trim: o.Trim = None,
    toolchain: o.ToolchainKind = o.Kind.managed,
    image: o.Image = None,
    stand_in: o.StandIn = False,
    jobs: o.Jobs = None,
    no_cache: o.NoCache = False,
    shared_cache: Annotated[
        bool, o.option("shared-cache", "Also use the store's object cache, as workers do.")
    ] = False,
    untrusted: o.Untrusted = False,
    store: o.StoreLocation = None,
    as_json: o.Json = False,
    signing_key: SigningKey = None,
) -> None:
    """Build, prove and publish the wheels that the store lacks."""
    from farm import planning
    from farm.cli import choosing, running

    recipes = choosing.recipes(names, untrusted=untrusted)
    opened, settings = running.destination(store, jobs, not no_cache, shared_cache, untrusted)
    selection = choosing.selection(cuda, rocm, torch, python, arch, trim, toolchain, recipes, image, stand_in)
    planned = planning.plan(recipes, selection, opened)
    outcomes = running.build_all(planned, opened, settings)
    rows = [outcome.row for outcome in outcomes]
    statuses("builds", rows, as_json=as_json)
    raise typer.Exit(max(outcome.exit_status for outcome in outcomes))


@commands.command()
def up(
    names: o.Recipes = None,
    cuda: o.Cuda = None,
    rocm: o.Rocm = None,
    torch: o.Torch = None,
    python: o.Python = None,
    arch: o.Arch = None,
    trim: o.Trim = None,
    toolchain: o.ToolchainKind = o.Kind.managed,
    image: o.Image = None,
    stand_in: o.StandIn = False,
    jobs: o.Jobs = None,
    store: o.StoreLocation = None,
    host: o.Host = "127.0.0.1",
    port: o.Port = 8000,
    as_json: o.Json = False,
    signing_key: SigningKey = None,
) -> None:
    """Build what this machine needs (by default the quickest recipe), serve it and print the pip line."""
    import index_server
    from farm import local, pipeline, planning
    from farm.catalog import expand
    from farm.cli import choosing, running
    from farm.store import open_store

    recipes, opened = choosing.recipes(names), open_store(store)
    selection = choosing.selection(cuda, rocm, torch, python, arch, trim, toolchain, recipes, image, stand_in)
    selection = running.for_this_machine(selection)
    recipes = recipes if names else [local.quickest(selection)]
    wanted = {build.filename for recipe in recipes for build in local.newest(expand(recipe, selection))}
    planned = [item for item in planning.plan(recipes, selection, opened) if item.build.filename in wanted]
    index_server.require_free_port(host, port)
    outcomes = running.build_all(planned, opened, pipeline.BuildSettings(jobs))
    if yanked := [item.build.label for item in planned if item.status == "yanked"]:
        raise FarmError(f"Nothing is served, since {yanked[0]} was yanked.")
    if failed := [outcome for outcome in outcomes if not outcome.record]:
        raise FarmError(f"Nothing is served, since {failed[0].planned.build.label} was not built.")
    if held := [
        entry.filename for entry in opened.ledger().entries() if entry.held and entry.filename in wanted
    ]:
        raise FarmError(
            f"{opened.location} lists {held[0]} only once it has passed its GPU checks. "
            "Run them with `wheelfarm verify --gpu` or a farm's GPU worker, or choose another --store."
        )

    def ready(url: str) -> None:
        groups: dict[str, list[WheelName]] = {}
        for item in planned:
            groups.setdefault(item.build.combination.options, []).append(item.build.wheel)
        lines = [index_server.pip_command(url, wheels) for wheels in groups.values()]
        pythons = " or ".join(dict.fromkeys(str(wheels[0].python) for wheels in groups.values()))
        say(f"Serving {url} until Ctrl-C. In an environment with Python {pythons}, run:")
        result(
            "\n".join(lines),
            {"url": url, "pip": lines, "builds": [each.row for each in outcomes]},
            as_json=as_json,
        )

    index_server.serve(opened, host, port, ready=ready)
