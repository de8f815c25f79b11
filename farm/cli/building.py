"""`build` and `up`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli import options, variables
from farm.cli.keys import PublicKey, SigningKey
from farm.cli.output import result, say

if TYPE_CHECKING:
    from farm.pipeline import BuildSettings

commands = typer.Typer()

KernelsFrom = Annotated[
    list[str] | None,
    options.option(
        "kernels-from",
        "Take compiled kernels from the packs of this index or store, and compile only the rest. "
        "Repeat it for several.",
        "INDEX",
    ),
]


def _with_packs(
    settings: "BuildSettings", kernels_from: list[str] | None, public_key: list[Path] | None
) -> "BuildSettings":
    if not kernels_from:
        return settings
    from farm.install.pack_sources import open_pack_source
    from farm.system.signing import PublicKeys

    keys = PublicKeys.read(public_key) if public_key else None
    return replace(settings, kernels_from=tuple(open_pack_source(each, keys) for each in kernels_from))


@commands.command()
def build(
    names: Annotated[list[str], typer.Argument(metavar="RECIPE...", help=options.RECIPES_HELP)],
    cuda: options.Cuda = None,
    rocm: options.Rocm = None,
    torch: options.Torch = None,
    python: options.Python = None,
    arch: options.Arch = None,
    trim: options.Trim = None,
    toolchain: options.ToolchainKind = options.Kind.managed,
    image: options.Image = None,
    stand_in: options.StandIn = False,
    jobs: options.Jobs = None,
    no_cache: options.NoCache = False,
    shared_cache: Annotated[
        bool,
        options.option(
            "shared-cache",
            "Share compiled objects with other machines through the store, as a farm's workers do.",
        ),
    ] = False,
    untrusted: options.Untrusted = False,
    store: options.StoreLocation = None,
    as_json: options.Json = False,
    signing_key: SigningKey = None,
    platform: options.Platform = None,
    kernels_from: KernelsFrom = None,
    public_key: PublicKey = None,
) -> None:
    """Build, check and publish the wheels that the store lacks."""
    from farm import planning
    from farm.cli import choosing, running

    recipes = choosing.recipes(names, untrusted=untrusted)
    wheel_store, settings = running.destination(
        store, jobs, use_cache=not no_cache, shared_cache=shared_cache, untrusted=untrusted
    )
    selection = choosing.selection(
        cuda, rocm, torch, python, arch, trim, toolchain, recipes, image, stand_in, platform=platform
    )
    settings = _with_packs(settings, kernels_from, public_key)
    planned = planning.plan(recipes, selection, wheel_store)
    outcomes = running.build_all(planned, wheel_store, settings)
    running.print_outcomes_and_exit(outcomes, as_json=as_json)


@commands.command()
def up(
    names: options.Recipes = None,
    cuda: options.Cuda = None,
    rocm: options.Rocm = None,
    torch: options.Torch = None,
    python: options.Python = None,
    arch: options.Arch = None,
    trim: options.Trim = None,
    toolchain: options.ToolchainKind = options.Kind.managed,
    image: options.Image = None,
    stand_in: options.StandIn = False,
    jobs: options.Jobs = None,
    store: options.StoreLocation = None,
    host: options.Host = "127.0.0.1",
    port: options.Port = 8000,
    as_json: options.Json = False,
    signing_key: SigningKey = None,
    platform: options.Platform = None,
    kernels_from: KernelsFrom = None,
    public_key: PublicKey = None,
) -> None:
    """Build wheels for this machine, and serve them to pip.

    With no RECIPE, it takes the one in the catalogue that compiles fastest.
    """
    import index_server
    from farm import local, pipeline
    from farm.cli import choosing, running
    from farm.store import open_store
    from farm.up import (
        plan_newest,
        preferred_recipes,
        require_installable,
        selection_for_this_machine,
        wheels_by_combination,
    )

    recipes = choosing.recipes(names)
    wheel_store = open_store(store)
    selection = choosing.selection(
        cuda, rocm, torch, python, arch, trim, toolchain, recipes, image, stand_in, platform=platform
    )
    settings = _with_packs(pipeline.BuildSettings(jobs), kernels_from, public_key)
    selection = selection_for_this_machine(selection, say)
    recipes = preferred_recipes(names, recipes, selection, say) if names else [local.quickest(selection)]
    planned = plan_newest(recipes, selection, wheel_store)
    index_server.require_free_port(host, port)  # now, and not after an hour of compiling
    outcomes = running.build_all(planned, wheel_store, settings)
    require_installable(outcomes, wheel_store)

    def print_pip_commands(url: str) -> None:
        groups = wheels_by_combination(planned)
        pip_commands = [index_server.pip_command(url, wheels) for wheels in groups]
        pythons = dict.fromkeys(str(wheels[0].python) for wheels in groups)
        if os.environ.get(variables.TOKEN):
            say(f"This index is open to all: only `wheelfarm serve` asks for {variables.TOKEN}.")
        say(f"Serving {url} until Ctrl-C. In an environment with Python {' or '.join(pythons)}, run:")
        data = {"url": url, "pip": pip_commands, "builds": [outcome.row for outcome in outcomes]}
        result("\n".join(pip_commands), data, as_json=as_json)

    index_server.serve(wheel_store, host, port, ready=print_pip_commands)
