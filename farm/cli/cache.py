"""`cache`: the object cache's size, and its way to other machines."""

from pathlib import Path
from typing import Annotated

import typer

from farm.cli import options as o
from farm.cli.output import result
from farm.units import size

commands = typer.Typer()
cache = typer.Typer(help="Show, export, import or clear the object cache.", no_args_is_help=True)
commands.add_typer(cache, name="cache")

Archive = Annotated[Path, typer.Argument(metavar="ARCHIVE")]


@cache.command()
def show(as_json: o.Json = False) -> None:
    """Say where the cache is and how full."""
    from farm.compiler.cache.local import statistics
    from farm.compiler.cache.location import folder

    held = statistics(folder())
    text = f"{folder()}: {held['entries']} entries, {size(held['bytes'])} of {size(held['limit'])}"
    result(text, {"folder": str(folder()), **held}, as_json=as_json)


@cache.command()
def export(archive: Archive, as_json: o.Json = False) -> None:
    """Write the cache into a tar archive."""
    from farm.compiler.cache.transfer import export_objects

    entries = export_objects(archive)
    result(f"Wrote {entries} entries to {archive}.", {"entries": entries}, as_json=as_json)


@cache.command("import")
def import_(archive: Archive, as_json: o.Json = False) -> None:
    """Add an exported cache to this one. Its objects end up in wheels: take it only from those you trust."""
    from farm.compiler.cache.transfer import import_objects

    added = import_objects(archive)
    result(f"Added {added} entries.", {"added": added}, as_json=as_json)


@cache.command()
def clear(as_json: o.Json = False) -> None:
    """Remove every object."""
    from farm.compiler.cache import local, location
    from farm.compiler.scheduler import costs

    local.clear(location.folder())
    costs.forget_cached()
    result("The object cache is empty.", {"entries": 0}, as_json=as_json)
