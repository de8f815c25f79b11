"""`stack`: list the stacks, and check one as a set."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli import options
from farm.cli.output import findings, result
from farm.errors import BadInput, FarmError

if TYPE_CHECKING:
    from farm.catalog import Build, Selection
    from farm.catalog.stacks import Stack
    from farm.store import Store

commands = typer.Typer()
group = typer.Typer(
    help="List or check stacks, which are sets of packages that work together.", no_args_is_help=True
)
commands.add_typer(group, name="stack")


@group.command("list")
def list_stacks(as_json: options.Json = False) -> None:
    """Show the catalogue's stacks. `build`, `plan`, `submit` and `install` take their names."""
    from farm.catalog.stacks import stacks

    rows = [stack.model_dump(include={"name", "summary", "packages"}) for stack in stacks()]
    lines = [f"{row['name']}: {row['summary']}\n  {', '.join(row['packages'])}" for row in rows]
    result("\n".join(lines), {"stacks": rows}, as_json=as_json)


@group.command()
def verify(
    name: Annotated[str, typer.Argument(metavar="STACK", help="A catalogue name or a stack's folder.")],
    wheels: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[WHEEL...]", help="The wheels' files. Default: those in the store."),
    ] = None,
    gpu: Annotated[bool, options.option("gpu", "Also run the stack's GPU checks.")] = False,
    cuda: options.Cuda = None,
    rocm: options.Rocm = None,
    torch: options.Torch = None,
    python: options.Python = None,
    arch: options.Arch = None,
    toolchain: options.ToolchainKind = options.Kind.managed,
    store: options.StoreLocation = None,
    as_json: options.Json = False,
    platform: options.Platform = None,
) -> None:
    """Check that a stack's wheels for one combination are all there, and import side by side."""
    from farm.catalog.stacks import find_stack
    from farm.cli import choosing
    from farm.gate.stack import verify_stack
    from farm.store import open_store
    from farm.system.folders import work_folder
    from farm.toolchain import host
    from farm.toolchain.provision import VerifyEnvironment

    if not (stack := find_stack(name)):
        raise BadInput(f"{name!r} is neither in `wheelfarm stack list` nor a folder with a stack.toml.")
    if gpu and not stack.gpu_checks:
        raise BadInput(f"There are no GPU checks for {stack.name}: they are the test_*.py files beside it.")
    selection = choosing.selection(
        cuda, rocm, torch, python, arch, None, toolchain, stack.recipes, platform=platform
    )
    environment = VerifyEnvironment(host.environment(selection.host.python) if selection.host else None)
    with work_folder() as folder:
        files = wheels or _from_store(stack, selection, open_store(store), folder)
        findings(verify_stack(stack, files, environment, gpu=gpu), {"stack": stack.name}, as_json=as_json)


def _from_store(stack: "Stack", selection: "Selection", store: "Store", folder: Path) -> list[Path]:
    from farm import planning
    from farm.store.copying import fetch_wheels

    planned = planning.plan(stack.recipes, selection, store)
    planning.require_no_refusals(planned)
    if len(planned) > len(stack.recipes):
        raise BadInput(
            f"Choose one combination of {stack.name}, such as {planned[0].build.combination.options}."
        )
    builds = [_as_stored(item.build, store) for item in planned]
    if missing := [build.filename for build in builds if not store.record(build.filename)]:
        raise FarmError(f"{store.location} lacks {', '.join(missing)}. Build the stack first.")
    return [file for build in builds for file in fetch_wheels(store, build.filenames, folder)]


def _as_stored(build: "Build", store: "Store") -> "Build":
    """The build whose wheel is taken from the store: this one, or else the managed toolchain's.

    The two have different file names, since a wheel that a host builds is named for the host's glibc.
    """
    if not build.host or store.record(build.filename):
        return build
    managed = replace(build, host=None)
    # The tags differ if the host has an unusual torch, which the managed wheel was not built for.
    runs_on_the_host = managed.wheel.tag == build.wheel.tag and managed.wheel.glibc <= build.wheel.glibc
    return managed if runs_on_the_host and store.record(managed.filename) else build
