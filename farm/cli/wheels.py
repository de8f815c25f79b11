"""`verify` and `publish`: wheels that are given as files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli import options as o
from farm.cli.keys import SigningKey
from farm.cli.output import findings, say, statuses
from farm.errors import BadInput, FarmError

if TYPE_CHECKING:
    from farm.gate.verify import GateResult

commands = typer.Typer()

RecipeOf = Annotated[
    str | None, o.option("recipe", "The wheel's recipe, if it is not in the catalogue.", "RECIPE")
]
Gpu = Annotated[bool, o.option("gpu", "Also run the recipe's GPU checks.")]
Interpreter = Annotated[
    Path | None,
    typer.Option("--python", metavar="EXE", help="With --toolchain host: the Python to try it in."),
]


@contextmanager
def _verified(
    wheel: Path, recipe: str | None, toolchain: o.Kind, python: Path | None, gpu: bool, stand_in: bool
) -> Iterator[tuple[Path, "GateResult"]]:
    """A private copy of the wheel, and the gate's verdict on it.

    The gate takes minutes. If the user's file changed meanwhile, other bytes would get its evidence.
    """
    from dataclasses import replace

    from farm.catalog import catalogue_names, find_recipe
    from farm.combos import WheelName
    from farm.gate.verify import verify as hold_to_name
    from farm.store.archive import private_wheel
    from farm.system.folders import work_folder
    from farm.toolchain import host
    from farm.toolchain.provision import VerifyEnvironment

    name = WheelName.parse(wheel.name)
    if python and toolchain is not o.Kind.host:
        raise BadInput("--python needs --toolchain host; otherwise the wheel's name chooses the Python.")
    recipe = recipe or (name.name if name.name in catalogue_names() else None)
    environment = host.environment(python) if toolchain is o.Kind.host else None
    loaded = find_recipe(recipe) if recipe else None
    releases = [each for each in loaded.release if each.version == name.version] if loaded else []
    companions = {str(replace(name, name=each.pypi)) for release in releases for each in release.companion}
    with work_folder() as folder:
        copy = private_wheel(wheel, folder)
        # The gate looks for companions beside the wheel, and names those that it needs and does not find.
        for companion in filter(Path.exists, map(wheel.with_name, companions)):
            private_wheel(companion, folder)
        yield copy, hold_to_name(copy, loaded, VerifyEnvironment(environment, stand_in), gpu=gpu)


@commands.command()
def verify(
    wheel: Annotated[Path, typer.Argument(metavar="WHEEL")],
    gpu: Gpu = False,
    recipe: RecipeOf = None,
    toolchain: o.ToolchainKind = o.Kind.managed,
    python: Interpreter = None,
    stand_in: o.StandIn = False,
    store: o.StoreLocation = None,
    as_json: o.Json = False,
) -> None:
    """Hold a wheel to its name. If the store has this very wheel, GPU evidence is added there."""
    from farm.gate.publish import record_gpu_run
    from farm.store import open_store

    opened = open_store(store) if gpu else None
    with _verified(wheel, recipe, toolchain, python, gpu, stand_in) as (copy, verdict):
        if opened and record_gpu_run(copy, verdict, opened):
            say(f"The result is recorded in {opened.location}.")
    findings(verdict.proof, {"filename": wheel.name}, as_json=as_json)


@commands.command()
def publish(
    wheels: Annotated[list[Path], typer.Argument(metavar="WHEEL...")],
    foreign: Annotated[
        bool, o.option("foreign", "Take wheels built elsewhere on their metadata alone.")
    ] = False,
    gpu: Gpu = False,
    recipe: RecipeOf = None,
    toolchain: o.ToolchainKind = o.Kind.managed,
    python: Interpreter = None,
    stand_in: o.StandIn = False,
    store: o.StoreLocation = None,
    as_json: o.Json = False,
    signing_key: SigningKey = None,
) -> None:
    """Add wheels to the store. Unless --foreign, each must pass the gate."""
    from farm.gate.publish import publish as publish_proven
    from farm.gate.publish import publish_foreign
    from farm.store import open_store

    if foreign and gpu:
        raise BadInput("--foreign runs nothing, so it cannot go with --gpu.")
    opened, rows, exit_status = open_store(store), [], 0
    for wheel in wheels:
        try:
            if foreign:
                _, is_new = publish_foreign(wheel, opened)
            else:
                with _verified(wheel, recipe, toolchain, python, gpu, stand_in) as (copy, verdict):
                    _, is_new = publish_proven(copy, verdict, opened)
            rows.append({"filename": wheel.name, "status": "added" if is_new else "present", "reason": ""})
        except FarmError as error:
            say(str(error))
            rows.append({"filename": wheel.name, "status": "refused", "reason": str(error)})
            exit_status = max(exit_status, error.exit_status)
    statuses("wheels", rows, as_json=as_json)
    raise typer.Exit(exit_status)
